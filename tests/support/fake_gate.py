"""A gate's worker on fake transports, with h11 playing the client and the backend."""

import asyncio
import socket
import time
from unittest import mock

import h11

from limitgate import Limiter
from limitgate._gate.options import Address, Backend, Options
from limitgate._gate.proxy import endpoints, pool
from limitgate._gate.proxy.forward_auth import ForwardAuthConnection
from limitgate._gate.proxy.handshake import Handshake
from limitgate._gate.proxy.relay import ProxyConnection
from limitgate._gate.proxy.service import Service
from limitgate._gate.scoreboard import Scoreboard
from tests.support.adapters import A, Response

LOOP = asyncio.new_event_loop()


class FakeTransport(asyncio.Transport):
    """One end of a connection, as the test sees it."""

    def __init__(self, gate, protocol, peer=None):
        super().__init__({"peername": (peer, 50000) if peer else ""})
        self.gate, self.peer = gate, peer
        self.protocol, self.written, self.unsent = protocol, bytearray(), 0
        self.reading, self.closed, self.ended = True, False, False
        protocol.connection_made(self)

    def write(self, data):
        assert not self.closed
        assert not (self.ended and data)
        self.written += data

    def take(self):
        """What the gate has written since the last call."""
        data, self.written = bytes(self.written), bytearray()
        return data

    def send(self, *pieces):
        for piece in pieces:
            if not self.closed:
                self.act(self.protocol.data_received, piece)

    def hang_up(self, error=None):
        self.act(self._lose, error)

    def half_close(self):
        self.act(self.protocol.eof_received)

    def act(self, call, *arguments):
        LOOP.call_soon(call, *arguments)
        self.gate.run()

    def _lose(self, error):
        if not self.closed:
            self.closed = self.ended = True
            LOOP.call_soon(self.protocol.connection_lost, error)

    def close(self):
        self._lose(None)

    abort = close

    def set_protocol(self, protocol):
        self.protocol = protocol

    def write_eof(self):
        self.ended = True

    def can_write_eof(self):
        return True

    def is_closing(self):
        return self.closed

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True

    def get_write_buffer_size(self):
        return self.unsent


class FakeGate:
    def __init__(self, limiter=None, forward_auth=False, upstreams=("192.0.2.80",), **options):
        self.limiter = limiter or Limiter("1000000/minute")
        backends = () if forward_auth else [Backend.read(f"http://{each}") for each in upstreams]
        self.board = Scoreboard(1, len(backends))
        self.service = Service(self.limiter, Options(backends, **options), *self.board.rows, LOOP)
        self._protocol = ForwardAuthConnection if forward_auth else ProxyConnection
        #: Every connection that the gate has opened.
        self.backends = []
        #: The resolver's answers, and what connecting to an address raises or waits for.
        self.names, self.unreachable = {}, {}
        self.awaits_store = True
        LOOP.set_exception_handler(lambda loop, context: self.errors.append(context))
        self.errors = []

    async def _open(self, upstream):
        host = upstream.endpoint.address.host
        if isinstance(obstacle := self.unreachable.get(host), Exception):
            raise obstacle
        if obstacle is not None:
            await obstacle.wait()
        self.backends.append(FakeTransport(self, upstream, host))

    async def _look_up(self, host, port):
        if host not in self.names:
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return [Address(each, port) for each in self.names[host]]

    def connect(self, peer=A):
        if self.service.options.proxy_protocol:
            return FakeTransport(self, Handshake(self.service, self._protocol), peer)
        return FakeTransport(self, self._protocol(self.service), peer)

    def wait(self, seconds):
        LOOP.call_soon(self.service.tick, self.service.now + seconds)
        self.run()

    def run(self):
        """Run the loop until nothing moves, and no connection waits for the store."""
        with (
            mock.patch.object(pool, "open_connection", self._open),
            mock.patch.object(endpoints, "look_up", self._look_up),
            mock.patch.object(pool, "fails_alone", mock.AsyncMock(return_value=False)),
        ):
            LOOP.run_until_complete(self._until_quiet())
        assert not self.errors

    async def _until_quiet(self):
        deadline, quiet_turns = time.monotonic() + 30, 0
        while quiet_turns < 6:
            exchanges = [
                getattr(each, "exchange", None) for each in self.service.connections.members
            ]
            waiting = self.awaits_store and any(each and each.is_waiting() for each in exchanges)
            quiet_turns = 0 if waiting or self.service.batch.due else quiet_turns + 1
            assert time.monotonic() < deadline, "the store never answered"
            await asyncio.sleep(0)


def requests_in(data):
    """The whole requests in some bytes, by h11: (method, target, headers, body) for each."""
    parser, found = h11.Connection(h11.SERVER, 1 << 20), []
    if data:
        parser.receive_data(data)
    while (event := parser.next_event()) is not h11.NEED_DATA:
        if isinstance(event, h11.Request):
            request, body = event, b""
        elif isinstance(event, h11.Data):
            body += event.data
        else:
            lines = [(name.decode(), value.decode("latin-1")) for name, value in request.headers]
            found.append((request.method.decode(), request.target.decode(), lines, body))
            return found + requests_in(parser.trailing_data[0])
    return found


def responses_in(data, methods=(), ended=False):
    """The whole final responses in some bytes, by h11."""
    found, methods = [], iter(methods)
    while data:
        parser, body = h11.Connection(h11.CLIENT, 1 << 20), b""
        parser.send(h11.Request(method=next(methods, "GET"), target="/", headers=[("Host", "x")]))
        parser.send(h11.EndOfMessage())
        parser.receive_data(data)
        if ended:
            parser.receive_data(b"")
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                return found
            if isinstance(event, h11.Data):
                body += event.data
            else:
                head = event
        lines = [(name.decode(), value.decode("latin-1")) for name, value in head.headers]
        found.append(Response(head.status_code, lines, body))
        data = parser.trailing_data[0]
    return found
