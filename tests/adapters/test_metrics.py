"""Every limit is in the metrics, whichever adapter applies it."""

import hashlib
import re
import uuid

import pytest

import limitgate
from limitgate import Limiter
from tests.support.adapters import A, B
from tests.support.gates import write_policies
from tests.support.metrics import requests_by_policy


@pytest.fixture
def name():
    """A name of this test alone, as the process also holds the limiters of other tests."""
    return uuid.uuid4().hex


def counts(text, name):
    """The allowed and the limited requests of the one policy whose name holds `name`."""
    [found] = [each for policy, each in requests_by_policy(text).items() if name in policy]
    return found["allowed"], found["limited"]


def test_a_policy_is_in_the_metrics_of_its_limiter_and_of_the_process(adapter, name):
    gate = adapter({"name": name})
    assert gate.statuses("/", "/", "/") == [200, 429, 429]
    assert counts(gate.limiter.metrics(), name) == counts(limitgate.metrics(), name) == (1, 2)


@pytest.mark.needs("route")
def test_a_rate_string_is_in_the_metrics_of_the_process(adapter_class, new_store, name):
    gate = adapter_class(
        adapter_class.limit("1/minute", **new_store(fake_clock=False)), paths=[f"/{name}"]
    )
    assert gate.statuses(*[f"/{name}"] * 3) == [200, 429, 429]
    assert counts(limitgate.metrics(), name) == (1, 2)


@pytest.mark.needs("route")
def test_a_rate_string_is_in_the_metrics_of_its_middleware(adapter_class, new_store, name):
    limiter, unrelated = (Limiter("9/minute", **new_store()) for _ in range(2))
    gate = adapter_class(adapter_class.limit("1/minute"), paths=[f"/{name}"], under=limiter)
    assert gate.statuses(*[f"/{name}"] * 3) == [200, 429, 429]
    assert counts(limiter.metrics(), name) == counts(limitgate.metrics(), name) == (1, 2)
    assert name not in unrelated.metrics()


@pytest.mark.parametrize(("shared", "expected"), [(False, (2, 2)), (True, (1, 3))])
def test_the_process_counts_each_request_to_equal_names_once(new_store, name, shared, expected):
    stores = [new_store()] * 2 if shared else [new_store(), new_store()]
    limiters = [Limiter("1/minute", name=name, **store) for store in stores]
    for limiter in limiters * 2:
        limiter.hit("k")
    text = limitgate.metrics()
    assert counts(text, name) == expected
    series = [line.rpartition(" ")[0] for line in text.splitlines()]
    assert len(series) == len(set(series))


def test_a_denied_request_is_counted_apart_from_the_policies(adapter, name):
    gate = adapter({"name": name}, deny={"ip": B})
    assert gate.statuses("/", "/", peer=B) + gate.statuses("/", peer=A) == [403, 403, 200]
    assert "\nlimitgate_denied_total 2\n" in (text := gate.limiter.metrics())
    assert counts(text, name) == (1, 0)


def policy_hash(limiter):
    [found] = re.findall(r'limitgate_policy_info\{hash="(\w+)"\} 1', limiter.metrics())
    return found


def test_the_hash_is_that_of_the_text_in_force(tmp_path):
    limiter = Limiter.from_file(file := write_policies(tmp_path / "p.json", {"limit": 1}))
    first = policy_hash(limiter)
    assert first == hashlib.sha256(file.read_bytes()).hexdigest()[:12]
    write_policies(file, {"limit": 2})
    assert policy_hash(limiter) == first
    limiter.reload()
    assert first != policy_hash(limiter) == hashlib.sha256(file.read_bytes()).hexdigest()[:12]


def test_policies_in_code_have_equal_hashes_if_they_are_equal():
    def made(limit, path):
        return Limiter([limitgate.Policy("p", limit, 60, path=path, key=lambda request: "k")])

    hashes = [
        policy_hash(made(*each)) for each in [(1, "/a/*"), (1, "/a/*"), (2, "/a/*"), (1, "/b")]
    ]
    assert (hashes[0], len(set(hashes))) == (hashes[1], 3)


def test_a_limit_that_is_a_function_has_one_hash_wherever_the_function_lies():
    limiters = [Limiter([limitgate.Policy("p", lambda request: 5, 60)]) for _ in range(2)]
    assert policy_hash(limiters[0]) == policy_hash(limiters[1])
