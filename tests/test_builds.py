"""The compiled build beside the interpreted one. `scripts/compile` makes it."""

import enum
import os
import subprocess
import sys

import pytest

from limitgate import Limiter, Policy, wsgi
from tests.support.servers import ROOT, python

pytestmark = pytest.mark.slow

PLACES = {"interpreted": ROOT / "src", "compiled": ROOT / "build" / "compiled"}
# Numbers come from the edges of the stated limits, where a product overflows 64 bits.
TIMELINES = """
    import os, random
    from limitgate import Limiter, Policy, RateLimited, wsgi
    from limitgate._core.algorithms import ALGORITHMS
    from limitgate._core.calendars import UNITS
    from limitgate.testing import FakeClock

    def up_to(most):
        some = round(most ** random.random())
        return random.choice([1, most, max(1, most - 1), some, some, random.randint(1, most)])

    def app(environ, start_response):
        start_response("200 OK", [])
        return []

    random.seed(1)
    for _ in range(6000 if os.environ.get("HYPOTHESIS_PROFILE") == "soak" else 400):
        algorithm, limit = random.choice(list(ALGORITHMS)), up_to(10**12)
        window, clock = up_to(3650 * 86_400_000) / 1000, FakeClock(1_800_000_000)
        fields = {"algorithm": algorithm, "tiers": {"other": {"limit": up_to(10**12)}}}
        if algorithm != "concurrency" and random.random() < 0.3:
            fields["ban"] = up_to(3650 * 86_400)
        if algorithm == "fixed-window" and random.random() < 0.5:
            fields["calendar"], window = "Europe/Berlin", random.choice(list(UNITS))
        if "bucket" in algorithm and random.random() < 0.5:
            fields["max_wait"] = up_to(3650 * 86_400)
        policy = Policy("p", limit, window, key="global", **fields)
        limiter = Limiter(policy, clock=clock, capacity=8, headers=["ietf", "x-ratelimit"])
        adapter = wsgi.RateLimitMiddleware(app, limiter=limiter)
        for _ in range(12):
            clock.advance(random.choice([0, 0, 1e-6, window / 3, -window / 9, window * 1.5]))
            cost, tier = up_to(random.choice([limit, 10**16])), random.choice([None, "other"])
            try:
                with limiter.reserve("k", cost=cost, tier=tier) as hold:
                    clock.advance(random.choice([0, window / 2]))
                    hold.settle(random.choice([0, up_to(10**16)]))
            except RateLimited as refusal:
                print(refusal.decision)
            if random.random() < 0.05:
                limiter.ban("k", up_to(3650 * 86_400))
            print(limiter.peek("k"), limiter.hit("k", cost=up_to(limit), limit=up_to(10**12)))
            list(adapter({"REQUEST_METHOD": "GET", "PATH_INFO": "/"}, print))
"""


def environment(build):
    if not PLACES[build].exists():
        pytest.skip("scripts/compile has not been run")
    return os.environ | {"PYTHONPATH": str(PLACES[build])}


@pytest.mark.parametrize("build", PLACES)
def test_the_command_says_which_build_runs(build):
    command = [sys.executable, "-m", "limitgate", "--version"]
    assert subprocess.check_output(command, env=environment(build), text=True).endswith(
        f", {build}\n"
    )


def test_both_give_the_same_answers_at_the_stated_limits():
    interpreted, compiled = (python(TIMELINES, env=environment(each)) for each in PLACES)
    assert "allowed=True" in compiled and "allowed=False" in compiled
    for expected, found in zip(interpreted.splitlines(), compiled.splitlines(), strict=True):
        assert found == expected


def test_both_answer_alike_whatever_is_done_to_the_public_api():
    """A crash fails this too, and the last line that was printed is the trial before it."""
    trials = (ROOT / "tests" / "support" / "public_api.py").read_text()
    interpreted, compiled = (python(trials, env=environment(each)) for each in PLACES)
    assert "limitgate.Limiter: hit: patched -> True" in compiled
    pairs = zip(interpreted.splitlines(), compiled.splitlines(), strict=True)
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


def test_both_count_in_one_table():
    code = """if True:
        from limitgate import Limiter
        limiter = Limiter("30000/3650d", store="shm://app", store_timeout=20)
        print(flush=True)
        input()
        print(sum(limiter.hit("k").allowed for _ in range(20000)))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", code]
    both = [subprocess.Popen(command, env=environment(each), **pipes) for each in PLACES]
    for each in both:
        each.stdout.readline()
    for each in both:
        print(file=each.stdin, flush=True)
    assert sum(int(each.communicate(timeout=60)[0]) for each in both) == 30_000


def test_subclasses_of_str_are_text_like_any_other():
    """A compiled variable that is declared `str` refuses them."""
    Word = enum.StrEnum("Word", {"NAME": "api", "HOST": "A.example", "GET": "GET", "PATH": "/a"})
    policies = [
        Policy(Word.NAME, 2, 60, key="host", path=Word.PATH, methods=[Word.GET], host=Word.HOST),
        Policy("by-segment", 9, 60, key="param:org", path="/{org}"),
    ]
    limiter, statuses = Limiter(policies, headers=["ietf"]), []
    assert limiter.hit(Word.HOST, [Word.NAME, "by-segment"]).policy == "api"
    adapter = wsgi.RateLimitMiddleware(lambda _, start: start("200 OK", []) and [], limiter=limiter)
    for _ in range(2):
        environ = {"REQUEST_METHOD": Word.GET, "PATH_INFO": Word.PATH, "HTTP_HOST": Word.HOST}
        adapter(environ | {"REMOTE_ADDR": Word.NAME}, lambda status, _: statuses.append(status[:3]))
    assert statuses == ["200", "429"]
