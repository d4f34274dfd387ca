"""The formats that are read without being asked for. No line fits two of the templates."""

import re
from urllib.parse import unquote

from limitgate._replay.entries import CLIENT_IS_KNOWN, FORWARDED_FOR, Escapes
from limitgate._replay.records import FieldNames
from limitgate._replay.templates import QUOTED, Template

_BACKSLASHED = re.compile(r'\\(?:(?:x|u00)([0-9A-Fa-f]{2})|(["\\/]))')
_HASHED = re.compile(r"#(?=[0-9A-F]{2})")
_ENCODED_TWICE = re.compile(r"%25(?=[0-9A-Fa-f]{2})")

NO_ESCAPES = Escapes("\0", str, str)
BACKSLASHES = Escapes(
    "\\",
    lambda text: _BACKSLASHED.sub(lambda found: found[2] or f"%{found[1]}", text),
    lambda text: _BACKSLASHED.sub(lambda found: found[2] or chr(int(found[1], 16)), text),
)
_HAPROXY_ESCAPES = Escapes("#", lambda text: _HASHED.sub("%", text), str)
_IIS_ESCAPES = Escapes("\0", str, lambda text: text.replace("+", " "))
_CLOUDFRONT_ESCAPES = Escapes(
    "%25",
    lambda text: _ENCODED_TWICE.sub("%", text),
    lambda text: unquote(_ENCODED_TWICE.sub("%", BACKSLASHES.header(text))),
)

_IP = r"(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9A-Fa-f]{0,4}:[0-9A-Fa-f]{0,4}:[0-9A-Fa-f:.]*+)"
_IPS = rf"(?:[\w.:-]++, ?)*+{_IP}"
_is_forwarded_list = re.compile(_IPS).fullmatch
_quoted_fields = re.compile(f'"({QUOTED})"?').findall


def _forwarded_among(fields: list[str]) -> dict[str, str]:
    """An upstream's address has a port, so a lone field of bare addresses is X-Forwarded-For."""
    found = set(filter(_is_forwarded_list, fields))
    return {FORWARDED_FOR: found.pop()} if len(found) == 1 else {}


def _after_the_status(text: str) -> dict[str, str]:
    """The headers at the end of a Combined line."""
    fields = _quoted_fields(text)
    named = dict(zip(("http_referer", "http_user_agent"), fields, strict=False))
    forwarded = _forwarded_among(fields[2:3]) or _forwarded_among(fields[3:])
    return named | (forwarded or ({FORWARDED_FOR: "-"} if fields[2:] == ["-"] else {}))


def _captured(text: str) -> dict[str, str]:
    """The request headers that HAProxy has captured, which it writes as {one|two}."""
    return _forwarded_among(text[1:].partition("}")[0].split("|"))


# What comes before the time differs from site to site, so each field there has a strict form. A
# name is a client only where nothing after it could be the client's address.
_COMMON = {
    "remote_addr": (
        rf"[0-9][0-9.:]*+(?= )|(?:[\w.:-]++, ?)++[\w.:-]++|\[?{_IP}(?:%\w++)?(?:\]:?[0-9]*+)?(?= )"
        r"|(?:unix:|^-|\w[\w.-]*+)(?=\s++\S++\s++(?![0-9.:]++\s)\S++\s++\[)"
    ),
    "host": r"[\w.-]++:[0-9]++|(?=[\w-]++\.)[0-9.]*+[A-Za-z_-][\w.-]*+|localhost|_",
    FORWARDED_FOR: rf"-|{_IPS}",
    "ident": r"-|(?!localhost)[A-Za-z][\w-]*+",
    "remote_user": r"-(?= \[[0-9]++/)|.{1,256}?",
    "unnamed": ".*",
}
_COMMON_STARTS = (
    "$remote_addr $ident",
    "$host $remote_addr -",
    "$remote_addr $host",
    *(
        f"{host}{forwarded} $remote_addr -"
        for host in ("", "$host ")
        for forwarded in ("$http_x_forwarded_for", '"$http_x_forwarded_for"')
    ),
)
_COMMON_END = ' $remote_user [$time_local] "$request" $status$unnamed'
_ELB = '$_ $remote_addr:$port $_ $_ $_ $_ $status $_ $_ $_ "$request" "$http_user_agent"'
_ENVOY_START = '[$time_iso8601] "$request" $status $_ '
_ENVOY_END = '$_ $_ $_ $_ "$http_x_forwarded_for" "$http_user_agent" "$http_x_request_id" "$host"'
_ISTIO_END = _ENVOY_END + ' "$_" $_ $_ $_ $remote_addr'
_HAPROXY = '$remote_addr:$port [$time_local] $_ $_ $_ $status $_ $_ $_ $_ $_ $_ $unnamed"$request'
_PORT = {"port": "[0-9]++"}

