"""A client's connection: its requests in order, and the answer to each.

Every request passes through the same states, whether the store answers at once or later. A
subclass handles the admitted ones.
"""

import logging
import traceback
from http import HTTPStatus

from limitgate._core.logs import Notice
from limitgate._gate.http1.bodies import Body, body_of
from limitgate._gate.http1.fields import CHUNKED, as_block
from limitgate._gate.http1.heads import NO_HEAD, NO_LINE, RequestHead, RequestLine
from limitgate._gate.http1.scanning import BadMessage, has_head
from limitgate._gate.proxy.connection import (
    CLOSING,
    DECIDING,
    FINISHING,
    FORWARDED,
    IDLE,
    READING_BODY,
    READING_HEAD,
    SETTLING,
    STREAMING,
)
from limitgate._gate.proxy.exchange import Exchange
from limitgate._gate.proxy.timeouts import TimedConnection
from limitgate._http.responses import Reply

# A refused request's body is read and dropped up to this size; a larger one ends the connection.
_MAX_DROPPED_BYTES = 65_536
# A body must grow by this much within each timeout.
_MIN_PROGRESS_BYTES = 512
# After this many steps a connection waits for the next batch, so a pipeline starves no other.
_MAX_STEPS_PER_TURN = 16
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}" for each in HTTPStatus}
_log_failure = Notice("A request failed:\n%s", every_s=1, level=logging.ERROR)


