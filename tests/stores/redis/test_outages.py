"""While Redis cannot answer, counts go on from what this host last saw, and are paid afterwards."""

import asyncio
import contextlib
import gc
import signal
import threading
import time
from types import SimpleNamespace

import pytest

from limitgate import Limiter, Policy, RateLimited, StoreUnavailable
from limitgate._core.algorithms import ALGORITHMS
from tests.support.adapters import AsgiAdapter, WsgiAdapter
from tests.support.inside import snapshot
from tests.support.redis import Redis, Relay, persistent
from tests.support.servers import free_port, python, wait_until

FAULTS = {
    "full": ("maxmemory", 1, 0),
    "short of replicas": ("min-replicas-to-write", 1, 0),
}


@contextlib.contextmanager
def failing(server, relay, how):
    if how == "frozen":
        server.send_signal(signal.SIGSTOP)
        yield
        server.send_signal(signal.SIGCONT)
    elif how == "unreachable":
        relay.target_port = free_port()
        server.do("CLIENT", "KILL", "TYPE", "normal")
        time.sleep(0.05)
        yield
        relay.target_port = server.port
    else:
        setting, broken, mended = FAULTS[how]
        server.do("CONFIG", "SET", setting, broken)
        yield
        server.do("CONFIG", "SET", setting, mended)


@pytest.fixture
def relay(server):
    with Relay(server.port) as relay:
        yield relay


@pytest.fixture(params=["unreachable", "frozen", *FAULTS])
def outage(request, server, relay):
    return failing(server, relay, request.param)


def holding(size, algorithm, name="p"):
    burst = size - 1 if algorithm == "leaky-bucket" else 0
    return Policy(name, size, "3650d", algorithm=algorithm, burst=burst)


def is_back(limiter):
    errors = snapshot(limiter).store_errors
    limiter.peek("k")
    return snapshot(limiter).store_errors == errors


def test_counts_bans_refunds_and_slots_go_on_and_are_paid_afterwards(server, relay, outage):
    policies = [holding(10, name, name) for name in ALGORITHMS]
    policies += [Policy("ban", 1, "1h", ban="2h"), Policy("refund", 10, "1h")]
    limiter, names = Limiter(policies, store=relay.url, store_timeout=0.5), list(ALGORITHMS)
    rates = [name for name in names if name != "concurrency"]
    assert limiter.hit("k", rates, cost=8)
    assert [bool(limiter.hit("early", "ban")) for _ in range(2)] == [True, False]
    slots = limiter.reserve("k", "concurrency", cost=7).__enter__()
    with limiter.reserve("k", "refund", cost=4) as hold, outage:
        for name in rates:
            assert [bool(limiter.hit("k", name)) for _ in range(4)] == [True, True, False, False]
        assert limiter.hit("early", "ban").retry_after > 3600
        assert [bool(limiter.hit("late", "ban")) for _ in range(2)] == [True, False]
        assert not limiter.hit("k", "concurrency", cost=4)
        with limiter.reserve("k", "concurrency", cost=3):
            slots.refund()
        hold.settle(1)
    observer = server.observer(policies)

    def left():
        return [observer.peek("k", name).remaining for name in (*rates, "concurrency", "refund")]

    wait_until(lambda: left() == [0] * len(rates) + [10, 9])
    wait_until(lambda: observer.peek("late", "ban").retry_after > 3600)


def test_a_restarted_redis_shows_what_was_used_meanwhile(tmp_path):
    with Redis(*persistent(tmp_path)) as server:
        limiter = Limiter("10/hour", store=server.url, store_timeout=10)
        limiter.hit("k", cost=8)
    assert sum(bool(limiter.hit("k")) for _ in range(10)) == 2
    with Redis(*persistent(tmp_path), port=server.port) as server:
        assert not limiter.hit("k")
        wait_until(lambda: is_back(limiter))
        wait_until(lambda: server.observer("20/hour", name="10/hour").peek("k").remaining == 10)


@pytest.mark.parametrize("on_store_error", ["local", "allow", "deny"])
@pytest.mark.parametrize("algorithm", ["fixed-window", "sliding-window", "token-bucket"])
def test_a_full_redis_still_refuses_whom_another_host_blocked(server, algorithm, on_store_error):
    policy = Policy("p", 2, "3650d", algorithm=algorithm)
    server.observer(policy).hit("k", cost=2)
    server.do("CONFIG", "SET", "maxmemory", 1)
    limiter = server.observer(policy, on_store_error=on_store_error)
    assert not any(limiter.hit("k") for _ in range(5))


