"""Which limits share a counter. Code in `python()` runs outside the test run."""

import os

import flask
import pytest

from limitgate import Limiter
from limitgate.flask import rate_limit
from tests.support.gates import write_policies
from tests.support.living import Server
from tests.support.servers import fetch, in_parallel, python

TWO_LIMITS = {
    "two lines": 'login = Limiter("2/minute")\nsms = Limiter("2/minute")',
    "one line": 'login, sms = Limiter("2/minute"), Limiter("2/minute")',
    "a loop": 'login, sms = [Limiter("2/minute") for _ in range(2)]',
    "a helper": 'make = lambda: Limiter("2/minute")\nlogin = make()\nsms = make()',
    "a factory": 'login, sms = in_handler(lambda: (Limiter("2/minute"), Limiter("2/minute")))',
}


@pytest.mark.parametrize("form", TWO_LIMITS)
def test_equal_limits_that_nobody_named_never_merge(run, url, form):
    said = run(TWO_LIMITS[form] + '\nprint(login.hit("k").remaining, sms.hit("k").remaining)')
    if url is None:
        assert said == "1 1"
    else:
        assert "PolicyError" in said and "name=" in said
        assert said.count("app.py:7") >= 1 and said.count("app.py:") >= 2


def test_a_name_decides_what_is_shared(run, url):
    code = """
        limiters = [
            Limiter("5/hour", name="login"),
            Limiter("5/hour", name="sms"),
            Limiter([Policy("login", 5, "1h")]),
            Limiter("5/hour", name="login", namespace="shop"),
            Limiter("5/hour; 9/day", name="login"),
        ]
        print([each.hit("k").remaining for each in limiters])
    """
    assert run(code) == "[4, 4, 3, 4, 4]"


def test_one_name_with_two_windows_is_refused(run, url):
    said = run('a = Limiter("5/hour", name="api")\nb = Limiter("5/day", name="api")')
    assert "app.py:7 and " in said and "app.py:8 share" in said and "windows differ" in said


def test_a_named_store_knows_a_limit_by_its_rate_from_any_program(run, url):
    if url is not None:
        assert run('print(Limiter("5/hour").hit("k").remaining)') == "4"
    found = run('print(in_handler(lambda: Limiter("5/hour", name="5/hour")).hit("k").remaining)')
    assert found == ("3" if url else "4")


def test_a_script_that_is_also_imported_has_each_limit_once(run, url):
    code = """
        limiter = Limiter("5/hour")
        print(limiter.hit("k").remaining)
        if __name__ == "__main__":
            import app, importlib
            importlib.reload(app)
    """
    assert run(code).split() == ["4", "3", "2"]


def test_a_limiter_that_a_loop_makes_and_drops_is_one_limit(run, url):
    assert run('print(sum(Limiter("5/hour").hit("k").allowed for _ in range(20)))') == "5"


def test_a_limit_stays_the_same_in_a_thread_that_outlives_its_script(run, url):
    code = """
        import threading
        hit = lambda: print(Limiter("5/hour").hit("k").remaining)
        in_handler(hit)
        threading.Thread(target=lambda: (threading.main_thread().join(), hit())).start()
    """
    assert run(code).split() == ["4", "3"]


