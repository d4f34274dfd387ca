"""What release 0.2.0 stored opens whole, under the names that it had."""

import json

import pytest

from tests.released.running import FROZEN, redis_in, run

COUNTING = ["fixed-window", "sliding-window", "token-bucket", "leaky-bucket", "concurrency"]
#: The keys 1 to 3 used their own number, and the key 4 nothing.
POLICIES = {name: [9, 8, 7, 10] for name in COUNTING} | {"banned": [True, True]}


def assert_whole(left, requests, made=3):
    """The release has `made` some of each request, and reading makes one more."""
    assert left["policies"].pop("calendar", [9, 8, 7, 10]) == [9, 8, 7, 10]
    assert left["policies"] == POLICIES
    assert left["requests"] == dict.fromkeys(left["requests"], 9 - made)
    assert len(left["requests"]) == requests


@pytest.mark.parametrize(("store", "requests"), [("default", 8), ("shm", 25), ("disk", 0)])
def test_a_table(store, requests, tmp_path):
    assert_whole(run(store, "read", tmp_path), requests)


def test_a_policy_files_table_and_published_text(tmp_path):
    assert_whole(left := run("policy-file", "read", tmp_path), 0)
    assert left["next version"] == 3, "the release published this same text twice"


def test_redis_keys(runtime_dir):
    frozen = json.loads((FROZEN / "redis.json").read_text())
    with redis_in(runtime_dir) as server:
        server.client.mset({key: bytes.fromhex(value) for key, value in frozen.items() if value})
        assert_whole(run("redis", "read", runtime_dir), 25, made=0)
        assert sorted(server.client.keys()) == sorted(map(str.encode, frozen))


def test_an_outages_counts_hold_while_it_lasts(tmp_path):
    assert_whole(run("outage", "read", tmp_path), 0)


def test_an_outages_pending_charges_and_bans_reach_redis(runtime_dir):
    with redis_in(runtime_dir):
        assert_whole(run("outage", "pay", runtime_dir), 0)