TEMPLATES = (
    *(
        Template("Combined", start + _COMMON_END, BACKSLASHES, _COMMON, _after_the_status)
        for start in _COMMON_STARTS
    ),
    # An ALB line begins with the time of the response, and has that of the request further on.
    Template("ALB", f'$_ $_ {_ELB} $_ $_ $_ "$_" "$_" "$_" $_ $time_iso8601', BACKSLASHES, _PORT),
    Template(
        "ALB",
        f"$time_iso8601 {_ELB}$end",
        BACKSLASHES,
        _PORT | {"end": r"(?!.* [0-9]{4}-[0-9-]{5}T)"},
    ),
    Template(
        "HAProxy",
        _HAPROXY,
        _HAPROXY_ESCAPES,
        _PORT | {"unnamed": r"(?:\{[^}]*+\} ){0,2}"},
        _captured,
    ),
    Template("Envoy", _ENVOY_START + _ENVOY_END, NO_ESCAPES, {}),
    Template("Envoy", _ENVOY_START + '$_ $_ "$_" ' + _ISTIO_END, NO_ESCAPES, {}),
    Template("Envoy", _ENVOY_START + '"$_" "$_" ' + _ISTIO_END, NO_ESCAPES, {}),
)
#: The formats whose times are local, and do not say so.
WITHOUT_ZONE = ("HAProxy",)

_W3C = {
    "date": "date date-local",
    "time": "time time-local",
    "remote_addr": "c-ip",
    "request_method": "cs-method",
    "request_uri": "cs-uri-stem cs-uri",
    "args": "cs-uri-query",
    "status": "sc-status",
    "host": "x-host-header cs-host cs(Host)",
}
_CLOUDFRONT = FieldNames("CloudFront", "x-edge-location", _W3C, "cs({}) {}", _CLOUDFRONT_ESCAPES)
#: In each list, the first entry whose marker a record has is used.
W3C_FIELD_NAMES = (_CLOUDFRONT, FieldNames("W3C", "", _W3C, "cs({}) {}", _IIS_ESCAPES))
JSON_FIELD_NAMES = (
    FieldNames(
        "Caddy",
        "request.uri",
        {
            "time": "ts time timestamp",
            "remote_addr": "request.client_ip request.remote_ip request.remote_addr",
            "request_method": "request.method",
            "request_uri": "request.uri",
            "status": "status",
            "host": "request.host",
            # Caddy logs every header, so one that is missing here was not sent.
            CLIENT_IS_KNOWN: "request.headers",
        },
        "request.headers.{}",
        NO_ESCAPES,
        kind=("logger", "http.log.access"),
    ),
    FieldNames(
        "Traefik",
        "RequestPath",
        {
            "time": "StartUTC StartLocal time",
            "remote_addr": "ClientAddr ClientHost",
            "request_method": "RequestMethod",
            "request_uri": "RequestPath",
            "status": "DownstreamStatus",
            "host": "RequestHost RequestAddr",
            FORWARDED_FOR: "ClientHost",
        },
        "request_{}",
        NO_ESCAPES,
    ),
    FieldNames(
        "Envoy",
        "response_flags",
        {
            "time": "start_time @timestamp timestamp",
            "remote_addr": "downstream_remote_address x_forwarded_for",
            "request_method": "method",
            "request_uri": "path x-envoy-origin-path",
            "status": "response_code",
            "host": "authority :authority",
        },
        "{}",
        NO_ESCAPES,
    ),
    _CLOUDFRONT,
    FieldNames(
        "JSON",
        "",
        {
            "time": "msec time_iso8601 time_local @timestamp timestamp ts time",
            "remote_addr": "client_ip remote_ip remote_addr client",
            "request": "request",
            "request_method": "request_method method",
            "request_uri": "request_uri",
            "uri": "uri path request",
            "args": "args query_string",
            "status": "status",
            "host": "http_host host",
            # The gate logs the client that it found, and not its peer.
            CLIENT_IS_KNOWN: "client",
        },
        "http_{} headers.{} {}",
        NO_ESCAPES,
    ),
)