def test_a_reset_that_cannot_reach_redis_raises_and_changes_nothing(relay, outage):
    limiter = Limiter(Policy("p", 1, "1h", ban="2h"), store=relay.url, store_timeout=0.5)
    limiter.hit("k"), limiter.hit("k")
    with outage:
        with pytest.raises(StoreUnavailable, match="Redis at"):
            limiter.reset("k")
        with pytest.raises(StoreUnavailable):
            asyncio.run(limiter.areset("k"))
        assert not limiter.hit("k")


def test_a_refund_held_back_by_an_outage_is_void_after_a_reset(server, relay):
    limiter, other = Limiter("9/hour", store=relay.url), server.observer("9/hour")
    with limiter.reserve("k", cost=5) as hold, failing(server, relay, "unreachable"):
        hold.refund()
        other.reset("k")
        other.hit("k", cost=6)
    wait_until(lambda: not limiter._engine.store._fallback.has_debts())
    assert other.peek("k").remaining == 3


def test_workers_share_the_figures_and_a_later_one_pays_for_those_that_ended(server, relay):
    code = """
        import sys, time
        from limitgate import Limiter
        limiter = Limiter("10/hour", name="p", store=sys.argv[1], store_timeout=1)
        print(sum(bool(limiter.hit("k")) for _ in range(int(sys.argv[2]))))
        while sys.argv[3:] and limiter._engine.store._fallback.has_debts():
            time.sleep(0.01)
    """
    assert python(code, relay.url, 7) == "7"
    with failing(server, relay, "unreachable"):
        assert [python(code, relay.url, 2) for _ in range(2)] == ["2", "1"]
    assert python(code, relay.url, 5, "and pay") == "0"
    assert server.observer(Policy("p", 20, "1h")).peek("k").remaining == 10


def test_a_process_that_starts_pays_without_waiting_for_a_request(server, relay):
    code = """
        import sys, time
        from limitgate import Limiter
        limiter = Limiter("10/hour", name="p", store=sys.argv[1], store_timeout=1)
        if sys.argv[2:]:
            limiter.hit("k", cost=4)
        while not sys.argv[2:] and limiter._engine.store._fallback.has_debts():
            time.sleep(0.01)
    """
    with failing(server, relay, "unreachable"):
        python(code, relay.url, "owe")
    python(code, relay.url)
    assert server.observer(Policy("p", 10, "1h")).peek("k").remaining == 6


def test_the_end_of_an_outage_is_logged_once(relay, outage, caplog):
    limiter = Limiter("9999/hour", store=relay.url, store_timeout=0.5)
    limiter.hit("k")
    with outage:
        limiter.hit("k"), limiter.peek("k")
        assert "Redis is back" not in caplog.text
    wait_until(lambda: limiter.hit("k") and "Redis is back" in caplog.text)
    limiter.hit("k")
    assert caplog.text.count("Redis is back") == 1


def test_an_outage_with_more_keys_than_the_table_holds_forgets_no_blocked_client(server, relay):
    limiter = Limiter("2/hour", store=relay.url, capacity=1000)
    limiter.hit("blocked", cost=2)
    with failing(server, relay, "unreachable"):
        for key in range(3000):
            assert limiter.hit(key)
            assert key % 50 or not limiter.hit("blocked")
        assert snapshot(limiter).counters <= 1000
    wait_until(lambda: server.observer("2/hour").peek(2999).remaining == 1)


@pytest.mark.parametrize("hit", [Limiter.hit, lambda *call: asyncio.run(Limiter.ahit(*call))])
def test_a_request_whose_reply_is_lost_is_counted_once(server, hit):
    with Relay(server.port) as relay:
        limiter = Limiter("9/hour", store=relay.url, store_timeout=10)
        hit(limiter, "k")
        relay.loses_replies = True
        assert hit(limiter, "k")
        relay.loses_replies = False
        assert hit(limiter, "k").remaining == 6
        wait_until(lambda: not limiter._engine.store._fallback.has_debts())
        assert server.observer("9/hour").peek("k").remaining == 6


