"""Who shares counters, and for how long. Code in `python()` runs outside the test run."""

import json
import os
import threading

import pytest

from limitgate import Limiter, Policy
from tests.support.servers import in_parallel, python

HIT = "from limitgate import Limiter; print(Limiter({}).hit('k').remaining)"


def test_forked_workers_and_their_threads_admit_exactly_the_limit(lock_kind):
    admitted = python(
        f"""
        import multiprocessing, concurrent.futures
        from limitgate import Limiter
        from limitgate._stores.shm import locks
        locks.HAS_MUTEX = {lock_kind == "mutex"}
        limiter = Limiter("9000/hour")

        def work(_):
            with concurrent.futures.ThreadPoolExecutor(3) as pool:
                count = lambda _: sum(limiter.hit("k").allowed for _ in range(1500))
                return sum(pool.map(count, range(3)))

        with multiprocessing.get_context("fork").Pool(4) as pool:
            print(sum(pool.map(work, range(4), 1)), end=" ")
        print(limiter.metrics().split('"limited"}} ')[1].split()[0])
        """
    )
    assert admitted == "9000 9000"


def test_threads_admit_exactly_the_limit(make):
    limiter = make("3000/hour")
    counts = in_parallel(8, lambda: sum(limiter.hit("k").allowed for _ in range(500)), 8)
    assert sum(counts) == 3000


def test_counts_made_in_code_end_with_the_server_and_leave_no_file(runtime_dir):
    assert [python(HIT.format("'5/minute'")) for _ in range(2)] == ["4", "4"]
    assert not os.listdir(runtime_dir)


def test_a_named_store_outlasts_restarts_and_is_private(runtime_dir):
    assert [python(HIT.format("'5/minute', store='shm://app'")) for _ in range(2)] == ["4", "3"]
    assert python(HIT.format("'5/minute', store='shm://other'")) == "4"
    assert {path.stat().st_mode & 0o777 for path in runtime_dir.iterdir()} == {0o600}


def test_a_restart_with_another_capacity_keeps_the_counts():
    arguments = "'5/minute', store='shm://app', capacity={}"
    assert [python(HIT.format(arguments.format(n))) for n in (100, 5000, 10)] == ["4", "3", "2"]


def test_an_expired_table_is_removed_by_the_next_user(runtime_dir):
    python(HIT.format("'5 per 200ms', store='shm://brief'"))
    threading.Event().wait(0.2)
    python(HIT.format("'5/minute'"))
    assert not os.listdir(runtime_dir)


def test_a_file_is_shared_by_its_path(tmp_path):
    for name in ("a.json", "b.json"):
        policies = [{"name": "p", "limit": 5, "window": 60}]
        (tmp_path / name).write_text(json.dumps({"policies": policies}))
    code = (
        "import limitgate, sys; print(limitgate.Limiter.from_file(sys.argv[1]).hit('k').remaining)"
    )
    paths = ["a.json", tmp_path / "a.json", "b.json"]
    assert [python(code, path, cwd=tmp_path) for path in paths] == ["4", "3", "4"]


def test_the_environment_names_the_store_unless_code_does(monkeypatch):
    monkeypatch.setenv("LIMITGATE_STORE", "shm://from-environment")
    assert [python(HIT.format("'5/minute'")) for _ in range(2)] == ["4", "3"]
    assert python(HIT.format("'5/minute', store='memory://'")) == "4"
    assert python(HIT.format("'5/minute', clock=lambda: 1000")) == "4"


def test_a_fork_gets_its_own_copy_of_a_private_store(lock_kind):
    code = f"""
        import os
        from limitgate import Limiter
        from limitgate._stores.shm import locks
        locks.HAS_MUTEX = {lock_kind == "mutex"}
        limiter = Limiter("5/minute", store="memory://", store_timeout=10)
        limiter.hit("k")
        limiter._engine.store.table.region.lock.latch.acquire()
        if not os.fork():
            print(limiter.hit("k").remaining, flush=True)
            os._exit(0)
        os.wait()
        limiter._engine.store.table.region.lock.latch.release()
        print(limiter.hit("k").remaining)
    """
    assert python(code).split() == ["3", "3"]


def test_without_posix_the_package_imports_and_counts_per_process(tmp_path, runtime_dir):
    (tmp_path / "p.toml").write_text('policies = [{name = "p", limit = 1, window = 60}]')
    code = """
        import asyncio, logging, os, random, shutil, subprocess, sys
        sys.modules["fcntl"] = None
        sys.platform = "win32"
        del os.register_at_fork, os.getpgrp, os.geteuid
        import limitgate.asgi, limitgate.wsgi
        for limiter in limitgate.Limiter("1/minute"), limitgate.Limiter.from_file("p.toml"):
            print(limiter.hit("k").allowed, limiter.hit("k").allowed)
        print(limiter.reload())
    """
    assert python(code, cwd=tmp_path).split() == ["True", "False", "True", "False", "2"]
    assert not os.listdir(runtime_dir)


def test_import_loads_no_extra_and_no_framework():
    loaded = python("import sys, limitgate; print(*sys.modules)").split()
    unwanted = {"redis", "uvloop", "httptools", "click", "rich", "starlette", "flask", "django"}
    assert not unwanted.intersection(loaded)
    assert "asyncio" not in loaded


@pytest.mark.parametrize("options", [[], ["-n", "2"]])
def test_the_plugin_keeps_a_users_tests_apart(pytester, options):
    pytester.makeconftest("import app")
    pytester.makepyfile(
        app="from limitgate import Limiter; limiter = Limiter('1/hour')",
        test_app="""
            import pytest
            from app import limiter

            @pytest.mark.parametrize("case", range(20))
            def test_has_the_whole_limit(case):
                assert limiter.hit("k")
                assert not limiter.hit("k")
        """,
    )
    for _ in range(2):
        pytester.runpytest_subprocess(*options).assert_outcomes(passed=20)


def test_a_repr_shows_no_secret():
    limiter = Limiter([Policy("p", 1, 60)], allow={"header:X-API-Key": ["s3cret"]})
    assert repr(limiter) == "<Limiter ['p']>"
    assert "s3cret" not in repr(limiter._engine.plan().settings)
