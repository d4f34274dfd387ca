"""Which limits share a counter. Code in `python()` runs outside the test run."""

import os

import flask
import pytest

from limitgate import Limiter
from tests.support.gates import write_policies
from tests.support.living import Server
from tests.support.servers import fetch, in_parallel, python

IN_A_ROW = {
    "one line": 'sms, email = Limiter("3/hour"), Limiter("3/hour")',
    "a loop": 'made = []\nfor _ in range(2):\n    made.append(Limiter("3/hour"))',
    "a comprehension": 'limiters = {k: Limiter("3/hour") for k in ("sms", "email")}',
    "a helper": 'hourly = lambda n: Limiter(f"{n}/hour")\nsms = hourly(3)\nemail = hourly(3)',
    "one rate of two": 'in_handler(lambda: (Limiter("3/hour; 9/day"), Limiter("3/hour")))',
    "a set, in an except block": """
        try:
            import missing
        except ImportError:
            limiters = {k: Limiter("3/hour") for k in {"sms", "email"}}
    """,
    "a lifespan": """
        import asyncio
        async def lifespan():
            sms = Limiter("3/hour")
            await asyncio.sleep(0)
            email = Limiter("3/hour")
        asyncio.run(lifespan())
    """,
}


@pytest.mark.parametrize("form", IN_A_ROW)
def test_equal_limiters_made_in_a_row_are_refused(run, form):
    said = run(IN_A_ROW[form])
    assert "PolicyError" in said and "its own name=" in said and said.count("app.py:") == 2


@pytest.mark.parametrize("directory", ["src", "site-packages"])
def test_it_makes_no_difference_how_a_helper_is_installed(run, tmp_path, directory):
    (tmp_path / directory).mkdir()
    source = 'import limitgate\ndef hourly(n): return limitgate.Limiter(f"{n}/hour")'
    (tmp_path / directory / "helper.py").write_text(source)
    code = "import sys; sys.path.append(sys.argv[1]); from helper import hourly\n"
    assert "its own name=" in run(code + "sms = hourly(3); email = hourly(3)", tmp_path / directory)


def test_top_level_lines_are_apart_on_the_default_store_and_refused_on_others(run, url):
    code = """
        made = [Limiter("2/minute")]
        made += [Limiter("2/minute")]
        made += [Limiter("2/minute; 9/day")]
        print([each.hit("k").remaining for each in made])
    """
    said = run(code)
    if url is None:
        assert said == "[1, 1, 1]"
    else:
        assert "its own name=" in said and "app.py:8 and " in said and "app.py:9 would" in said


def test_equal_limiters_from_two_lines_are_one_limit_and_are_logged_once(run):
    code = """
        import logging, sys
        logging.basicConfig(stream=sys.stdout)
        sms = lambda: Limiter("5/hour").hit("k").remaining
        email = lambda: Limiter("5/hour").hit("k").remaining
        print([each() for each in (sms, email, sms, email)])
    """
    logged, remaining = run(code).splitlines()
    assert "app.py:10 and " in logged and "app.py:11 share their counters" in logged
    assert remaining == "[4, 3, 2, 1]"


def test_a_lazy_singleton_is_one_limit_whichever_line_reaches_it_first(run, url):
    code = """
        import functools, os, sys
        singleton = functools.cache(functools.partial(Limiter, "5/hour"))  # It has no frame.
        routes = [
            lambda: singleton().hit("k").allowed,
            lambda: singleton().hit("k").allowed,
            lambda: singleton().hit("k").allowed,
        ]
        for first in range(3):
            if not os.fork():
                print(sum(route() for route in (routes[first:] + routes) * 2))
                sys.exit()
            os.wait()
    """
    assert run(code).split() == ["5", "0", "0"]


def test_a_limiter_for_each_request_is_never_refused(run):
    code = """
        import asyncio, gc
        collections = []
        gc.disable()
        gc.callbacks.append(lambda phase, _: collections.append(phase))

        def left_in_a_cycle():
            cycle = [Limiter("1/hour")]
            cycle.append(cycle)

        async def used_later(limiter):
            await asyncio.sleep(0.01)
            return limiter.hit("k").allowed

        async def in_a_task():
            return await used_later(Limiter("2/hour"))

        async def from_a_pool():
            return await used_later(await asyncio.to_thread(lambda: Limiter("3/hour")))

        async def serve():
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
            for handler in in_a_task, from_a_pool:
                print(sum(await asyncio.gather(*(handler() for _ in range(9)))))

        for _ in range(9):
            left_in_a_cycle()
        asyncio.run(serve())
        print(collections.count("start"))
    """
    assert run(code).split() == ["2", "3", "1"]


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


