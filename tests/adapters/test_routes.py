"""What the route limits add to an adapter: a cost of their own, and rate strings."""

import asyncio

import pytest

from limitgate import Limiter
from tests.support.adapters import A, B

pytestmark = pytest.mark.needs("route")


@pytest.fixture
def charged_twice(adapter_class, new_store):
    """Opens a route limit on the policy of the middleware around it, which is 100 a minute."""

    def open_adapter(route, **fields):
        limiter = Limiter("100/minute", **fields, **new_store())
        opened = adapter_class(adapter_class.limit(limiter=limiter, **route), under=limiter)
        opened.limiter = limiter
        return opened

    return open_adapter


def left_after(gate, **request):
    """What is left after one more request, on which its headers and the store must agree."""
    shown = int(gate.send(**request)["X-RateLimit-Remaining"])
    assert gate.limiter.peek(A, cost=1).remaining == shown
    return shown


@pytest.mark.parametrize(
    ("policy_cost", "route_cost", "total"),
    [(1, 50, 50), (1, lambda request: 50, 50), (10, 2, 2), (10, 0, 0), (10, None, 10)],
)
def test_a_routes_cost_replaces_the_middlewares(charged_twice, policy_cost, route_cost, total):
    gate = charged_twice({"cost": route_cost}, cost=policy_cost)
    assert [left_after(gate), left_after(gate)] == [100 - total, 100 - 2 * total]
    assert gate.calls == 2


@pytest.mark.parametrize("algorithm", ["fixed-window", "sliding-window", "token-bucket"])
def test_a_routes_cost_that_does_not_fit_charges_nothing(charged_twice, algorithm):
    gate = charged_twice({"cost": 60}, algorithm=algorithm)
    assert gate.statuses("/", "/", "/") == [200, 429, 429]
    assert gate.limiter.peek(A).remaining == 40


def test_a_routes_cost_in_slots_is_released_whole(charged_twice):
    gate, during = charged_twice({"cost": 50}, algorithm="concurrency"), []
    gate.handler = lambda: during.append(gate.limiter.peek(A).remaining)
    assert gate.statuses("/", "/") == [200, 200]
    assert (during, gate.limiter.peek(A).remaining) == ([50, 50], 100)


@pytest.mark.parametrize(
    ("fields", "headers", "total"),
    [
        ({"cost_header": "X-Tokens"}, {"X-Want-Header": "X-Tokens=30"}, 30),
        ({"cost_header": "X-Tokens"}, {}, 50),
        ({"count": 401}, {"X-Want-Status": "401"}, 50),
        ({"count": 401}, {}, 0),
    ],
)
def test_a_routes_cost_is_settled_once(charged_twice, fields, headers, total):
    gate = charged_twice({"cost": 50}, **fields)
    gate.limiter.hit(A, cost=10)  # So that a refund of too much would show.
    assert left_after(gate, headers=headers) == 90 - total


def test_a_routes_cost_under_another_key_is_a_charge_of_its_own(charged_twice):
    gate = charged_twice({"cost": 50, "key": lambda request: "tenant"})
    assert gate.send().status == 200
    assert [gate.limiter.peek(key).remaining for key in (A, "tenant")] == [99, 50]


def test_a_rate_string_in_shadow_mode_refuses_no_key(adapter_class, new_store):
    limit = adapter_class.limit(
        "1/minute", mode="shadow", key="header:X-Key", **new_store(fake_clock=False)
    )
    lines = [("X-Key", "a"), ("X-Key", "b")]
    assert adapter_class(limit).statuses("/", "/", headers=lines) == [200, 200]


@pytest.fixture(params=["reset", "areset"])
def reset(request):
    def call(gate, limit, key):
        with gate.context():
            limit.reset(key) if request.param == "reset" else asyncio.run(limit.areset(key))

    return call


def use_up(gate, **request):
    """Spends 2 a minute on two routes, whether or not they share their counters."""
    assert gate.statuses(*["/a", "/b"] * 3, **request)[-2:] == [429, 429]


