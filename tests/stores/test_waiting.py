"""Waiting from code, on every store. The fake clock moves in place of a sleep.

`test_waiting_model.py` has the order of many callers.
"""

import asyncio
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from limitgate import Limiter, Policy, PolicyError, RateLimited
from limitgate._engine import queues as queues_module
from limitgate._engine import steps, waiting
from limitgate._engine.queues import queues
from limitgate.testing import FakeClock

RATES = ("fixed-window", "sliding-window", "leaky-bucket", "token-bucket")


@pytest.fixture(autouse=True)
def leaves_no_waiter():
    yield
    assert not queues.entries


def paced(algorithm="leaky-bucket", **fields):
    return [Policy("p", 10, 1, algorithm=algorithm, **fields)]


async def until_waiting(count):
    async with asyncio.timeout(20):
        while queues._waiters < count:
            await asyncio.sleep(0.001)


def test_callers_pass_in_order_of_arrival_whatever_they_cost(make, clock):
    limiter, start, passed = make(paced("token-bucket")), clock.now, []

    async def call(cost):
        await limiter.aacquire("k", cost=cost)
        passed.append(cost)

    async def together():
        await asyncio.gather(*map(call, [10, 2, 8, 1, 3]))

    asyncio.run(together())
    assert passed == [10, 2, 8, 1, 3] and clock.now == pytest.approx(start + 1.4, abs=1e-5)
    assert 'outcome="allowed"} 5' in limiter.metrics()
    assert 'outcome="limited"} 0' in limiter.metrics()


@pytest.mark.parametrize(
    ("algorithm", "waiters", "retry_h"),
    [("leaky-bucket", 4, 2.5), ("token-bucket", 4, 2.5), ("fixed-window", 4, 3)],
)
@pytest.mark.parametrize(("fields", "call"), [({}, {"timeout": "2h"}), ({"max_wait": "2h"}, {})])
def test_a_wait_that_would_be_too_long_is_refused_at_once(
    store, algorithm, waiters, retry_h, fields, call
):
    limiter = Limiter([Policy("p", 2, "1h", algorithm=algorithm, **fields)], **store)
    while limiter.hit("k"):
        pass

    async def crowd():
        tasks = [asyncio.create_task(limiter.aacquire("k", **call)) for _ in range(waiters)]
        await until_waiting(waiters)
        for _ in range(2):
            with pytest.raises(RateLimited) as refusal:
                await limiter.aacquire("k", **call)
            assert refusal.value.decision.retry_after == pytest.approx(retry_h * 3600, abs=60)
        assert not any(task.done() for task in tasks)

    asyncio.run(crowd())
    assert 'outcome="limited"} 3' in limiter.metrics()


def test_reserve_waits_for_max_wait_and_hit_never_waits(make, clock):
    limiter, start = make(paced(max_wait=5)), clock.now
    assert limiter.hit("k") and not limiter.hit("k") and not limiter.peek("k")
    with limiter.reserve("k"):
        assert clock.now == start + 0.1
    with pytest.raises(RateLimited), limiter.reserve("k", timeout=0):
        pass


def test_a_policy_without_max_wait_refuses_and_a_shadow_holds_nobody(make, clock):
    trial = Policy("trial", 1, 9, algorithm="leaky-bucket", mode="shadow", max_wait=10)
    limiter, start = make([*paced(max_wait=5), Policy("quota", 2, 1), trial]), clock.now
    names = ["p", "quota", "trial"]
    for _ in range(2):
        with limiter.reserve("k", names):
            pass
    with pytest.raises(RateLimited, match="quota"), limiter.reserve("k", names):
        pass
    assert clock.now == start + 0.1
    assert 'outcome="shadow_limited"} 1' in limiter.metrics()


def test_a_cost_that_can_never_pass_does_not_wait(make):
    with pytest.raises(RateLimited, match="over its limit"):
        make(paced("token-bucket")).acquire("k", cost=11)


