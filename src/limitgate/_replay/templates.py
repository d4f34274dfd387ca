"""Layouts with fields in fixed places, written as nginx's `log_format` writes them."""

import functools
import re
from collections.abc import Callable, Mapping

from limitgate._replay.entries import (
    ABSENT,
    FORWARDED_FOR,
    Entry,
    Escapes,
    Layout,
    LogError,
    NoRequest,
    Values,
)

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
# Every group that captures has a name, so the names in order give their numbers.
_GROUP = re.compile(r"\(\?P<(\w+)>")
_DIRECTIVE = re.compile(r"\s*(?:log_format\s+\S+\s+(?:escape=\w+\s+)?|(?='))(.*?);?\s*", re.DOTALL)
_STRING = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|(\S+)""")

# Few fields hold an escape, and to look ahead for one is quicker than to enter the loop.
QUOTED = r'[^"\\]*+(?:(?!\\)|(?:\\.[^"\\]*+)++)'
# In a pattern, STOP stands for the character that follows the variable in the template, and REST
# for what follows a request's target.
_WORD = r'[^ \t\n"STOP]*+'
_LIST = r'[^ \t\n",STOP]*+(?:(?:, ?| : )[^ \t\n",STOP]++)*+'
_TARGET = r'[^ \t\n"\\STOP]*+(?:(?!\\)|(?:\\.[^ \t\n"\\STOP]*+)++)'
#: The variables whose form is known. Any other reaches up to the text that follows it.
_PATTERNS = {
    "remote_addr": r"[\w.:%\[\]-]{1,255}(?:, ?[\w.:%\[\]-]++)*+",
    "time_local": r"[0-9]{1,2}+/.../[0-9]{4}[: ][0-9:.]{8,18}+(?: [+-][0-9:]{4,5}+|)",
    "time_iso8601": r"[0-9]{4}-[0-9-]{5}[T ][0-9:]{8}(?:[.,][0-9]++)?(?:Z|[+-][0-9:]{4,5})?",
    "msec": r"[0-9]++(?:\.[0-9]++)?",
    "request": rf"(?:(?P<request_method>[A-Za-z_-]++) ++(?P<request_uri>{_TARGET})|)REST",
    "request_uri": _TARGET,
    "uri": r'[^?"\t\nSTOP]*+',
    "is_args": r"\??",
    "status": r"(?:[0-9]{3}|0|-1?)(?![0-9])",
    "host": r'(?:\[[\w:.]++\])?[^ \t\n"/STOP]*+',
    FORWARDED_FOR: _LIST,
}
#: What a replay needs, and the variables that can give it, best first.
_SOURCES = {
    "time": ("msec", "time_iso8601", "time_local"),
    "remote_addr": (
        *("remote_addr", "proxy_protocol_addr", "proxy_add_x_forwarded_for", FORWARDED_FOR),
        *("http_x_real_ip", "http_cf_connecting_ip"),
    ),
    "request_method": ("request_method",),
    "request_uri": ("request_uri", "uri", "document_uri"),
    "args": ("args", "query_string"),
    "status": ("status",),
    "host": ("host", "http_host", "server_name"),
    FORWARDED_FOR: (FORWARDED_FOR, "proxy_add_x_forwarded_for"),
}
_NEEDED = {
    "time": "the time ($time_local, $time_iso8601 or $msec)",
    "remote_addr": "the client's address ($remote_addr)",
    "request_method": "the method ($request or $request_method)",
    "request_uri": "the path ($request or $request_uri)",
}
#: Variables that have the form of another.
_SAME_FORM_AS = {
    "http_host": "host",
    "server_name": "host",
    "proxy_add_x_forwarded_for": FORWARDED_FOR,
    "document_uri": "uri",
}


class Template(Layout):
    """A line that must fit `template` from end to end.

    With `patterns`, which add to the known variables, only the line's start must fit, and any run
    of white space is one space. `unnamed` finds further variables in the text of `$unnamed`.
    """

    def __init__(
        self,
        name: str,
        template: str,
        escapes: Escapes,
        patterns: Mapping[str, str] | None = None,
        unnamed: Callable[[str], Mapping[str, str]] | None = None,
    ) -> None:
        super().__init__(name, escapes)
        self._expression, self._unnamed = _expression(template, patterns), unnamed
        names = _GROUP.findall(self._expression)
        self._groups = groups = {name: number for number, name in enumerate(names, 1)}
        for variable, sources in _SOURCES.items():
            if found := [each for each in sources if each in names]:
                groups[variable] = names.index(found[0]) + 1
        if missing := [text for variable, text in _NEEDED.items() if variable not in groups]:
            raise LogError(
                f"it has no variable for {', or for '.join(missing)}. "
                "If one of its variables holds that, write this name in its place"
            )
        self._needed = tuple(groups[variable] for variable in _NEEDED)
        self._status, self._args = groups.get("status"), groups.get("args")

    @functools.cached_property
    def _match(self) -> Callable[[str], re.Match[str] | None]:
        """Compiled on first use, as most runs need only one of the templates."""
        return re.compile(self._expression).match

    def read(self, line: str) -> Entry | None:
        if (match := self._match(line)) is None:
            return None
        when, peer, method, target = match.group(*self._needed)
        if not method or not target:
            raise NoRequest("it holds no request")
        if self._args and "?" not in target and match[self._args] not in ABSENT:
            target = f"{target}?{match[self._args]}"
        return self.entry(when, peer, method, target, self._status and match[self._status], line)

    def values(self, line: str) -> Values:
        match = self._match(line)
        assert match is not None

        def value(variable: str) -> str | None:
            if group := self._groups.get(variable):
                return match[group]
            return self._unnamed(match["unnamed"]).get(variable) if self._unnamed else None

        return value


def template_in(text: str) -> str:
    """The template in a whole `log_format` directive, in its quoted strings, or by itself."""
    if directive := _DIRECTIVE.fullmatch(text):
        text = "".join("".join(parts) for parts in _STRING.findall(directive[1]))
    return re.sub(r"""\\(["'\\t])""", lambda found: found[1].replace("t", "\t"), text).strip()


def _expression(template: str, patterns: Mapping[str, str] | None) -> str:
    def literal(text: str) -> str:
        return (
            re.escape(text) if patterns is None else r"\s++".join(map(re.escape, text.split(" ")))
        )

    first, *parts = _VARIABLE.split(template)
    expression, before = literal(first), first
    for index in range(0, len(parts), 3):
        variable, after = (parts[index] or parts[index + 1]).lower(), parts[index + 2]
        pattern = (patterns or {}).get(variable) or _pattern(
            variable, before, after, is_last=index + 3 == len(parts)
        )
        pattern = pattern.replace("STOP", re.escape(after[:1]))
        if variable.isidentifier() and variable not in ("_", "request"):
            pattern = f"(?P<{variable}>{pattern})"
        for name in _GROUP.findall(pattern):
            if f"(?P<{name}>" in expression:
                pattern = pattern.replace(f"(?P<{name}>", "(?:")
        expression, before = expression + pattern + literal(after), after
    return expression if patterns is not None else expression + r"\s*+\Z"


def _pattern(variable: str, before: str, after: str, is_last: bool) -> str:
    """A field gives nothing back once it has matched, so a line takes linear time to refuse."""
    in_quotes = before.endswith('"') and (after.startswith('"') or (is_last and not after))
    if variable == "request":
        return _PATTERNS[variable].replace("REST", QUOTED if in_quotes else f"(?: HTTP/{_WORD})?")
    if in_quotes and variable not in ("status", *_SOURCES["time"]):
        return QUOTED
    if known := _PATTERNS.get(_SAME_FORM_AS.get(variable, variable)):
        return known
    if variable.startswith("upstream_"):
        return _LIST
    if variable == "http_user_agent" and after[:1] in ("", " "):
        return ".*?"
    if after[:1] == " " and (
        not after.strip() or not variable.startswith(("http_", "remote_user"))
    ):
        return _WORD
    if after:
        return rf"(?>.*?(?={re.escape(after)}))"
    if not is_last:
        return r"\S*?"
    return ".*+" if variable == "_" else _WORD
