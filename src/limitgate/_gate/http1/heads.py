"""Reading the heads of requests and responses.

A head is read in place at `data[start]`, once `has_head` holds. Each `read` gives where it stopped.
"""

import re
import string
from typing import Final

from limitgate._core.view import percent_decoded
from limitgate._gate.http1.fields import HOP_BY_HOP, UNDECLARED, HeaderBlock, has_token
from limitgate._gate.http1.scanning import (
    TEXT,
    TOKEN,
    BadMessage,
    by_length,
    byte_table,
    has_word,
    name_among,
    number_in,
    prefilter_for,
    skip,
)

_IN_METHOD: Final = byte_table(TOKEN)
_IN_PATH: Final = byte_table(TEXT, but=" \t#?")
_IN_UNENCODED_PATH: Final = byte_table(
    string.ascii_letters + string.digits + string.punctuation, but="#?%"
)
_IN_QUERY: Final = byte_table(TEXT, but=" \t#")
_IN_REASON: Final = byte_table(TEXT)
_IN_HOST_NAME: Final = byte_table(string.ascii_letters + string.digits + "_.~-")
_IN_IPV6: Final = byte_table(string.hexdigits + ":.")
_IN_NUMBER: Final = byte_table(string.digits)
_MAX_METHOD_BYTES: Final = 64
_SPACED_NAME: Final = re.compile(rb"(\r\n[^\s:]++)[ \t]++:")
_ABSOLUTE: Final = re.compile(r"(?ai)https?://([^/?]++)(.*)")

# Some backends read "_" in a header's name as "-".
_FORWARDED: Final = tuple([f"x{one}forwarded{two}" for one in "-_" for two in "-_"])
_REAL_IP: Final = [f"x{one}real{two}ip" for one in "-_" for two in "-_"]
_X_FORWARDED: Final = [f"x-forwarded-{end}" for end in ("for", "host", "method", "proto", "uri")]
_EXTRACTED: Final = [
    *HOP_BY_HOP,
    *_REAL_IP,
    *_X_FORWARDED,
    "forwarded",
    "host",
    "expect",
    "max-forwards",
]
_REQUEST_NAMES: Final = by_length(_EXTRACTED)
_REQUEST_PREFILTER: Final = prefilter_for(_EXTRACTED, _FORWARDED)
_RESPONSE_NAMES: Final = by_length(HOP_BY_HOP)
_RESPONSE_PREFILTER: Final = prefilter_for([*HOP_BY_HOP, "date"], ["x-ratelimit", "ratelimit"])


def _is_version(data: bytes, at: int) -> bool:
    return (
        data.startswith(b"HTTP/", at)
        and skip(data, at + 5, _IN_NUMBER) == at + 6
        and data[at + 6] == ord(".")
        and skip(data, at + 7, _IN_NUMBER) == at + 8
    )


def _is_host(host: bytes) -> bool:
    if host.startswith(b"["):
        end = skip(host, 1, _IN_IPV6) + 1
        if end == 2 or not has_word(host, end - 1, "]"):
            return False
    else:
        end = skip(host, 0, _IN_HOST_NAME)
    if has_word(host, end, ":"):
        end = skip(host, end + 1, _IN_NUMBER)
    return end == len(host)


class RequestLine:
    """A request line."""

    def read(self, data: bytes, start: int) -> int:
        space = skip(data, start, _IN_METHOD)
        encoded = skip(data, space + 1, _IN_UNENCODED_PATH)
        mark = skip(data, encoded, _IN_PATH)
        gap = skip(data, mark, _IN_QUERY)
        if not (
            0 < space - start <= _MAX_METHOD_BYTES
            and space + 1 < gap
            and _is_version(data, gap + 1)
            and data[space] == data[gap] == ord(" ")
            and has_word(data, gap + 9, "\r\n")
        ):
            raise BadMessage("the request line is malformed")
        if data[gap + 6] != ord("1"):
            raise BadMessage("only HTTP/1.1 and HTTP/1.0 are spoken here", 505)
        self.is_http10 = data[gap + 8] == ord("0")
        self.method = data[start:space].decode("latin-1")
        if self.method == "CONNECT":
            raise BadMessage("CONNECT is not supported", 501)
        self.sent_path = data[space + 1 : mark].decode("latin-1")
        #: With its question mark.
        self.query = data[mark:gap].decode("latin-1")
        #: The host, if the target is a whole URL.
        self.authority = ""
        if data[space + 1] != ord("/") and data[start:gap] != b"OPTIONS *":
            url = _ABSOLUTE.fullmatch(self.sent_path)
            if url is None:
                raise BadMessage("the request target is malformed")
            self.authority, self.sent_path = url[1], url[2] or "/"
        self.path = self.sent_path
        if encoded < mark:
            self.path = percent_decoded(self.path.encode("latin-1"))
        return gap + 9


