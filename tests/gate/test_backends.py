"""Balancing, failing over and resolving names, on fake transports and a fake resolver."""

import asyncio
import errno
import select
import socket
import struct
from collections import Counter

import pytest

from limitgate._gate import scoreboard
from limitgate._gate.proxy.pool import open_connection
from tests.support.adapters import A
from tests.support.fake_gate import LOOP, FakeGate, requests_in, responses_in
from tests.support.servers import wait_until

ONE, TWO, THREE = "192.0.2.1", "192.0.2.2", "192.0.2.3"
GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 3\r\n\r\nabc"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
REFUSED = ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")


@pytest.fixture
def before(make_gate):
    return lambda *upstreams, rate="1000/hour": make_gate(rate, options={"upstreams": upstreams})


def start(gate, request=POST):
    """Gives the client, and the connection that has its request."""
    (client := gate.connect()).send(request)
    reached = [each for each in gate.backends if each.written]
    assert [len(requests_in(each.take())) for each in reached] in ([], [1])
    return client, reached[0] if reached else None


def served_by(gate):
    """The address that answered a POST, or the gate's own status."""
    client, backend = start(gate)
    if backend:
        backend.send(OK)
    [response] = responses_in(client.take())
    return backend.peer if backend else response.status


def spread(gate, count):
    return Counter(served_by(gate) for _ in range(count))


def test_idle_backends_take_turns_on_kept_connections(before):
    gate = before(ONE, TWO, THREE)
    assert spread(gate, 9) == {ONE: 3, TWO: 3, THREE: 3}
    assert len(gate.backends) == 3


def test_the_backend_with_fewest_requests_in_flight_gets_the_next(before):
    gate = before(ONE, TWO)
    client, slow = start(gate)
    assert spread(gate, 4) == {ONE if slow.peer == TWO else TWO: 4}
    client.hang_up()
    assert spread(gate, 4) == {ONE: 2, TWO: 2}


def test_a_post_that_never_left_goes_elsewhere_and_the_backend_is_left_out_until_it_is_back(before):
    gate = before(ONE, TWO, THREE)
    gate.unreachable[TWO] = REFUSED
    assert set(spread(gate, 8)) == {ONE, THREE}
    gate.wait(2)
    assert gate.board.total(scoreboard.backend_position(1, scoreboard.ERRORS)) == 1
    gate.unreachable.clear()
    assert spread(gate, 4) == {ONE: 2, THREE: 2}
    gate.wait(2)
    assert spread(gate, 6) == {ONE: 2, TWO: 2, THREE: 2}
    assert gate.limiter.peek(A).remaining == 1000 - 18


@pytest.mark.parametrize(("obstacle", "status"), [(REFUSED, 502), (TimeoutError(), 504)])
def test_a_request_that_never_left_is_refunded(before, obstacle, status):
    gate = before(ONE, TWO, rate="3/hour")
    gate.unreachable = {ONE: obstacle, TWO: obstacle}
    assert spread(gate, 5) == {status: 5}
    del gate.unreachable[TWO]
    assert spread(gate, 4) == {TWO: 3, 429: 1}


def test_a_post_that_left_is_neither_sent_again_nor_refunded(before):
    gate = before(ONE, TWO)
    client, backend = start(gate)
    backend.hang_up(ConnectionResetError())
    assert [each.status for each in responses_in(client.take())] == [502]
    assert (len(gate.backends), gate.limiter.peek(A).remaining) == (1, 999)


@pytest.mark.parametrize("ending", ["closed first", "read and closed", "read and reset"])
def test_a_post_is_sent_again_only_if_tcp_shows_that_it_came_after_the_close(ending):
    def when_readable(end):
        wait_until(lambda: gate.run() or select.select([end], [], [], 0)[0])
        return end

    def answer(connection):
        received = b""
        while not received.endswith(b"abc"):
            received += when_readable(connection).recv(9999)
        connection.sendall(OK)

    def status():
        wait_until(lambda: gate.run() or client.written)
        return responses_in(client.take())[0].status

    with socket.create_server(("127.0.0.1", 0)) as listener:
        gate = FakeGate(upstreams=[f"127.0.0.1:{listener.getsockname()[1]}"])
        gate._open = open_connection
        (client := gate.connect()).send(POST)
        with when_readable(listener).accept()[0] as kept:
            answer(kept)
            assert status() == 200
            if ending == "closed first":  # After the loop has polled, and before the gate writes.
                LOOP.call_soon(LOOP.call_soon, kept.close)
            client.send(POST)
            if ending == "read and reset":
                kept.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if ending != "closed first":
                assert when_readable(kept).recv(9999).endswith(b"abc")
        if ending == "closed first":
            with when_readable(listener).accept()[0] as fresh:
                answer(fresh)
        assert status() == (200 if ending == "closed first" else 502)
        assert not select.select([listener], [], [], 0)[0]
        gate.wait(2)


