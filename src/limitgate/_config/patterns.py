"""Patterns of paths, hosts and values. Their one wildcard is `*`; none is a regular expression."""

import re
from urllib.parse import unquote

from limitgate._config.form import kind
from limitgate._config.quoting import Written, shown
from limitgate._config.values import text
from limitgate._core.errors import PolicyError
from limitgate._core.view import bare_host

#: The text around a pattern's wildcards. Text without a wildcard is one piece.
Pieces = tuple[str, ...]

ANY: Pieces = ("", "")
HOST = r"(?:[a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:.]+\])"
MAX_WILDCARDS = 32

_PARAMETER = re.compile(r"\{([A-Za-z_][\w-]*)\}")
_WILDCARD = re.compile(r"(?<!\\)\*")
_EXPRESSION = re.compile(r"^(?:[~^]|\.[*+])|^[*(]*+[\w ./-]++(?:\|[\w ./-]++)++[*)]*+$")
# A regular expression, or another router's syntax, would load and then match nothing. "$metadata",
# "c++" and "Products(1)" are real segments, so those signs alone prove nothing.
_OTHER_SYNTAX = re.compile(
    r"^[~^=]|\\|\$$|(?<!\*)\.[*+]|\[[^\[\]]*+\][*+?{]|\[(?:\^|\w-\w)|\([^()]*\||\(\?|[)/]\?$"
    r"|\*\*|/:|<|\{(?<!/\{)|\{(?![A-Za-z_][\w-]*\}(?:/|$))"
)


class PathPattern(Written):
    """A decoded prefix without its trailing slash, so that "/" is the empty one."""

    segments: tuple[Pieces, ...]
    #: The position of each `{name}` among the segments.
    parameters: dict[str, int]


@kind(type="string", pattern="^/", examples=["/api", "/orgs/{org}/export", "/static/*.css"])
def path(value: object) -> PathPattern:
    if isinstance(value, PathPattern):  # Reading it again would decode it twice.
        return value
    written = text(value, "/api")
    if problem := _problem_with(written):
        raise PolicyError(f"{shown(value)} {problem}")
    segments: list[Pieces] = []
    parameters: dict[str, int] = {}
    decoded = ""
    for segment in filter(None, re.split("/|%2[Ff]", written)):
        if unquote(segment) in (".", ".."):
            raise PolicyError(f'{shown(value)} holds "." or ".."; write the path that it leads to')
        named = _PARAMETER.fullmatch(segment)
        if named and parameters.setdefault(named[1], len(segments)) != len(segments):
            raise PolicyError(f"{shown(value)} holds {segment} twice; rename one")
        segments.append(ANY if named else tuple(map(unquote, segment.split("*"))))
        decoded += f"/{unquote(segment)}"
    if sum(len(pieces) - 1 for pieces in segments) > MAX_WILDCARDS:
        raise PolicyError(f"{shown(value)} has too many wildcards; keep to {MAX_WILDCARDS}")
    pattern = PathPattern(decoded)
    pattern.segments, pattern.parameters = tuple(segments), parameters
    pattern.written = value.written if isinstance(value, Written) else decoded or "/"
    return pattern


def _problem_with(path: str) -> str:
    if _OTHER_SYNTAX.search(path):
        return (
            'is not a path pattern; write a prefix such as "/users/{id}/keys" or "/files/*.pdf", '
            'in which "{name}" is one whole segment and "*" is any text within one, or a list'
        )
    if not path.startswith("/"):
        return 'does not start with "/"; write a path such as "/api"'
    if "?" in path:
        return 'holds a query; match that with "when": {"arg:NAME": "VALUE"}'
    if sign := re.search("[#;]", path):
        return f'holds "{sign[0]}", which servers drop; write the path without that part'
    return ""


@kind(type="string", examples=["api.example.com", "*.example.com"])
def host(value: object) -> str:
    read = text(value, "api.example.com").lower()
    if re.fullmatch(rf"\.{HOST}", read):
        both = f"[{shown(read[1:])}, {shown('*' + read)}]"
        raise PolicyError(f"{shown(value)} is not a host name; write {both}")
    if "**" in read or not re.fullmatch(rf"{HOST}(:[0-9]+)?", read.replace("*", "x")):
        raise PolicyError(
            f"{shown(value)} is not a host name; write it in ASCII, "
            'such as "api.example.com" or "*.example.com"'
        )
    name = bare_host(read)
    return Written.of(name, value.written) if isinstance(value, Written) else name


@kind(type=["string", "integer", "boolean"], examples=["*bot*"])
def wildcards(value: object) -> str:
    """A pattern for a value, in which a backslash makes a star mean itself."""
    if isinstance(value, int):
        return str(value).lower()
    read = text(value, "*bot*")
    if isinstance(value, Written) and "*" not in value.written:
        return read.replace("*", r"\*")  # A star in a secret is no wildcard.
    if _EXPRESSION.search(read):
        raise PolicyError(
            f"{shown(value)} looks like a regular expression; write a list of values in which * "
            'is any text, such as ["*bot*", "curl/*"]'
        )
    return read


def pieces_of(pattern: str) -> Pieces:
    """For what `host` or `wildcards` has read."""
    return tuple(piece.replace(r"\*", "*") for piece in _WILDCARD.split(pattern))