class RequestHead(HeaderBlock):
    """A request's header block."""

    def read(self, line: RequestLine, data: bytes, start: int, line_end: int) -> int:
        end = self._read_block(data, start, line_end, _REQUEST_PREFILTER, line.is_http10)
        host = self.field("host")
        if not line.is_http10 if host is None else "," in host:
            raise BadMessage("a request needs exactly one Host header")
        self.host = line.authority or host
        if self.host is not None and not _is_host(self.host.encode("latin-1")):
            raise BadMessage("the host is malformed")
        # Any other protocol, h2c above all, could carry requests past the limits.
        self.wants_websocket = (
            has_token(self._connection, "upgrade")
            and has_token(self.members("upgrade"), "websocket")
            and not line.is_http10
            and self.length in (0, UNDECLARED)
        )
        self.expects_continue = not line.is_http10 and self.field("expect") is not None
        return end

    def _name_to_extract(self, data: bytes, start: int, end: int) -> str | None:
        name = name_among(_REQUEST_NAMES, data, start, end)
        if name is None:
            for prefix in _FORWARDED:
                if has_word(data, start, prefix):
                    return data[start:end].decode("latin-1").lower()
        return name

    def values(self, name: str) -> list[str]:
        if name == "host":
            return [] if self.host is None else [self.host]
        return HeaderBlock.values(self, name)


#: Placeholders for a request that could not be parsed.
NO_LINE: Final = RequestLine()
NO_LINE.read(b"GET / HTTP/1.0\r\n", 0)
NO_HEAD: Final = RequestHead()
NO_HEAD.read(NO_LINE, b"\r\n\r\n", 0, 0)


class ResponseHead(HeaderBlock):
    def read(self, data: bytes, start: int) -> int:
        line_end, reason_start = skip(data, start, _IN_REASON), start + len(b"HTTP/1.1 200 ")
        self.status = number_in(data[start + 9 : start + 12].decode("latin-1"))
        if not (
            self.status >= 100
            and _is_version(data, start)
            and has_word(data, start + 5, "1")
            and data[start + 8] == ord(" ")
            and (line_end == start + 12 or data[start + 12] == ord(" "))
            and has_word(data, line_end, "\r\n")
        ):
            raise BadMessage("the status line is malformed")
        self.reason = data[reason_start:line_end].decode("latin-1")
        self.has_date = False
        #: Whether a line may be a rate limit header.
        self.has_rate_headers = False
        is_http10 = data[start + 7] == ord("0")
        try:
            return self._read_block(data, start, line_end, _RESPONSE_PREFILTER, is_http10)
        except BadMessage:  # A proxy must remove any space before a colon, in a response only.
            end = data.index(b"\r\n\r\n", line_end) + 4
            mended = _SPACED_NAME.sub(rb"\1:", data[start:end])
            self._read_block(mended, 0, line_end - start, _RESPONSE_PREFILTER, is_http10)
            return end

    def upgrade_lines(self) -> str:
        """For a 426, which must name the protocols that the client is to ask for."""
        offered = self.field("upgrade")
        return f"\r\nUpgrade: {offered}\r\nConnection: upgrade" if offered else ""

    def _name_to_extract(self, data: bytes, start: int, end: int) -> str | None:
        if has_word(data, start, "date:"):
            self.has_date = True
        elif has_word(data, start, "x-ratelimit") or has_word(data, start, "ratelimit"):
            self.has_rate_headers = True
        return name_among(_RESPONSE_NAMES, data, start, end)

    def is_websocket(self) -> bool:
        return (
            self.status == 101
            and self.length == UNDECLARED
            and self.members("upgrade") == "websocket"
        )

    def is_long_lived(self) -> bool:
        """Whether a tunnel or an event stream follows."""
        content_type = "".join(self.values("content-type")).lower()
        return self.is_websocket() or content_type.startswith("text/event-stream")
