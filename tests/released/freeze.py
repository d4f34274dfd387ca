"""Writes the fixtures in `0.2.0`. They are never written again: this records how they were made.

PYTHONPATH=THE_RELEASE/src python -m tests.released.freeze
"""

import json
import os
import tempfile

from tests.released.running import FROZEN, redis_in, run
from tests.released.test_stored import POLICIES

for store in ("default", "policy-file", "shm", "disk", "outage", "redis"):
    with tempfile.TemporaryDirectory() as directory:
        os.environ["LIMITGATE_RUNTIME_DIR"] = directory
        if store != "redis":
            run(store, "write", directory)
            continue
        with redis_in(directory) as server:
            run(store, "write", directory)
            keys = sorted(map(bytes.decode, server.client.keys()))
            # The requests went by Redis's own clock, so only the names of their keys stay true.
            timeless = [
                key for key in keys if key.split(":")[3] in (*POLICIES, "banning", "calendar")
            ]
            values = dict.fromkeys(keys) | {key: server.client.get(key).hex() for key in timeless}
        (FROZEN / "redis.json").write_text(json.dumps(values, indent=1) + "\n")