class ClientConnection(TimedConnection):
    def prepare(self) -> None:
        self._progress_bytes = 0
        #: How much of an unfinished head is known not to hold its end.
        self._searched_bytes = 0
        self._withheld = b""

    def serve(self, exchange: Exchange) -> None:
        """A request's head has come."""
        self.state = DECIDING
        exchange.decide(self)

    def refusal(self, exchange: Exchange) -> Reply:
        return exchange.refusal()

    def admit(self, exchange: Exchange) -> None:
        raise NotImplementedError

    def relay(self, exchange: Exchange) -> bool:
        """Take one step while FORWARDED or STREAMING. Tells whether there was one to take."""
        raise NotImplementedError

    def serialize(self, exchange: Exchange, reply: Reply) -> bytes:
        """One of the gate's own replies, in the form that this kind of client needs."""
        status_line = _STATUS_LINES.get(reply.status) or f"HTTP/1.1 {reply.status} "
        block, ending = as_block(reply.headers), self.connection_lines(exchange)
        head = f"{status_line}{block}{self.service.date_line}{ending}\r\n\r\n"
        return head.encode("latin-1") + reply.body

    def advance(self) -> None:
        moved, steps = True, 0
        while moved and self.state != CLOSING:
            if steps == _MAX_STEPS_PER_TURN:
                self.wake()
                self.throttle()
                return
            steps += 1
            try:
                moved = self._step()
            except BadMessage as error:
                self.keep_alive = False
                self.fail(error.status, str(error))
            except Exception:
                _log_failure(traceback.format_exc().rstrip())
                self.keep_alive = False
                self.fail(500)
        if self.has_left():
            self.close()
        if self.state == CLOSING:
            self.at = len(self.received)
        self.throttle()

    def _step(self) -> bool:
        """Take one step. Tells whether there was one to take."""
        exchange = self.exchange
        if exchange is None:
            return self.has_input() and self._read_between_exchanges()
        if exchange.is_waiting():
            return False
        if self.state == FORWARDED or self.state == STREAMING:
            return self.relay(exchange)
        if exchange.upload is not None and exchange.request.body is None and not exchange.status:
            return self._read_upload(exchange)
        if self.state != DECIDING:
            self._write_withheld()
        elif exchange.is_deciding():
            exchange.decide(self)
        elif exchange.is_admitted():
            self.admit(exchange)
        else:
            self.reply(exchange, self.refusal(exchange))
        self.renew_deadline()
        return True

    def _read_upload(self, exchange: Exchange) -> bool:
        """Take one step toward the body that a policy needs, and decide once it has come."""
        upload, head = exchange.upload, exchange.head
        assert upload is not None
        if self.body is None or not upload.is_wanted():
            upload.finish()
            self.state = DECIDING
            exchange.decide(self)
        elif self.state != READING_BODY:
            self.state, self.body = READING_BODY, body_of(head.length, send_chunks=False)
            if head.expects_continue:
                head.expects_continue = False
                self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        elif self.has_input():
            upload.add(self.read_body(self.body))
        else:
            return False
        return True

    def _read_between_exchanges(self) -> bool:
        data, start = self.received, self.at
        if self.body is not None:
            self.read_body(self.body)
        elif self.write_paused or self.transport.is_closing():
            return False
        elif data.startswith(b"\r\n", start):  # Old clients send an empty line after a body.
            self.at, self._searched_bytes = start + 2, 0
        else:
            self.may_send_more = True
            if not has_head(data, start, self._searched_bytes):
                self._searched_bytes = len(data) - start
                if self.state != READING_HEAD:
                    self.state = READING_HEAD
                    self.deadline = self.service.now + self.service.head_timeout_s
                return False
            self._searched_bytes = 0
            self._begin_exchange(data, start)
        return True

    def _begin_exchange(self, data: bytes, start: int) -> None:
        line, head = RequestLine(), RequestHead()
        line_end = line.read(data, start)
        try:
            self.at = head.read(line, data, start, line_end)
        except BadMessage:  # The method still says whether the answer may have a body.
            self._open_exchange(line, NO_HEAD)
            raise
        exchange = self._open_exchange(line, head)
        self.keep_alive = self.may_send_more = head.keep_alive
        if head.length > 0 or head.length == CHUNKED:
            self.body = body_of(head.length, send_chunks=True)
        self.renew_deadline()
        self.serve(exchange)

    def _open_exchange(self, line: RequestLine, head: RequestHead) -> Exchange:
        self.exchange = Exchange()
        self.exchange.open(self.service.guard, line, head, self.peer)
        return self.exchange

    def read_body(self, body: Body) -> bytes:
        """Consume what has come of the request's body. Gives what to pass on."""
        content, end = body.take(self.received, self.at)
        self._progress_bytes += end - self.at
        self.at = end
        if body.done:
            self.body = None
            if self.exchange is not None:
                self.exchange.note_body_sent()
        if body.done or self._progress_bytes >= _MIN_PROGRESS_BYTES:
            self._progress_bytes = 0
            self.renew_deadline()
        return content

    def connection_lines(self, exchange: Exchange) -> str:
        """What a response's head must say about this connection."""
        if self.service.draining:
            self.keep_alive = False
        if not self.keep_alive:
            return "\r\nConnection: close"
        return "\r\nConnection: keep-alive" if exchange.line.is_http10 else ""

    def reply(self, exchange: Exchange, reply: Reply) -> None:
        """Answer without the backend."""
        head = exchange.head
        can_drop_body = not head.expects_continue and 0 < head.length <= _MAX_DROPPED_BYTES
        if self.body is not None and not can_drop_body:
            self.keep_alive = False
        reply.headers = exchange.complete(reply.status, reply.headers, True)
        self.withhold(exchange, self.serialize(exchange, reply), FINISHING)

    def fail(self, status: int, detail: str = "") -> None:
        """Answer with an error. A response under way is cut short, so that the client knows."""
        if self.exchange is None and self.body is not None:  # This request has had its answer.
            self.close()
            return
        exchange = self.exchange or self._open_exchange(NO_LINE, NO_HEAD)
        if not exchange.status:
            self.reply(exchange, exchange.error(status, detail))
            return
        if exchange.line.is_http10:
            self.abort()
        self.close()

    def withhold(self, exchange: Exchange, data: bytes, state: int) -> None:
        """Write once the charges are corrected, so that the client cannot ask again before."""
        self._withheld, self.state = data, state
        exchange.start_settling(self)

    def _write_withheld(self) -> None:
        self.write(self._withheld)
        self._withheld = b""
        if self.state == SETTLING:
            self.state = STREAMING
        elif self.keep_alive:
            self.end_exchange(IDLE)
        else:
            self.close()
