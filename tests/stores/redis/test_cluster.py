import asyncio
import signal

import pytest

from limitgate import Limiter, Policy
from tests.support.adapters import A, B, WsgiAdapter
from tests.support.inside import snapshot
from tests.support.redis import STRICT, cluster, cluster_url
from tests.support.servers import in_parallel, wait_until


@pytest.fixture
def nodes(shared_cluster):
    for node in shared_cluster:
        node.do("FLUSHALL")
    return shared_cluster


def test_counters_spread_over_the_shards_from_one_seed(nodes):
    limiter = Limiter("1/hour", store=cluster_url(nodes[:1]), **STRICT)
    assert all(limiter.hit(key) for key in range(300))
    assert all(70 < node.client.dbsize() < 130 for node in nodes)


def test_a_request_that_needs_several_shards_is_all_or_nothing(nodes):
    policies = [Policy("address", 3, 60), Policy("key", 2, 60, key="header:X-Key")]
    adapter = WsgiAdapter(
        limiter=(limiter := Limiter(policies, store=cluster_url(nodes), **STRICT))
    )
    assert adapter.statuses(*"////", headers={"X-Key": "a}{b"}) == [200, 200, 429, 429]
    assert adapter.statuses(*"//", headers={"X-Key": "other"}) == [200, 429]
    assert limiter.peek("other", "key").remaining == 1
    assert snapshot(limiter).requests["address"] == {
        "allowed": 3,
        "limited": 1,
        "shadow_limited": 0,
    }
    passed = in_parallel(40, lambda: adapter.send(peer=B, headers={"X-Key": A}).status).count(200)
    assert 1 <= passed <= 2
    assert limiter.peek(B, "address").remaining == 3 - passed


def test_no_count_is_lost_while_a_slot_moves(nodes):
    policies = [Policy(name, 20, "1h") for name in ("moved", "left", "new")]
    limiter, old = Limiter(policies, store=cluster_url(nodes), **STRICT), ["moved", "left"]
    limiter.hit("k", old)
    [source] = [node for node in nodes if node.client.dbsize()]
    target, (left, moved) = nodes[nodes.index(source) - 1], sorted(source.client.keys())
    slot = source.do("CLUSTER", "KEYSLOT", moved)
    target.do("SCRIPT", "FLUSH")
    steps = [
        (target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source.id),
        (source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target.id),
        (source, "MIGRATE", "127.0.0.1", target.port, moved, 0, 5000),
        (
            source,
            "MIGRATE",
            "127.0.0.1",
            target.port,
            "",
            0,
            5000,
            "KEYS",
            left,
            left.replace(b"left", b"new"),
        ),
        *[(node, "CLUSTER", "SETSLOT", slot, "NODE", target.id) for node in (target, source)],
    ]
    for done, (node, *command) in enumerate(steps, 1):
        node.do(*command)
        limiter.hit("k", old if done < 2 else [*old, "new"])
        assert [limiter.peek("k", name).remaining for name in old] == [19 - done] * 2
    assert (limiter.peek("k", "new").remaining, source.client.dbsize()) == (15, 0)


def test_a_frozen_shard_leaves_the_others_counting():
    with cluster() as nodes:
        limiter = Limiter("2/hour", store=cluster_url(nodes), store_timeout=0.5)
        for key in range(60):
            limiter.hit(key)
        on_it = nodes[0].client.dbsize()
        nodes[0].send_signal(signal.SIGSTOP)
        assert [limiter.hit(key).remaining for key in range(60)] == [0] * 60
        assert snapshot(limiter).store_errors == on_it
        nodes[0].send_signal(signal.SIGCONT)
        wait_until(lambda: snapshot(limiter).store_up)
        for key in range(60):
            limiter.peek(key)
        assert snapshot(limiter).store_errors == on_it


def test_one_endpoint_that_enforces_slots_works_under_a_plain_url():
    with cluster(shards=1) as [node]:
        limiter = Limiter("2/hour", store=node.url, **STRICT)

        async def one_turn():
            return await asyncio.gather(*(limiter.ahit(key) for key in "abab" * 2))

        assert list(map(bool, asyncio.run(one_turn()))) == [True] * 4 + [False] * 4
        policies = [Policy("address", 3, 60), Policy("key", 2, 60, key="header:X-Key")]
        adapter = WsgiAdapter(limiter=Limiter(policies, store=node.url, **STRICT))
        assert adapter.statuses(*"///", headers={"X-Key": "a"}) == [200, 200, 429]
        assert adapter.statuses(*"//", headers={"X-Key": "b"}) == [200, 429]


def test_a_plain_url_follows_redirections(nodes):
    limiter = Limiter("1/hour", store=nodes[0].url, **STRICT)
    assert [bool(limiter.hit(key % 30)) for key in range(60)] == [True] * 30 + [False] * 30