@pytest.mark.parametrize("algorithm", RATES)
def test_every_algorithm_waits_out_its_limit_and_a_ban(make, clock, algorithm):
    limiter, start = make([Policy("p", 1, 60, algorithm=algorithm)]), clock.now
    limiter.ban("k", 300)
    with pytest.raises(RateLimited):
        limiter.acquire("k", timeout="299s")
    limiter.acquire("k", timeout=300)
    assert clock.now == start + 300
    asyncio.run(limiter.aacquire("k"))
    assert clock.now == start + (420 if algorithm == "sliding-window" else 360)


@pytest.mark.parametrize("timeout", [None, 10])
def test_a_ban_holds_up_a_caller_that_already_waits(make, clock, monkeypatch, timeout):
    limiter = make([Policy("p", 1, 1, algorithm="leaky-bucket"), Policy("quota", 5, "1h")])
    names, start, reach = ["p", "quota"], clock.now, type(clock).reach

    def ban_during_the_first_sleep(self, moment):
        if self.now == start:
            limiter.ban("k", 60, "p")
        reach(self, moment)

    monkeypatch.setattr(type(clock), "reach", ban_during_the_first_sleep)
    limiter.acquire("k", names, timeout=timeout)
    if timeout:
        with pytest.raises(RateLimited, match="retry in 59"):
            limiter.acquire("k", names, timeout=timeout)
    else:
        assert limiter.acquire("k", names) and clock.now == start + 60
    assert limiter.peek("k", "quota").remaining == (4 if timeout else 3)


def test_to_wait_earns_no_ban_and_to_be_refused_does(make, clock):
    limiter = make(paced(ban="1h"))
    assert limiter.acquire("k") and limiter.acquire("k", timeout=1)
    with pytest.raises(RateLimited, match="retry in 3600"):
        limiter.acquire("k", timeout=0.01)
    clock.advance(1)
    with pytest.raises(RateLimited, match="retry in 3599"):
        limiter.acquire("k", timeout=1)


@pytest.mark.parametrize(("fields", "call"), [({}, {"timeout": 0.3}), ({"max_wait": 0.3}, {})])
def test_a_slot_is_waited_for_until_the_timeout(make, clock, fields, call):
    limiter, start = make([Policy("p", 1, 600, algorithm="concurrency", **fields)]), clock.now
    with limiter.reserve("k"), pytest.raises(RateLimited), limiter.reserve("k", **call):
        pass
    assert clock.now == pytest.approx(start + 0.3, abs=1e-5)
    assert limiter.acquire("k", timeout=0.001)


def test_one_who_leaves_has_cost_nothing(store):
    slow = Policy("pace", 1, "1h", algorithm="leaky-bucket")
    others = [Policy("quota", 5, "1h"), Policy("slots", 5, "1h", algorithm="concurrency")]
    limiter, names = Limiter([slow, *others], **store), ["pace", "quota", "slots"]

    async def leave():
        await limiter.aacquire("k", names)
        task = asyncio.create_task(limiter.aacquire("k", names))
        await until_waiting(1)
        task.cancel()
        await asyncio.wait([task])
        return await limiter.ausage("k")

    usage = asyncio.run(leave())
    assert (usage["quota"].remaining, usage["slots"].remaining) == (4, 5)
    assert usage["pace"].retry_after <= 3600


@pytest.mark.parametrize("runner", ["thread", "asyncio", "trio"])
def test_a_refund_in_another_thread_wakes_a_waiter(store, monkeypatch, runner):
    monkeypatch.setattr(waiting, "_RECHECK_US", 3_600_000_000)
    limiter = Limiter("1/hour", **store)
    wait = {
        "thread": limiter.acquire,
        "asyncio": lambda key: asyncio.run(limiter.aacquire(key)),
        "trio": lambda key: trio.run(limiter.aacquire, key),
    }[runner]
    with ThreadPoolExecutor(1) as pool, limiter.reserve("k") as hold:
        passing = pool.submit(wait, "k")
        while len(queues.entries) < 2:  # Its line, and the counter's queue.
            time.sleep(0.001)
        hold.refund()
        assert passing.result(30)


def test_a_blocked_loop_holds_up_no_thread(monkeypatch):
    monkeypatch.setattr(queues_module, "_STALLED_US", 10_000)
    limiter = Limiter("1/50ms", algorithm="leaky-bucket")

    async def block_the_loop():
        limiter.hit("k", cost=1)
        task = asyncio.create_task(limiter.aacquire("k"))
        await asyncio.sleep(0)
        assert limiter.acquire("k", timeout=30)
        assert await task

    asyncio.run(block_the_loop())


