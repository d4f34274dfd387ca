"""The gate's own transport, on real sockets."""

import asyncio
import socket
import time

import pytest

from limitgate._gate.proxy.batch import Batch
from limitgate._gate.proxy.forward_auth import ForwardAuthConnection
from limitgate._gate.proxy.sockets import HAS_EPOLL, poller_of
from tests.support.fake_gate import LOOP, FakeGate, responses_in

pytestmark = pytest.mark.skipif(not HAS_EPOLL, reason="the event loop's transport is used here")
BATCH = Batch(LOOP)
MUCH = bytes(range(256)) * 8000


class Recorder:
    def __init__(self):
        self.events, self.received, self.stays_open = [], b"", False

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data

    def eof_received(self):
        self.events.append("eof")
        return self.stays_open

    def pause_writing(self):
        self.events.append("pause")

    def resume_writing(self):
        self.events.append("resume")

    def connection_lost(self, error):
        self.events.append("failed" if error else "closed")


@pytest.fixture
def pair():
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    poller_of(BATCH).adopt(ours.detach(), "", protocol := Recorder())
    with theirs:
        yield protocol, protocol.transport, theirs
        protocol.transport.abort()
        turn()


def turn():
    for _ in range(3):
        LOOP.run_until_complete(asyncio.sleep(0))


def read_to_end(theirs):
    received, deadline = b"", time.monotonic() + 30
    while time.monotonic() < deadline:
        turn()
        try:
            if not (data := theirs.recv(1 << 20)):
                return received
            received += data
        except BlockingIOError:
            pass
    raise AssertionError("the connection never ended")


@pytest.mark.parametrize(("ending", "last"), [("close", ["closed"]), ("write_eof", [])])
def test_all_that_is_written_arrives_in_order_before_the_end(pair, ending, last):
    protocol, transport, theirs = pair
    transport.write(MUCH)
    transport.write(b"last")
    getattr(transport, ending)()
    assert (protocol.events, transport.get_write_buffer_size() > 0) == (["pause"], True)
    assert read_to_end(theirs) == MUCH + b"last"
    assert [each for each in protocol.events if each != "resume"] == ["pause", *last]
    assert "resume" in protocol.events or ending == "close"


def test_paused_input_and_its_end_wait(pair):
    protocol, transport, theirs = pair
    transport.pause_reading()
    theirs.send(b"abc")
    theirs.close()
    turn()
    assert (protocol.received, protocol.events) == (b"", [])
    transport.resume_reading()
    turn()
    assert (protocol.received, protocol.events) == (b"abc", ["eof", "closed"])


def test_a_half_closed_connection_can_still_be_written_to(pair):
    protocol, transport, theirs = pair
    protocol.stays_open = True
    theirs.shutdown(socket.SHUT_WR)
    turn()
    transport.write(b"abc")
    assert (theirs.recv(9), protocol.events) == (b"abc", ["eof"])


@pytest.mark.parametrize("unsent", [b"", MUCH], ids=["nothing unsent", "much unsent"])
def test_a_peer_that_has_gone_ends_it_once_and_outside_the_call(pair, unsent):
    protocol, transport, theirs = pair
    transport.pause_reading()
    transport.write(unsent)
    theirs.close()
    protocol.events.clear()
    transport.write(b"abc")
    assert protocol.events == []
    turn()
    transport.close()
    turn()
    assert (protocol.events, transport.is_closing()) == (["failed"], True)


def test_a_protocol_that_raises_loses_its_connection(pair, caplog):
    protocol, _, theirs = pair
    protocol.received = None
    theirs.send(b"abc")
    assert (read_to_end(theirs), protocol.events) == (b"", ["failed"])
    assert "TypeError" in caplog.text


@pytest.mark.parametrize("unread", [b"", bytes(1000)], ids=["all read", "some unread"])
def test_the_last_answer_arrives_though_it_waits_to_share_a_packet_with_the_close(unread):
    service = FakeGate(forward_auth=True).service
    asked = "X-Forwarded-Method: GET\r\nX-Forwarded-Uri: /\r\nX-Forwarded-For: 192.0.2.1"
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), 30) as theirs,
    ):
        ours, peer = listener.accept()
        with ours.dup() as watched:
            connection = ForwardAuthConnection(service)
            poller_of(service.batch).adopt(ours.detach(), peer, connection)
            connection.transport.pause_reading()
            if unread:
                theirs.sendall(unread)
                watched.recv(1, socket.MSG_PEEK)
        connection.data_received(f"GET / HTTP/1.0\r\n{asked}\r\n\r\n".encode())
        turn()
        assert [each.status for each in responses_in(theirs.recv(4096))] == [200]
        assert not service.connections.members