@pytest.mark.parametrize("algorithm", list(ALGORITHMS))
def test_a_refund_or_release_whose_reply_is_lost_takes_effect_once(server, relay, algorithm):
    policy = holding(9, algorithm)
    limiter = Limiter(policy, store=relay.url, store_timeout=10)
    with limiter.reserve("k", cost=4), limiter.reserve("k", cost=3) as hold:
        relay.loses_replies = True
        hold.refund()
        relay.loses_replies = False
        wait_until(lambda: not limiter._engine.store._fallback.has_debts())
        assert server.observer(policy).peek("k").remaining == 5


@pytest.mark.parametrize("adapter", [AsgiAdapter, WsgiAdapter])
@pytest.mark.parametrize(
    ("on_store_error", "statuses"),
    [(None, [200, 200, 429]), ("allow", [200] * 3), ("deny", [503] * 3)],
)
def test_while_redis_is_stopped(adapter, on_store_error, statuses, caplog):
    url = f"redis://user:hunter2@127.0.0.1:{free_port()}"
    limiter = Limiter("2/hour", store=url, on_store_error=on_store_error, exempt="/health")
    assert adapter(limiter=limiter).statuses("/", "/", "/", "/health") == [*statuses, 200]
    [record] = [each for each in caplog.records if url.partition("@")[2] in each.message]
    assert "Connection refused" in record.message
    assert "limitgate_store_errors_total 3\n" in limiter.metrics()
    assert "limitgate_store_up 0\n" in limiter.metrics()
    assert "hunter2" not in caplog.text + limiter.metrics() + repr(limiter)


def test_a_frozen_redis_costs_one_timeout_blocks_no_loop_and_recovers_unaided(server):
    limiter = Limiter("50/hour", store=server.url, store_timeout=1)
    limiter.hit("k")
    server.send_signal(signal.SIGSTOP)

    async def traffic():
        first, turns = asyncio.ensure_future(limiter.ahit("k")), 0
        while not first.done():
            turns += 1
            await asyncio.sleep(0.01)
        return turns, [await limiter.ahit("k") for _ in range(30)] + [
            limiter.hit("k") for _ in range(30)
        ]

    began = time.monotonic()
    turns, decisions = asyncio.run(traffic())
    assert time.monotonic() - began < 2
    assert turns > 10
    assert sum(map(bool, decisions)) == 48
    server.send_signal(signal.SIGCONT)
    assert not limiter.hit("k")
    observer = server.observer("50/hour")
    wait_until(lambda: observer.peek("k").remaining == 0)


def test_a_stall_leaks_no_slot(server):
    limiter = Limiter("5/hour", algorithm="concurrency", store=server.url, store_timeout=0.3)
    with limiter.reserve("k"):
        server.send_signal(signal.SIGSTOP)
        with limiter.reserve("k"):
            pass
    time.sleep(0.05)
    server.send_signal(signal.SIGCONT)
    wait_until(lambda: is_back(limiter) and limiter.peek("k").remaining == 5, 5)


def test_without_a_watcher_requests_try_again_by_themselves(monkeypatch):
    port, start = free_port(), threading.Thread.start
    monkeypatch.setattr(
        threading.Thread, "start", lambda t: t.name == "limitgate-watch" or start(t)
    )
    monkeypatch.setattr("limitgate._stores.redis.node._RETRY_AFTER_S", 0.2)
    limiter = Limiter("9/hour", store=f"redis://127.0.0.1:{port}")
    assert not is_back(limiter)
    with Redis(port=port):
        assert wait_until(lambda: is_back(limiter))


def watchers():
    return {each for each in threading.enumerate() if each.name == "limitgate-watch"}


def test_a_dropped_limiter_stops_trying_without_waiting_for_a_collection():
    before = watchers()
    gc.disable()
    try:
        limiter = Limiter("9/hour", store=f"redis://127.0.0.1:{free_port()}")
        assert limiter.hit("k") and asyncio.run(limiter.ahit("k"))
        [watcher] = watchers() - before
        del limiter
        wait_until(lambda: not watcher.is_alive())
    finally:
        gc.enable()


@pytest.mark.parametrize("on_store_error", ["local", "allow"])
def test_an_unused_limiter_stops_trying_once_its_debts_have_expired(monkeypatch, on_store_error):
    monkeypatch.setattr("limitgate._stores.watcher._UNUSED_AFTER_S", 0.1)
    monkeypatch.setattr("limitgate._stores.redis.node._RETRY_AFTER_S", 0.1)
    port, before = free_port(), watchers()
    policy = Policy("p", 9, 0.3)
    limiter = Limiter(policy, store=f"redis://127.0.0.1:{port}", on_store_error=on_store_error)
    assert limiter.hit("k")
    wait_until(lambda: not watchers() - before)
    with Redis(port=port):
        assert is_back(limiter)


