"""Running `program.py`."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.redis import Redis

FROZEN = Path(__file__).with_name("0.2.0")


def run(store, action, directory):
    command = [sys.executable, FROZEN.with_name("program.py"), store, action]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "null")


def redis_in(directory):
    """A Redis where the program looks for one."""
    return Redis("--unixsocket", Path(directory, "redis.sock"))