def test_a_helper_serves_modules_that_are_imported_in_any_order(run, tmp_path):
    (tmp_path / "helper.py").write_text(
        'from limitgate import Limiter\ndef make(): return Limiter("5/hour")'
    )
    for name, cost in ("a", 1), ("b", 2):
        (tmp_path / f"{name}.py").write_text(
            f"import helper; made = helper.make(); print(made.hit('k', cost={cost}).remaining)"
        )
    code = """
        import os, sys
        for order in "ab", "ba":
            if not os.fork():
                modules = [__import__(name) for name in order]
                sys.exit()
            os.wait()
    """
    assert run(code).split() == ["4", "3", "1", "3"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_parent_shares_with_its_pool(run, method):
    code = """
        import multiprocessing, sys
        limiter = Limiter("10/hour")

        def work(_):
            both = limiter, Limiter("10/hour")
            return [sum(each.hit("k").allowed for _ in range(8)) for each in both]

        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                print(*map(sum, zip(work(0), *pool.map(work, range(4), 1))))
    """
    assert run(code, method) == "10 10"


def test_middlewares_that_starlette_builds_never_merge(run, url):
    code = """
        from starlette.applications import Starlette
        from starlette.middleware import Middleware
        from starlette.responses import Response
        from starlette.routing import Mount, Route
        from starlette.testclient import TestClient
        from limitgate.asgi import RateLimitMiddleware

        ours = [Middleware(RateLimitMiddleware, limit=5, window="1h")]
        app = Starlette(routes=[
            Route("/a", Response(), middleware=ours),
            Route("/b", Response(), middleware=ours),
            Mount("/c", Starlette(routes=[Route("/x", Response())], middleware=ours)),
            Mount("/d", Starlette(routes=[Route("/y", Response())], middleware=ours)),
        ])
        for path in "/a", "/b", "/c/x", "/d/y":
            print(TestClient(app).get(path).headers["X-RateLimit-Remaining"])
    """
    said = run(code)
    assert "its own name=" in said if url else said.split()[:4] == ["4"] * 4


@pytest.mark.parametrize("kept", ["pass", "del v1, v2"])
def test_mounted_apps_with_equal_routes_are_apart(run, url, kept):
    code = """
        import fastapi
        from starlette.testclient import TestClient
        from limitgate.asgi import RateLimitMiddleware

        def version():
            made = fastapi.FastAPI()
            made.add_middleware(RateLimitMiddleware, limit=5, window="1h")
            return made

        app, v1, v2 = fastapi.FastAPI(), version(), version()
        app.mount("/v1", v1)
        app.mount("/v2", v2)
        KEPT
        print([TestClient(app).get(f"/v{n}/").headers["X-RateLimit-Remaining"] for n in (2, 1, 2)])
    """
    assert run(code.replace("KEPT", kept)).startswith("['4', '4', '3']")


LOOPS = {
    "a comprehension": 'limiters = {name: Limiter("5/hour") for name in names}',
    "pairs": 'limiters = {n: Limiter("5/hour") for n, _ in dict.fromkeys(names, 1).items()}',
    "a helper": """
def make(): return Limiter("5/hour")
limiters = {}
for name in names:
    limiters[name] = make()""",
    "two in each turn": 'limiters = {n: [Limiter("5/hour") for _ in range(2)][1] for n in names}',
}


@pytest.mark.parametrize("form", LOOPS)
def test_a_loop_over_names_makes_the_same_limits_in_any_order(run, url, tmp_path, form):
    source = f"from limitgate import Limiter\nfrom sys import argv as names\n{LOOPS[form]}"
    (tmp_path / "tenants.py").write_text(source)
    code = """
        import os, sys
        for sys.argv in ["ann", "bob"], ["new", "bob", "ann"]:
            if not os.fork():
                from tenants import limiters
                print(limiters["ann"].hit("k", cost=2).remaining)
                print(limiters["bob"].hit("k").remaining)
                sys.exit()
            os.wait()
    """
    if url is None:
        assert run(code).split() == ["3", "4", "1", "3"]
    else:
        assert "its own name=" in run("import sys; sys.argv = 'ab'; import tenants")


def test_a_loop_that_names_its_limits_makes_the_same_ones_in_any_order(run, url):
    code = """
        import os, sys
        for names in ["ann", "bob"], ["new", "bob", "ann"]:
            if not os.fork():
                limiters = {name: Limiter("5/hour", name=name) for name in names}
                print(limiters["ann"].hit("k", cost=2).remaining)
                print(limiters["bob"].hit("k").remaining)
                sys.exit()
            os.wait()
    """
    assert run(code).split() == ["3", "4", "1", "3"]


def test_a_script_that_makes_a_limiter_for_each_name_and_drops_it_has_one_limit(run, url):
    assert run('print(sum(Limiter("5/hour").hit("k").allowed for _ in "abcdefgh"))') == "5"


def test_limits_made_in_a_handler_hold_at_flat_cost(run, url):
    code = """
        import gc, os, sys, flask, limitgate
        from limitgate.flask import rate_limit

        app, other = flask.Flask(__name__), Limiter("9/hour")
        other.hit("k")
        limited = lambda: ("", 200 if Limiter("5/hour").hit("k") else 429)
        app.add_url_rule("/code", "code", limited)
        app.add_url_rule("/route", "route", lambda: rate_limit("5/hour")(lambda: "")())

        def serve(count, targets=("/code", "/route")):
            get = app.test_client().get
            passed = [sum(get(to).status_code == 200 for _ in range(count)) for to in targets]
            gc.collect()
            return passed, sys.getallocatedblocks(), len(os.listdir("/proc/self/fd"))

        before, after = serve(200), serve(int(sys.argv[1]))
        print(before[0], after[0], after[1] - before[1] < 300, after[2] - before[2])
        print(limitgate.metrics())
    """
    count = 20_000 if os.environ.get("HYPOTHESIS_PROFILE") == "soak" else 600
    said = run(code, str(count))
    assert said.splitlines()[0] == "[5, 5] [0, 0] True 0"
    assert '{policy="9/hour",outcome="allowed"} 1\n' in said
    assert '{policy="5/hour",outcome="allowed"} 5\n' in said
    assert f'{{policy="5/hour route",outcome="limited"}} {count + 195}\n' in said


def test_a_new_worker_adds_up_the_limits_that_other_workers_handlers_made(run, url):
    code = """
        import os, sys, limitgate
        for tenant in "a", "b", "c":
            if not os.fork():
                in_handler(lambda: Limiter("5/hour", namespace=tenant).hit("k"))
                print(limitgate.snapshot().requests["5/hour"]["allowed"])
                sys.exit()
            os.wait()
    """
    assert run(code).split() == ["1", "2", "3"]


def test_metrics_are_read_while_another_thread_makes_a_limit(run):
    code = """
        import sys, limitgate
        limiters = [Limiter("5/hour")]

        def interrupt(frame, event, value):
            if (frame.f_code.co_qualname, event) == ("WeakSet.__iter__", "return"):
                sys.setprofile(None)
                limiters.append(in_handler(Limiter, "9/hour"))

        sys.setprofile(interrupt)
        print("5/hour" in limitgate.snapshot().requests, len(limiters))
    """
    assert run(code) == "True 2"


def test_limits_made_in_a_handler_hold_in_a_test_run_too():
    app = flask.Flask(__name__)
    app.add_url_rule("/a", "a", lambda: ("", 200 if Limiter("2/hour").hit("k") else 429))
    app.add_url_rule("/b", "b", lambda: rate_limit("2/hour")(lambda: "")())
    app.add_url_rule(
        "/own", "own", lambda: str(Limiter("2/hour", store="memory://").hit("k").remaining)
    )
    get = app.test_client().get
    assert [get(path).status_code for path in ("/a", "/b") * 3] == [200] * 4 + [429] * 2
    assert [get("/own").text for _ in range(2)] == ["1", "1"]


def test_tenants_limiters_hold_in_whatever_order_workers_meet_them(tmp_path, url):
    source = """
import functools, flask
from limitgate import Limiter

app = flask.Flask(__name__)
by_key = functools.cache(lambda tenant: Limiter("5/hour", store_timeout=10))
by_space = functools.cache(lambda tenant: Limiter("5/hour", namespace=tenant, store_timeout=10))
app.add_url_rule("/key/<t>", "key", lambda t: ("", 200 if by_key(t).hit(t) else 429))
app.add_url_rule("/ns/<t>", "ns", lambda t: ("", 200 if by_space(t).hit("k") else 429))
"""
    targets = [f"/{kind}/{tenant}" for kind in ("key", "ns") for tenant in "abcde"]
    command = "gunicorn app:app -b 127.0.0.1:{port} -w 3 --preload --max-requests 23"
    with Server(tmp_path, source, command) as server:
        waiting = targets * 16
        answers = in_parallel(160, lambda: (to := waiting.pop(), fetch(server.port, to).status), 4)
    assert [answers.count((target, 200)) for target in targets] == [5] * 10


def test_a_test_run_leaves_a_running_server_untouched(pytester):
    file = write_policies(pytester.path / "p.json", {"limit": 5})
    pytester.makepyfile(
        """
        from limitgate import Limiter

        def test_reads_the_file():
            limiter = Limiter.from_file("p.json")
            limiter.reload()
            assert limiter.hit("k", cost=9).remaining == 90
        """
    )
    source = """
import flask
from limitgate import Limiter

app, limiter = flask.Flask(__name__), Limiter.from_file("p.json")
app.add_url_rule("/", "index", lambda: ("", 200 if limiter.hit("k") else 429))
"""
    with Server(pytester.path, source, "gunicorn app:app -b 127.0.0.1:{port}") as server:
        assert server.passed("/", 1) == 1
        write_policies(file, {"limit": 99})
        pytester.runpytest_subprocess().assert_outcomes(passed=1)
        assert server.passed("/", 9) == 4


def test_a_program_that_a_server_starts_is_not_one_of_its_workers():
    code = """
        import subprocess, sys
        hit = "import limitgate; print(limitgate.Limiter('5/hour', name='a').hit('k').remaining)"
        exec(hit)
        sys.stdout.flush()
        subprocess.run([sys.executable, "-c", hit])
    """
    assert python(code, env=os.environ | {"RUN_MAIN": ""}).split() == ["4", "4"]