def test_beside_other_hosts_only_the_charge_under_way_can_be_missing(server):
    limiter, other = Limiter("20/hour", store=server.url), server.observer("20/hour")
    limiter.hit("k")
    other.hit("k", cost=5)
    with failing(server, None, "frozen"):
        assert limiter.hit("k", cost=2) and limiter.hit("k", cost=4)
    wait_until(lambda: not limiter._engine.store._fallback.has_debts())
    assert other.peek("k").remaining in (8, 10)


def test_a_charge_made_in_an_outage_is_refunded_after_it():
    port = free_port()
    limiter = Limiter("9/hour", store=f"redis://127.0.0.1:{port}")
    with limiter.reserve("k", cost=5) as hold, Redis(port=port) as server:
        observer = server.observer("9/hour")
        wait_until(lambda: observer.peek("k").remaining == 4)
        assert limiter.hit("k", cost=3).remaining == 1
        hold.refund()
        wait_until(lambda: observer.peek("k").remaining == 6)


def test_a_call_that_a_proxy_gave_up_on_is_counted_once(server, relay):
    limiter = Limiter("9/hour", store=relay.url, store_timeout=10)
    limiter.hit("k")
    relay.false_reply = b"-upstream failure\r\n"
    assert limiter.hit("k").remaining == 7
    relay.false_reply = None
    wait_until(lambda: not limiter._engine.store._fallback.has_debts())
    assert server.observer("9/hour").peek("k").remaining == 7


def test_a_process_with_no_descriptor_to_spare_keeps_the_limit(server):
    code = """
        import resource, sys
        from limitgate import Limiter
        limiter = Limiter("2/hour", store=sys.argv[1])
        usual = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, usual[1]))
        print([bool(limiter.hit("k")) for _ in range(3)])
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)  # glibc opens a library to end a thread.
    """
    assert python(code, server.url) == "[True, True, False]"


@pytest.mark.parametrize("algorithm", list(ALGORITHMS))
def test_a_lost_refund_that_a_later_reply_shows_makes_room_once(server, relay, algorithm):
    policy = holding(9, algorithm)
    limiter, observer = Limiter(policy, store=relay.url, store_timeout=10), server.observer(policy)
    limiter.hit("k", cost=4)
    with limiter.reserve("k", cost=3) as hold:
        relay.holds_next_reply = True
        (refunding := threading.Thread(target=hold.refund)).start()
        wait_until(lambda: observer.peek("k").remaining == 5 and not relay.holds_next_reply)
        assert limiter.peek("k").remaining == 5
        with failing(server, relay, "unreachable"):
            refunding.join()
            assert sum(bool(limiter.hit("k")) for _ in range(9)) == 5


def test_an_imposed_ban_holds_in_an_outage_and_one_from_then_is_paid(server, relay, outage):
    policy = Policy("p", 10, "1m")
    limiter = Limiter(policy, store=relay.url, store_timeout=0.5)
    observer = server.observer(policy)
    observer.ban("early", "1h")
    assert not limiter.hit("early")
    with outage:
        limiter.ban("late", "2h")
        assert limiter.hit("early").retry_after > 3500
        assert limiter.hit("late").retry_after > 7100
        assert limiter.hit("other")
    wait_until(lambda: observer.peek("late").retry_after > 7100)
    limiter.reset("late")
    assert limiter.hit("late")


@pytest.mark.parametrize("meanwhile", ["allow", "deny"])
def test_a_ban_that_nothing_would_keep_raises(meanwhile):
    url = f"redis://127.0.0.1:{free_port()}"
    with pytest.raises(StoreUnavailable):
        Limiter("1/hour", store=url, on_store_error=meanwhile).ban("k", 60)


def test_a_quota_and_waiters_go_on_and_are_paid(server, relay, outage):
    quota = Policy("quota", 1, "1 year", calendar="Asia/Tokyo")
    policies = [quota, Policy("pace", 1, "1h", algorithm="leaky-bucket", burst=1)]
    limiter = Limiter(policies, store=relay.url, store_timeout=0.5)
    assert limiter.hit("k", "quota", cost=8, limit=10) and limiter.acquire("k", "pace")
    with outage:
        assert [bool(limiter.hit("k", "quota", limit=10)) for _ in range(3)] == [True, True, False]
        assert limiter.acquire("k", "pace")
        with pytest.raises(RateLimited):
            limiter.acquire("k", "pace", timeout="30m")
    observer = server.observer(policies)
    wait_until(lambda: observer.peek("k", "quota", limit=20).remaining == 10)
    wait_until(lambda: round(observer.peek("k", "pace").retry_after / 3600) == 1)


