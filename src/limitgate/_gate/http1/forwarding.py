"""Writing the head of the request that goes to the backend."""

from limitgate._gate.http1.fields import UPGRADE_LINES, framing_line
from limitgate._gate.http1.heads import RequestHead, RequestLine
from limitgate._gate.http1.scanning import number_in


def forwarded_head(
    line: RequestLine, head: RequestHead, peer: str, trusted: bool, scheme: str, host: str
) -> bytes:
    """The head that the backend gets. Only a trusted peer's forwarding headers are kept.

    No Via is added: nginx takes it as a reason not to compress.
    """
    first_host = head.host or host
    chain, extras = peer, ""
    if trusted:
        chain = ", ".join(filter(None, [*head.values("x-forwarded-for"), peer]))
        scheme = head.field("x-forwarded-proto") or scheme
        first_host = head.field("x-forwarded-host") or first_host
        extras = _other_forwarding_lines(head)
    if head.wants_websocket:
        extras += UPGRADE_LINES
    if head.expects_continue:
        extras += f"\r\nExpect: {head.field('expect')}"
    hops = hops_left(line, head)
    if hops is not None:
        extras += f"\r\nMax-Forwards: {hops}"
    chain_start = "\r\nX-Forwarded-For: " if chain else ""
    return (
        f"{line.method} {line.sent_path}{line.query} HTTP/1.1\r\nHost: {host}"
        f"{framing_line(head.length)}{chain_start}{chain}\r\nX-Forwarded-Proto: {scheme}"
        f"\r\nX-Forwarded-Host: {first_host}{extras}{head.passed()}\r\n\r\n"
    ).encode("latin-1")


def _other_forwarding_lines(head: RequestHead) -> str:
    """Such as Forwarded and X-Real-IP. No other extracted name starts with x or f."""
    block = ""
    for name, value in head.extracted:
        is_written = name in ("x-forwarded-for", "x-forwarded-proto", "x-forwarded-host")
        if not is_written and name[0] in "xf" and "_" not in name:
            block += f"\r\n{name.title()}: {value}"
    return block


def hops_left(line: RequestLine, head: RequestHead) -> int | None:
    """The Max-Forwards to pass on, if the request has one; -1 if it may go no further."""
    hops = number_in(head.field("max-forwards") or "")
    return None if hops < 0 else hops - (line.method in ("OPTIONS", "TRACE"))
