"""Forward auth: another proxy asks the gate about each request, and serves it itself."""

from limitgate._core.logs import Notice
from limitgate._gate.http1.heads import RequestHead, RequestLine
from limitgate._gate.http1.scanning import BadMessage
from limitgate._gate.options import is_loopback
from limitgate._gate.proxy.client import ClientConnection
from limitgate._gate.proxy.exchange import Exchange, GateRequest
from limitgate._http.responses import Reply

# A custom refusal body may have line ends, which no header can hold.
_CONTROLS_AS_SPACES = bytes.maketrans(bytes([*range(32), 127]), b" " * 33)
_log_misconfigured = Notice("A check was refused: %s.", every_s=60)


class _OriginalRequest(GateRequest):
    """The request as the proxy received it: the last forwarded address was its peer."""

    def lines(self, name: str) -> list[str]:
        if name == "host":
            return GateRequest.lines(self, "x-forwarded-host")[-1:]
        lines = GateRequest.lines(self, name)
        if name == "x-forwarded-for":
            lines = ",".join(lines).split(",")
            lines.pop()
        return lines


class ForwardAuthConnection(ClientConnection):
    def serve(self, exchange: Exchange) -> None:
        try:
            exchange.request = self._original_request(exchange.head)
        except BadMessage as error:
            self.fail(400, str(error))
            return
        self.service.guard.plan().clients.note_unlisted_proxy(exchange.request)
        ClientConnection.serve(self, exchange)

    def _original_request(self, head: RequestHead) -> GateRequest:
        if (
            self.peer
            and not is_loopback(self.peer)
            and not self.service.guard.plan().clients.trusts(self.peer)
        ):
            raise _misconfigured(f"{self.peer} may not ask; add it to trusted_proxies")
        method = _required_header(head, "x-forwarded-method")
        target = _required_header(head, "x-forwarded-uri")
        chain = _required_header(head, "x-forwarded-for")
        line, request = RequestLine(), _OriginalRequest.__new__(_OriginalRequest)
        line.read(f"{method} {target} HTTP/1.1\r\n".encode("latin-1"), 0)
        request.read(line, head, chain[chain.rfind(",") + 1 :].strip(" \t"))
        return request

    def admit(self, exchange: Exchange) -> None:
        self.reply(exchange, Reply(200, [], b""))

    def refusal(self, exchange: Exchange) -> Reply:
        # Any 2xx admits, so a preflight cannot get its 204; and the proxy drops a HEAD's body.
        request = exchange.request
        method, request.method = request.method, "GET"
        reply = exchange.refusal()
        request.method = method
        return reply

    def serialize(self, exchange: Exchange, reply: Reply) -> bytes:
        """nginx heeds only 401 and 403, and drops the body. So both travel in headers for it."""
        status, body = reply.status, reply.body
        lines = [line for line in reply.headers if line[0] != "Content-Length"]
        if status != 200 and self.service.options.refuse_status != 429:
            text = body.translate(_CONTROLS_AS_SPACES).decode("latin-1")
            lines += [("X-Limitgate-Status", str(status)), ("X-Limitgate-Body", text)]
            status, body = self.service.options.refuse_status, b""
        lines.append(("Content-Length", f"{len(body)}"))
        body = b"" if exchange.line.method == "HEAD" else body
        return ClientConnection.serialize(self, exchange, Reply(status, lines, body))


def _required_header(head: RequestHead, name: str) -> str:
    values = head.values(name)
    if not values:
        raise _misconfigured(f"the proxy must send {name}")
    return values[-1]


def _misconfigured(problem: str) -> BadMessage:
    _log_misconfigured(problem)
    return BadMessage(problem)