def test_a_calendar_goes_by_the_servers_clock(server, monkeypatch):
    limiter = server.observer(Policy("p", 5, "1 minute", calendar="UTC"))
    monkeypatch.setattr(
        "limitgate._stores.redis.script.time", SimpleNamespace(time_ns=lambda: 10**18)
    )
    before = time.time()
    assert before < (reset := limiter.hit("k").reset_at) <= time.time() + 60 and reset % 60 == 0


@pytest.mark.slow
def test_as_many_keys_as_the_capacity_are_paid_whole(server, relay):
    policy, capacity = Policy("p", 2, "1h", ban="7d"), 1500
    limiter = Limiter(policy, store=server.url, capacity=capacity, store_timeout=10)
    with failing(server, relay, "full"):
        assert [bool(limiter.hit("banned")) for _ in range(3)] == [True, True, False]
        assert limiter.hit("blocked", cost=2)
        assert all(map(limiter.hit, range(capacity - 2)))
    wait_until(lambda: not limiter._engine.store._fallback.has_debts(), 60)
    observer = server.observer(policy)
    assert {observer.peek(key).remaining for key in range(capacity - 2)} == {1}
    assert not observer.peek("blocked") and observer.peek("banned").retry_after > 6 * 86_400
    assert snapshot(limiter).evictions == 0


def test_a_flood_of_one_policy_drops_no_ban_of_another_that_fills_the_table():
    policies = [Policy("bans", 2, "1h"), Policy("flood", 2, "1h")]
    limiter = Limiter(policies, store=f"redis://127.0.0.1:{free_port()}", capacity=100)
    for key in range(98):
        limiter.ban(key, "7d", "bans")
    assert all(limiter.hit(key, "flood") for key in range(300))
    assert not any(limiter.hit(key, "bans") for key in range(98))


def test_scripts_that_make_one_call_pay_for_those_that_ran_in_an_outage(server, relay, tmp_path):
    code = """
        import os, sys
        os.environ["LIMITGATE_RUNTIME_DIR"] = sys.argv[2]
        from limitgate import Limiter
        def main():
            limiter = Limiter("20/hour", name="p", store=sys.argv[1], store_timeout=10)
            return sum(bool(limiter.hit(key)) for key in sys.argv[3:])
        print(main())
    """

    def run(host, *keys):
        return int(python(code, relay.url, tmp_path / host, *keys))

    passed = run("a", *"kkkkk") + run("b", *"kkkkk")
    with failing(server, relay, "unreachable"):
        passed += run("a", *"kkk", *range(300)) - 300 + run("a", *"kk") + run("b", *"kkk")
    assert run("a", "another key") + run("b", "k") == 2
    observer = server.observer(Policy("p", 20, "1h"))
    assert {observer.peek(key).remaining for key in range(300)} == {19}
    assert passed + 1 + run("a", *"kkkkk") == 20


def test_a_stale_copy_refuses_and_bans_nobody(server, relay):
    policy = Policy("p", 10, "1h", ban="1h")
    one, other = server.observer(policy), Limiter(policy, store=relay.url)
    with one.reserve("k", cost=9) as hold:
        assert other.hit("k")
        hold.refund()
    with failing(server, relay, "unreachable"):
        assert not other.hit("k")
    wait_until(lambda: is_back(other) and not other._engine.store._fallback.has_debts())
    assert one.hit("k").remaining == 8
    wait_until(lambda: other.hit("k"))


@pytest.mark.slow
def test_the_debts_of_a_policy_that_is_gone_keep_no_process_busy(server, relay):
    code = """
        import sys, time
        from limitgate import Limiter
        limiter = Limiter("10/hour", name=sys.argv[2], store=sys.argv[1], store_timeout=10)
        limiter.hit("k")
        while sys.argv[3:] and limiter._engine.store._fallback.has_debts():
            time.sleep(0.01)
    """
    with failing(server, relay, "unreachable"):
        python(code, relay.url, "old")
    python(code, relay.url, "new", "and wait")
    python(code, relay.url, "old")
    assert server.observer(Policy("old", 10, "1h")).peek("k").remaining == 8