def test_a_get_that_left_once_is_not_refunded_when_its_second_try_cannot_leave(before):
    gate = before(ONE)
    served_by(gate)
    client, backend = start(gate, GET)
    gate.unreachable[ONE] = REFUSED
    backend.hang_up()
    assert [each.status for each in responses_in(client.take())] == [502]
    assert gate.limiter.peek(A).remaining == 998


def test_a_backend_that_accepts_and_then_fails_is_left_out_for_a_while(before):
    gate = before(ONE, TWO)
    failed = 0
    for _ in range(12):
        _, backend = start(gate)
        failed += backend.peer == ONE
        backend.hang_up() if backend.peer == ONE else backend.send(OK)
    assert failed == 3
    gate.wait(6)
    assert spread(gate, 4) == {ONE: 2, TWO: 2}


def test_running_out_of_descriptors_is_no_fault_of_a_backend(before):
    gate = before(ONE, TWO)
    gate.unreachable = dict.fromkeys((ONE, TWO), OSError(errno.EMFILE, "Too many open files"))
    assert served_by(gate) == 502
    gate.unreachable.clear()
    assert spread(gate, 2) == {ONE: 1, TWO: 1}


def test_a_silent_backend_is_found_although_every_client_gives_up_first(before):
    gate = before(ONE, TWO)
    gate.unreachable[TWO] = asyncio.Event()
    client, reached = start(gate)
    assert reached is None
    gate.unreachable[TWO] = TimeoutError()
    client.hang_up()
    assert [each.address.host for each in gate.service.pool.endpoints.usable] == [ONE]


def test_a_name_is_followed_to_each_of_its_addresses_under_steady_traffic(before):
    gate = before("app.test")
    gate.names["app.test"] = [ONE, TWO, ONE]
    gate.wait(0)
    assert spread(gate, 4) == {ONE: 2, TWO: 2}
    under_way = [start(gate) for _ in range(2)]
    gate.names["app.test"] = [THREE]
    for _ in range(21):
        last = served_by(gate)
        gate.wait(0.5)
    assert last == THREE
    for client, backend in under_way:
        backend.send(OK)
        assert [each.status for each in responses_in(client.take())] == [200]
    assert {each.peer for each in gate.backends if not each.closed} == {THREE}


def test_a_name_keeps_its_addresses_while_the_resolver_fails(before, caplog):
    gate = before("app.test", rate="2/hour")
    gate.wait(0)
    assert spread(gate, 3) == {502: 3}
    assert "Cannot resolve app.test" in caplog.text
    gate.names["app.test"] = [ONE]
    gate.wait(1)
    gate.names.clear()
    gate.wait(60)
    assert spread(gate, 3) == {ONE: 2, 429: 1}


def test_a_name_whose_addresses_all_fail_is_resolved_again_at_once(before):
    gate = before("app.test")
    gate.names["app.test"] = [ONE]
    gate.wait(0)
    gate.names["app.test"], gate.unreachable[ONE] = [TWO], REFUSED
    assert served_by(gate) == 502
    gate.wait(1)
    assert served_by(gate) == TWO


@pytest.mark.parametrize(("name", "sent"), [("a" * 63, "a" * 63), ("bücher", "xn--bcher-kva")])
def test_a_request_without_a_host_gets_the_backends_name_in_ascii(before, name, sent):
    gate = before(f"{name}:8000")
    gate.names[name] = [ONE]
    gate.wait(1)
    gate.connect().send(b"GET / HTTP/1.0\r\n\r\n")
    assert f"\r\nHost: {sent}:8000\r\n".encode() in gate.backends[0].take()
