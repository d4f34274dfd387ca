import logging
import os
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import settings

from limitgate import Limiter
from limitgate._core.process import process
from limitgate._stores.shm import locks
from limitgate.testing import FakeClock
from tests.support.redis import Redis, cluster, cluster_url
from tests.support.servers import need

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("full", settings.get_profile("quick"), max_examples=150)
settings.register_profile("soak", deadline=None, database=None, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

pytest_plugins = ["pytester"]

#: A multiple of every window that the tests use, so that they start at a window's start.
START = 1_800_000_000 // 86_400 * 86_400


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("SKIP_NOTHING"):
        report.outcome = "failed"
        report.longrepr = f"CI skips nothing: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def runtime_dirs():
    """Each test's directory is in this one, so nothing stays if a limiter outlives its test."""
    parent = "/dev/shm" if os.path.isdir("/dev/shm") else None
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as path:
        os.chmod(path, 0o711)  # Some tests become another user.
        yield path


@pytest.fixture(autouse=True)
def runtime_dir(monkeypatch, runtime_dirs):
    """Shared-memory files of this test alone."""
    with tempfile.TemporaryDirectory(dir=runtime_dirs, ignore_cleanup_errors=True) as path:
        monkeypatch.setenv("LIMITGATE_RUNTIME_DIR", path)
        process.kept("first engines", dict).clear()  # Their tables are elsewhere.
        monkeypatch.delenv("LIMITGATE_STORE", raising=False)
        monkeypatch.delenv("LIMITGATE_MODE", raising=False)
        yield Path(path)


_earlier_threads = set()
logging.getLogger("limitgate").addFilter(
    lambda _: threading.current_thread() not in _earlier_threads
)


@pytest.fixture(autouse=True)
def own_log_records():
    """The stores of earlier tests may still have threads that report their Redis as down."""
    yield
    _earlier_threads.update(e for e in threading.enumerate() if e.name.startswith("limitgate"))


@pytest.fixture
def clock():
    return FakeClock(START)


@pytest.fixture(params=["mutex", "flock"])
def lock_kind(request, monkeypatch):
    if request.param == "mutex" and not locks.HAS_MUTEX:
        pytest.skip("this system has no robust mutexes")
    monkeypatch.setattr(locks, "HAS_MUTEX", request.param == "mutex")
    return request.param


@pytest.fixture(scope="session")
def shared_redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def shared_cluster():
    with cluster() as nodes:
        yield nodes


@pytest.fixture(params=["memory", "shm", "shm-flock", "file", "redis", "cluster"])
def store(request, monkeypatch):
    """The settings for each kind of store, empty."""
    if request.param == "redis":
        (server := request.getfixturevalue("shared_redis")).do("FLUSHALL")
        url = server.url
    elif request.param == "cluster":
        for node in (nodes := request.getfixturevalue("shared_cluster")):
            node.do("FLUSHALL")
        url = cluster_url(nodes)
    elif request.param == "file":
        url = (request.getfixturevalue("runtime_dir") / "on-disk").as_uri()
    else:
        monkeypatch.setattr(locks, "HAS_MUTEX", locks.HAS_MUTEX and request.param != "shm-flock")
        url = "memory://" if request.param == "memory" else "shm://test"
    # With "deny", no test can pass on the stand-in for a Redis that failed.
    return {"store": url, "capacity": 1000, "on_store_error": "deny", "store_timeout": 10}


@pytest.fixture
def make(store, clock):
    """Makes a limiter on the fake clock, once for each store."""
    return lambda policies, **settings: Limiter(policies, clock=clock, **store | settings)


@pytest.fixture
def tab():
    """A tab of headless Chromium."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=need("chromium"), args=["--no-proxy-server"]
        )
        yield browser.new_page()
        browser.close()


@pytest.fixture
def kills():
    """How many processes a test kills."""
    return {"soak": 1000, "full": 60}.get(os.environ.get("HYPOTHESIS_PROFILE"), 20)
