"""Hosts that run earlier releases count on the same keys, with the scripts that they had."""

import hashlib
import struct

import pytest

from limitgate import Policy
from tests.support.servers import ROOT, wait_until

ALGORITHMS = ["fixed-window", "sliding-window", "token-bucket", "concurrency"]
DECIDE, RESET = 0, 3
DECADE_US = 3650 * 86_400 * 10**6


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release(request):
    return request.param


@pytest.fixture
def old_host(release):
    script = (ROOT / "tests" / "released" / release / "decide.lua").read_bytes()

    def call(server, algorithm, operation=DECIDE, cost=1, ban_us=0):
        """Whether a call on the key "k" is admitted, and what is left of 10."""
        key = f"limitgate:1::p:{algorithm}:{{{hashlib.blake2s(b'k').hexdigest()[:32]}}}"
        index, numbers = ALGORITHMS.index(algorithm), (10, 10, DECADE_US, ban_us)
        if release == "0.1.0":
            data = struct.pack("<qBB4dBB4d", 0, index, 0, *numbers, operation, 1, cost, 0, 0, 0)
        else:
            data = struct.pack("<2d8B", 0, 0, *[1] * 8)
            data += struct.pack("<4B6d", operation, 1, index + 1, 0, *numbers, 0, cost)
        reply, at = server.do("EVAL", script, 1, key, data), 8 * (release != "0.1.0")
        wait, remaining = struct.unpack_from("<2q", reply, at)
        return not wait, remaining

    return call


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_old_and_new_hosts_keep_one_limit_also_across_resets(server, old_host, algorithm):
    limiter = server.observer(Policy("p", 10, "3650d", algorithm=algorithm))
    for reset in (lambda: limiter.reset("k"), lambda: old_host(server, algorithm, RESET, 0)) * 2:
        for left in (9, 7, 5, 3, 1):
            assert old_host(server, algorithm) == (True, left)
            assert limiter.hit("k").remaining == left - 1
        assert old_host(server, algorithm) == (False, 0)
        assert not limiter.hit("k")
        reset()
    assert server.client.pttl(*server.client.keys()) != -1


def test_each_honours_the_ban_of_the_other(server, old_host):
    limiter = server.observer(Policy("p", 10, "3650d", ban="1h"))
    assert old_host(server, "fixed-window", cost=11, ban_us=3600 * 10**6) == (False, 0)
    assert not limiter.hit("k")
    limiter.reset("k")
    assert not limiter.hit("k", cost=11)
    assert old_host(server, "fixed-window", ban_us=3600 * 10**6) == (False, 0)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_old_host_leaves_an_imposed_ban_in_place(server, release, old_host, algorithm):
    limiter = server.observer(Policy("p", 10, "3650d", algorithm=algorithm))
    limiter.ban("k", "1h")
    assert old_host(server, algorithm) == ((True, 9) if release == "0.1.0" else (False, 0))
    assert 3500 < limiter.hit("k").retry_after <= 3600


@pytest.mark.parametrize("algorithm", ALGORITHMS[:3])
def test_a_new_host_with_another_window_leaves_the_old_hosts_count(server, old_host, algorithm):
    typo = server.observer(Policy("p", 10, "1ms", algorithm=algorithm))
    assert old_host(server, algorithm, cost=7) == (True, 3)
    for left in (2, 1, 0):
        wait_until(lambda: typo.hit("k"))
        assert old_host(server, algorithm) == (True, left)
    assert server.client.ttl(*server.client.keys()) > 86_400


def test_a_ban_reaches_old_hosts_that_have_another_algorithm(server, old_host):
    limiter = server.observer(Policy("p", 10, "3650d", algorithm="token-bucket", ban="1h"))
    assert not limiter.hit("k", cost=11)
    assert old_host(server, "fixed-window", ban_us=3600 * 10**6) == (False, 0)
    limiter.reset("k")
    assert old_host(server, "fixed-window", ban_us=3600 * 10**6) == (True, 9)