@pytest.mark.parametrize("store", ["shm", "redis"], indirect=True)
@pytest.mark.parametrize(
    "count", [500, pytest.param(15_000, marks=pytest.mark.slow)], ids=["500", "15000"]
)
def test_the_stores_work_is_linear_and_code_has_no_cap(make, monkeypatch, count):
    monkeypatch.setattr(queues_module, "MAX_REQUESTS", 10)
    limiter, asked, passed = make([Policy("p", 100, 1)]), [], []
    ask = steps._StoreCall.start
    monkeypatch.setattr(steps._StoreCall, "start", lambda own: asked.append(1) or ask(own))

    async def call(number):
        await limiter.aacquire("k")
        passed.append(number)

    async def crowd():
        await asyncio.gather(*map(call, range(count)))

    asyncio.run(crowd())
    assert passed == list(range(count)) and len(asked) <= 3.1 * count


@pytest.mark.parametrize("runner", ["thread", "trio"])
def test_without_a_fake_clock_it_sleeps(runner):
    limiter, start = Limiter("20/second", algorithm="leaky-bucket"), time.monotonic()
    for _ in range(3):
        limiter.acquire("k") if runner == "thread" else trio.run(limiter.aacquire, "k")
    assert time.monotonic() - start >= 0.099


def test_threads_share_slots_and_never_exceed_them(store):
    limiter, running, most = Limiter("2/hour", algorithm="concurrency", **store), set(), []

    @limiter.pace("k")
    def work(number):
        running.add(threading.get_ident())
        most.append(len(running))
        time.sleep(0.001)
        running.remove(threading.get_ident())
        return number

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(30))) == list(range(30))
    assert max(most) <= 2 and limiter.peek("k").remaining == 2


def paced_functions(limiter):
    """One of each kind, which gives the slots that are free while it runs, and a way to run it."""

    def plain(chat, size=1):
        return [limiter.peek(chat, "slots").remaining]

    async def coroutine(chat, size=1):
        return plain(chat)

    def generator(chat, size=1):
        yield from plain(chat)

    async def stream(chat, size=1):
        yield plain(chat)[0]

    async def collect(items):
        return [item async for item in items]

    return {
        "plain": (plain, list),
        "coroutine": (coroutine, asyncio.run),
        "generator": (generator, list),
        "stream": (stream, lambda items: asyncio.run(collect(items))),
    }


@pytest.mark.parametrize("kind", ["plain", "coroutine", "generator", "stream"])
def test_pace_acquires_before_each_call_and_holds_a_slot_for_it(kind):
    policies = [*paced("token-bucket"), Policy("slots", 3, "1h", algorithm="concurrency")]
    limiter = Limiter(policies, clock=(clock := FakeClock(1000)))
    function, run = paced_functions(limiter)[kind]
    pace = limiter.pace(
        lambda chat, size=1: chat, ["p", "slots"], lambda chat, size=1: {"p": size}, timeout=0.5
    )
    call = pace(function)
    assert inspect.signature(call) == inspect.signature(function)
    assert inspect.iscoroutinefunction(call) == (kind == "coroutine")
    assert [run(call("a", size=10)), run(call("b", 10)), run(call("a", 5))] == [[2]] * 3
    assert clock.now == 1000.5
    with pytest.raises(RateLimited):
        run(call("a", 6))
    assert limiter.peek("a", "slots").remaining == 3


def test_pace_frees_the_slot_of_a_call_that_raises():
    limiter = Limiter("1/hour", algorithm="concurrency")
    with pytest.raises(ZeroDivisionError):
        limiter.pace("k")(lambda: 1 / 0)()
    assert limiter.peek("k")


def test_pace_finds_mistakes_early():
    limiter = Limiter(paced())
    with pytest.raises(PolicyError, match="no policy is named"):
        limiter.pace("k", "q")
    with pytest.raises(TypeError, match="pace needs a key"):
        limiter.pace(lambda text: text)("hello")
