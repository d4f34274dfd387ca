"""Store URLs. No message shows any part of one, as it may hold a password."""

import contextlib
import difflib
import os
import re
from dataclasses import dataclass, field
from typing import NoReturn
from urllib.parse import parse_qsl, unquote

from limitgate._config.form import kind
from limitgate._core.errors import PolicyError

_EXAMPLES = {
    "": "redis://USER:PASSWORD@HOST:6379/0",
    "unix": "redis+unix:///path/to/redis.sock?db=0",
    "cluster": "redis+cluster://HOST:6379,HOST:6379",
    "sentinel": "redis+sentinel://HOST:26379,HOST:26379/SERVICE/0",
}
_SCHEME = re.compile(
    r"(?:async\+)?(?:(?:redis|valkey)(s?)(?:\+(cluster|sentinel))?|(?:(?:redis|valkey)\+)?(unix))"
)
_HOST = re.compile(r"(?:([\w.-]+)|\[([0-9A-Fa-f:.]+)\])(?::([0-9]{1,5}))?")
_OPTIONS = ("db", "username", "password", "socket_timeout", "socket_connect_timeout", "ssl")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_TLS_OPTIONS = (
    "ssl_ca_certs",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_cert_reqs",
    "ssl_check_hostname",
)
# These tune redis-py. A URL that an app shares with it may have them, and they change nothing here.
_IGNORED_OPTIONS = (
    "client_name",
    "decode_responses",
    "encoding",
    "health_check_interval",
    "max_connections",
    "protocol",
    "retry_on_timeout",
    "socket_keepalive",
)
_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True)
_FLAGS |= dict.fromkeys(("0", "false", "f", "no", "n", "off"), False)
_CERT_REQS = {"none": False, "optional": True, "required": True}
_CERT_REQS |= {f"cert_{word}": checks for word, checks in _CERT_REQS.items()}

#: A host and a port, or the path of a Unix socket and 0.
Address = tuple[str, int]


@dataclass(frozen=True)
class RedisUrl:
    #: "", "unix", "cluster" or "sentinel".
    layout: str
    addresses: list[Address]
    service: str
    db: int
    tls: bool
    checks_certificate: bool
    checks_hostname: bool
    timeout_s: float | None
    connect_timeout_s: float | None
    options: dict[str, str] = field(repr=False)

    @classmethod
    def read(cls, url: str) -> "RedisUrl":
        scheme, _, rest = url.partition("://")
        if not (match := _SCHEME.fullmatch(scheme)):
            raise PolicyError(
                "this is not a store URL; start it with shm://, file://, memory://, redis://, "
                "rediss://, redis+unix://, redis+cluster:// or redis+sentinel://"
            )
        tls, layout = bool(match[1]), match[2] or match[3] or ""
        try:
            return cls._read(layout, tls, rest)
        except PolicyError:
            raise
        except ValueError:
            known = _OPTIONS + _SENTINEL_OPTIONS * (layout == "sentinel") + _TLS_OPTIONS * tls
            raise PolicyError(
                f"this URL is malformed; write it like {_EXAMPLES[layout]}, with any of @ / ? # % "
                f"in the password percent-encoded, and no options but {', '.join(known)}"
            ) from None

    @classmethod
    def _read(cls, layout: str, tls: bool, rest: str) -> "RedisUrl":
        location, _, query = rest.partition("?")
        authority, _, path = location.partition("/")
        login, _, hosts = authority.rpartition("@")
        username, _, password = login.partition(":")
        options = {"username": unquote(username), "password": unquote(password)}
        options |= parse_qsl(query, strict_parsing=bool(query))
        service, addresses = "", [(f"/{unquote(path)}", 0)]
        if layout != "unix":
            if layout == "sentinel":
                service, _, path = path.partition("/")
            port = 26379 if layout == "sentinel" else 6379
            addresses = [_address(host, port) for host in (hosts or "localhost").split(",")]
            options.setdefault("db", path.rstrip("/") or "0")
        db = int(options.get("db", "0"))
        tls = _choice(options, "ssl", _FLAGS, "true or false", default=False) or tls
        known = _OPTIONS + _SENTINEL_OPTIONS + _IGNORED_OPTIONS + _TLS_OPTIONS * tls
        for name in options:
            if name not in known:
                _refuse_option(name)
        if (
            (layout == "sentinel") != bool(service)
            or (layout == "" and len(addresses) > 1)
            or (layout == "unix" and (hosts or tls or not path))
            or (layout == "cluster" and db)
        ):
            raise ValueError
        verifies = _choice(options, "ssl_cert_reqs", _CERT_REQS, "required or none", default=True)
        by_name = _choice(options, "ssl_check_hostname", _FLAGS, "true or false", default=True)
        return cls(
            layout=layout,
            addresses=addresses,
            service=unquote(service),
            db=db,
            tls=tls,
            checks_certificate=verifies,
            checks_hostname=verifies and by_name,
            timeout_s=_seconds(options, "socket_timeout"),
            connect_timeout_s=_seconds(options, "socket_connect_timeout"),
            options=options,
        )


def _refuse_option(name: str) -> NoReturn:
    """An unknown name may be the end of a password, so only known ones are shown."""
    if name in _TLS_OPTIONS:
        raise PolicyError(f"this URL's {name} is not used without TLS; write ssl=true beside it")
    known = _OPTIONS + _SENTINEL_OPTIONS + _TLS_OPTIONS
    if close := difflib.get_close_matches(name, known, 1, 0.8):
        raise PolicyError(f"one of this URL's options is not known; write {close[0]}")
    raise ValueError


def _choice(
    options: dict[str, str], name: str, words: dict[str, bool], advice: str, *, default: bool
) -> bool:
    if name not in options:
        return default
    if (choice := words.get(options[name].lower())) is None:
        raise PolicyError(f"this URL's {name} is not understood; write {advice}")
    return choice


def _seconds(options: dict[str, str], name: str) -> float | None:
    if name not in options:
        return None
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(options[name])) <= 3600:
            return seconds
    raise PolicyError(f"this URL's {name} is not from 0 to 3600 seconds; write {name}=0.5")


def _address(text: str, default_port: int) -> Address:
    if not (match := _HOST.fullmatch(text.strip())):
        raise ValueError
    host, port = match[1] or match[2], int(match[3] or default_port)
    if not 0 < port <= 65535:
        raise ValueError
    host.encode("idna")  # The resolver would too, and raise this ValueError in mid-request.
    return host, port


def directory_of(url: str) -> str:
    """Where a file:// store keeps its table."""
    path = unquote(url.removeprefix("file://"))
    if not path.startswith("/") or not path.strip("/") or re.search(r"[?#]", url) or "\0" in path:
        raise PolicyError("this needs a directory's full path; write file:///var/lib/app/limits")
    return os.path.normpath("/" + path.lstrip("/"))


@kind(
    type="string",
    examples=["shm://NAME", "file:///var/lib/app/limits", "memory://", "redis://localhost:6379"],
)
def store_url(value: object) -> str:
    """The URL, with its scheme in lower case."""
    scheme, slashes, rest = str(value).strip().partition("://")
    url = scheme.lower() + slashes + rest
    if url.startswith("shm://"):
        if not re.fullmatch(r"[\w.-]+", rest):
            raise PolicyError('this needs a name of letters, digits, "." or "-"; write shm://myapp')
    elif scheme.lower().partition(":")[0] == "file":
        directory_of(url)
    elif url != "memory://":
        RedisUrl.read(url if slashes else "")
    return url
