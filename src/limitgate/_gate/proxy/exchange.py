"""One request and its response, as the limiter sees them. No connection asks it directly."""

import asyncio
from typing import Any

from limitgate._config.http import CLIENT_LEFT
from limitgate._core.charges import Verdict
from limitgate._core.errors import BodyNeeded, HandledError
from limitgate._core.native import monotonic
from limitgate._core.view import NOBODY, RequestView
from limitgate._engine.steps import Steps
from limitgate._gate.http1.heads import RequestHead, RequestLine
from limitgate._gate.proxy.connection import Connection
from limitgate._http.context import NO_RESPONSE, Context
from limitgate._http.guard import Cause, Guard
from limitgate._http.headers import TEXT, Lines
from limitgate._http.meter import Meter
from limitgate._http.responses import Reply
from limitgate._http.uploads import Upload


def _as_utf8(sent: str) -> str:
    return sent if sent.isascii() else sent.encode("latin-1").decode("utf-8", "replace")


class GateRequest(RequestView):
    def read(self, line: RequestLine, head: RequestHead, peer: str) -> None:
        self._line = line
        self._head = head
        self.fill(None, line.method, line.path, peer)

    def query(self) -> str:
        return _as_utf8(self._line.query[1:])

    def sent_path(self) -> str:
        return _as_utf8(self._line.sent_path)

    def has_encoded_slash(self) -> bool:
        return "%" in self._line.sent_path and RequestView.has_encoded_slash(self)

    def lines(self, name: str) -> list[str]:
        return self._head.values(name)


class Exchange:
    """Where the store answers later, a `waiter` is woken then, and until then `is_waiting`."""

    def open(self, guard: Guard, line: RequestLine, head: RequestHead, peer: str) -> None:
        self.line = line
        self.head = head
        #: The request that the policies see. Under forward auth, that is not the one received.
        self.request: GateRequest = GateRequest.__new__(GateRequest)
        self.request.read(line, head, peer)
        self.began_us = int(monotonic() * 1e6)
        #: The response's status, once that is known.
        self.status = NO_RESPONSE
        #: Whether the response is a tunnel or an event stream, which may be silent for any time.
        self.is_long_lived = False
        #: The backend that the request was last sent to.
        self.endpoint: Any = None
        #: The body that has been read for a policy, until the backend has it.
        self.upload: Upload | None = None
        self.meter: Meter | None = None
        self._guard = guard
        self._context = Context(TEXT)
        #: The rest of the decision, and what it now waits for.
        self._steps: Steps | None = None
        self._deciding: asyncio.Future[Any] | None = None
        self._cause: Cause | None = None
        self._settling: asyncio.Future[Any] | None = None

    def is_waiting(self) -> bool:
        awaited = self._deciding or self._settling
        return awaited is not None and not awaited.done()

    def decide(self, waiter: Connection) -> None:
        """Begin the decision, or go on with it. It is made once nothing `is_waiting`."""
        try:
            if self._deciding is None:
                self._steps = self._guard.steps(self.request, self._context, None, None)
            else:
                self._deciding.result()
            if self._steps is not None:
                for wait in self._steps:
                    if (later := wait.start()) is not None:
                        self._deciding = asyncio.ensure_future(later)
                        self._deciding.add_done_callback(waiter.on_done)
                        return
            self._cause = self._context.refusal
        except BodyNeeded:
            self.upload = Upload(self.request, self._context)
        except HandledError as fault:
            self._cause = fault.with_traceback(None)  # Its frames would keep this request alive.
        self._stop_deciding()

    def is_deciding(self) -> bool:
        return self._deciding is not None

    def is_admitted(self) -> bool:
        """If not, its answer is `refusal`."""
        return self._cause is None

    def _stop_deciding(self) -> None:
        if self._steps is not None:
            self._steps.close()
        if self._deciding is not None:
            self._deciding.cancel()
        self._steps = self._deciding = None

    def refusal(self) -> Reply:
        assert self._cause is not None
        if isinstance(self._cause, Verdict):  # Its connection has noted an unlisted proxy.
            return self._guard.responder.refusal(self.request, self._cause, TEXT)
        return self._guard.reply(self.request, self._cause, TEXT, True)

    def error(self, status: int, detail: str) -> Reply:
        return self._guard.responder.error(self.request, status, detail, TEXT)

    def reads_response_lines(self) -> bool:
        """Whether `complete` needs a response's lines, though none is a rate header."""
        if self._context.latest is None:
            return False
        if self._context.latest.match.heeds_response:
            for limit in self._context.latest.match.limits:
                if limit.policy.cost_header:
                    return True
        return self._guard.responder.rate_headers.has_openai or self.request.is_preflight()

    def complete(self, status: int, lines: Lines, has_ended: bool) -> Lines:
        """Correct the charges by the response that is sent, and add the rate headers."""
        self.status = status
        if self.meter is not None and has_ended:
            self.meter.end(status)
        return self._context.complete(status, lines, has_ended)

    def refund(self) -> None:
        """Take back every charge, as the request never reached a backend."""
        if self._context.latest is not None:
            self._context.latest.refund()

    def drop_upload(self) -> None:
        if self.upload is not None:
            self.upload.release()
            self.upload = None

    def release(self) -> None:
        self._context.end(NO_RESPONSE)

    def start_settling(self, waiter: Connection) -> None:
        for later in self._context.start_settling():  # One reservation gives at most one.
            self._settling = later
            later.add_done_callback(waiter.on_done)

    def end(self) -> None:
        """Free the slots, also those of a decision that is still on its way."""
        self._stop_deciding()
        self.drop_upload()
        if self.meter is not None:
            self.meter.end()
        self.release()
        self._context.start_settling()

    def holds_slots(self) -> bool:
        return self._context.holds_slots or bool(self._context.claims)

    def note_body_sent(self) -> None:
        """The time that a client takes to upload is not the backend's latency."""
        for claim in self._context.claims:
            claim.sent_at = monotonic()

    def ends_with_its_client(self) -> bool:
        """Whether it holds a slot or waits for its turn, which only a client that is there may."""
        if self._context.claims:
            return True
        if self._context.latest is None:
            return False
        match = self._context.latest.match
        return match.holds_slots or (match.waits and self._deciding is not None)

    def client_ip(self) -> str:
        client = self.request.client
        if client is NOBODY:  # The request was answered before any policy saw it.
            client = self._guard.plan().clients.identify(self.request)
        return client.ip()

    def age_us(self) -> int:
        return int(monotonic() * 1e6) - self.began_us

    def final_status(self) -> int:
        return self.status or CLIENT_LEFT