def test_a_reset_clears_one_address_on_every_route(adapter_class, new_store, reset):
    limit = adapter_class.limit("2/minute; 2/hour", **new_store(fake_clock=False))
    gate, ipv6 = adapter_class(limit, paths=["/a", "/b"]), "2001:db8::1"
    for peer in (A, B, ipv6):
        use_up(gate, peer=peer)
    for peer in (A, ipv6):
        reset(gate, limit, peer)
        assert gate.statuses("/a", "/b", peer=peer) == [200, 200]
    assert gate.statuses("/a", "/b", peer=B) == [429, 429]


@pytest.mark.parametrize("key", ["header:X-Key", lambda request: request.headers["X-Key"]])
def test_a_reset_clears_a_key_and_its_ban(adapter_class, new_store, reset, key):
    limit = adapter_class.limit("2/minute", key=key, ban="1h", **new_store(fake_clock=False))
    gate = adapter_class(limit, paths=["/a", "/b"])
    use_up(gate, headers={"X-Key": "ann"})
    reset(gate, limit, "ann")
    assert gate.statuses("/a", "/b", headers={"X-Key": "ann"}) == [200, 200]


def test_a_reset_leaves_an_equal_limit_on_the_same_route(adapter_class, new_store, reset):
    store = new_store(fake_clock=False)
    first, second = (adapter_class.limit("2/minute", **store) for _ in range(2))
    gate = adapter_class(first, second, paths=["/a", "/b"])
    use_up(gate)
    reset(gate, second, A)
    assert gate.send("/a").status == 429
    reset(gate, first, A)
    assert gate.send("/a").status == 200


@pytest.mark.parametrize("store_of", ["the route limit", "the middleware"])
def test_a_worker_resets_routes_that_it_has_not_served(adapter_class, new_store, reset, store_of):
    store = new_store(fake_clock=False)

    def worker():
        inherits = store_of == "the middleware"
        limit = adapter_class.limit("2/minute", **{} if inherits else store)
        under = Limiter("100/minute", **store) if inherits else None
        return adapter_class(limit, paths=["/a", "/b"], under=under), limit

    (busy, _), (idle, limit) = worker(), worker()
    use_up(busy)
    reset(idle, limit, A)
    # In a test, each is a host of its own, and `busy` remembers Redis's refusal for a second.
    assert worker()[0].statuses("/a", "/b") == [200, 200]


def test_a_rate_string_counts_in_a_table_of_its_middlewares_capacity(adapter_class, monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    under = Limiter("100/minute", capacity=50, name=adapter_class.__name__)
    adapter = adapter_class(adapter_class.limit("1/minute"), under=under)
    assert adapter.statuses("/", "/") == [200, 429]
    assert "limitgate_table_counters 2\n" in under.metrics()
    assert "limitgate_table_capacity 50\n" in under.metrics()


def test_the_exposed_headers_are_named_once(adapter_class, new_store):
    under = Limiter("9/minute", cors_origins="*", **new_store())
    names = adapter_class(adapter_class.limit("5/minute"), under=under).send()
    assert names["Access-Control-Expose-Headers"].count("Retry-After") == 1


@pytest.mark.parametrize(("count", "left"), [(500, 4), (200, 5)])
def test_a_crash_counts_as_a_500(adapter, count, left):
    gate = adapter({"limit": 5, "count": count})
    gate.handler = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        gate.send()
    assert gate.limiter.peek(A).remaining == left


async def is_staff(request):
    return request.headers["X-Staff"]


@pytest.mark.parametrize("skip", [lambda request: request.headers["X-Staff"], is_staff])
def test_a_skipped_request_is_not_counted_and_has_no_cost(adapter_class, new_store, skip):
    def cost(request):
        return int(request.headers["X-Cost"])

    gate = adapter_class(
        adapter_class.limit("1/minute", skip=skip, cost=cost, **new_store(fake_clock=False))
    )
    assert gate.statuses("/", "/", headers={"X-Staff": "1"}) == [200, 200]
    assert gate.statuses("/", "/", headers={"X-Cost": "1"}) == [200, 429]
    assert gate.statuses("/", headers={"X-Staff": "1"}) == [200]
