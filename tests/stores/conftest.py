import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
from concurrent.futures import ThreadPoolExecutor
from limitgate import Limiter, Policy, PolicyError

def in_handler(function, *arguments):
    return ThreadPoolExecutor(1).submit(function, *arguments).result()
"""


@pytest.fixture(params=["default", "shm", "redis"])
def url(request, monkeypatch):
    """Each kind of store, as the environment names it."""
    url = "shm://app" if request.param == "shm" else None
    if request.param == "redis":
        (redis := request.getfixturevalue("shared_redis")).do("FLUSHALL")
        url = redis.url
    if url:
        monkeypatch.setenv("LIMITGATE_STORE", url)
    return url


@pytest.fixture
def run(tmp_path):
    """Runs code as the script app.py. Gives what it printed, and then its error."""

    def run(code, *arguments):
        (tmp_path / "app.py").write_text(PRELUDE + textwrap.dedent(code))
        command = [sys.executable, tmp_path / "app.py", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return (done.stdout + "".join(done.stderr.splitlines()[-1:])).strip()

    return run