def test_a_named_store_knows_a_limit_by_its_rate_from_any_program(run, url):
    if url is not None:
        assert run('print(Limiter("5/hour").hit("k").remaining)') == "4"
    found = run('print(in_handler(lambda: Limiter("5/hour", name="5/hour")).hit("k").remaining)')
    assert found == ("3" if url else "4")


def test_a_script_that_is_also_imported_has_each_limit_once(run, url):
    code = """
        limiter = Limiter("5/hour")
        in_a_factory = (lambda: Limiter("9/hour"))()
        if __name__ == "__main__":
            import app, importlib
            importlib.reload(app)
        print(limiter.hit("k").remaining, in_a_factory.hit("k").remaining)
    """
    assert run(code).split() == ["4", "8", "3", "7", "2", "6"]


def test_a_limiter_that_a_loop_makes_and_drops_is_one_limit(run, url):
    assert run('print(sum(Limiter("5/hour").hit("k").allowed for _ in range(20)))') == "5"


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


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_process_that_becomes_a_daemon_shares_with_its_pool(run, method):
    code = """
        import multiprocessing, os, sys
        limiter = Limiter("10/hour")

        def work(_):
            return sum(limiter.hit("k").allowed for _ in range(12))

        if __name__ == "__main__":
            if os.fork():
                sys.exit()
            os.setsid()
            if os.fork():
                sys.exit()
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                print(work(0) + sum(pool.map(work, range(2), 1)))
    """
    assert run(code, method) == "10"


STACK = """
import fastapi, flask, warnings
warnings.simplefilter("ignore")
from starlette.testclient import TestClient
from limitgate import asgi, wsgi

def through_asgi(*stack):
    app = fastapi.FastAPI()
    for options in stack:
        app.add_middleware(asgi.RateLimitMiddleware, **options)
    client = TestClient(app, client=("203.0.113.7", 1))
    return [client.get("/").status_code for _ in range(9)].count(404)

def through_wsgi(*stack):
    app = flask.Flask(__name__)
    for options in stack:
        app.wsgi_app = wsgi.RateLimitMiddleware(app.wsgi_app, **options)
    return [app.test_client().get("/").status_code for _ in range(9)].count(404)

for through in through_asgi, through_wsgi:
    equal = {"rate": "4/hour", "namespace": through.__name__}
    other = {**equal, "rate": "2/hour; 5/day"}
    print(through(equal, equal), through(equal), through(other, {**other, "rate": "5/day"}))
"""


def test_equal_middlewares_are_one_limit_that_charges_a_request_once(run, url):
    assert run(STACK).split() == ["4", "0", "2"] * 2


TWINS = {
    "key functions": "{'key': user}, {'key': org}",
    "limit functions": "{'limit': five}, {'limit': fifty}",
    "a shadow": "{}, {'mode': 'shadow'}",
    "count": "{}, {'count': 404}",
    "cost": "{'cost': 0}, {}",
    "burst": "{'burst': 9}, {}",
    "lambdas": "{'key': lambda request: 'u'}, {'key': lambda request: 'o'}",
}


@pytest.mark.parametrize(
    ("twins", "url"),
    [*((each, "default") for each in TWINS), ("a shadow", "shm")],
    indirect=["url"],
)
def test_middlewares_that_count_in_different_ways_never_share(run, url, twins):
    code = f"""
        import werkzeug.exceptions, werkzeug.test
        from limitgate.wsgi import RateLimitMiddleware
        def user(request): return "1"
        def org(request): return "1"
        def five(request): return 5
        def fifty(request): return 50
        app = werkzeug.exceptions.NotFound()
        for options in {TWINS[twins]}:
            app = RateLimitMiddleware(app, **dict(limit=5, window="1h") | options)
        get = lambda: werkzeug.test.Client(app).get(environ_base=dict(REMOTE_ADDR="192.0.2.1"))
        print([get().status_code for _ in range(9)].count(404))
    """
    said = run(code)
    assert "its own name=" in said if url or twins == "lambdas" else said == "5"


def test_a_decorator_around_a_factory_changes_no_counter(run):
    code = """
        import flask
        from limitgate.flask import rate_limit

        def create_app():
            app = flask.Flask(__name__)
            app.add_url_rule("/a", "a", rate_limit("5/hour")(lambda: ""))
            app.add_url_rule("/b", "b", rate_limit("5/hour")(lambda: ""))
            return app

        for app in create_app(), in_handler(create_app):
            for path in "/a", "/b":
                print(app.test_client().get(path).headers["X-RateLimit-Remaining"])
    """
    assert run(code).split() == ["4", "4", "3", "3"]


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
    app.add_url_rule("/b", "b", lambda: ("", 200 if Limiter("2/hour").hit("k") else 429))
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
