"""Rate limit headers in each dialect, as text for WSGI or as bytes for ASGI and the gate."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, Final
from urllib.parse import quote

from limitgate._core.charges import NEVER, Rule, Verdict

#: Header lines, in text or in bytes.
Lines = list[tuple[Any, Any]]

_LIMIT, _REMAINING, _RESET = "X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"
_DIALECTS = {
    "x-ratelimit": (_LIMIT, _REMAINING, _RESET),
    "draft-6": ("RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset", "RateLimit-Policy"),
    "draft-7": ("RateLimit", "RateLimit-Policy"),
    "ietf": ("RateLimit", "RateLimit-Policy"),
    "openai": (),  # Its fields are named after the policies.
}
FIELD_NAMES = frozenset(name for names in _DIALECTS.values() for name in names)
#: Has a bit for the length of each.
_NAME_LENGTHS = sum({1 << len(name) for name in FIELD_NAMES})
_REMAINING_PARAMETER = re.compile(r"(?:[;, ]|^)(?:r|a|remaining)=([0-9]{1,18})")
_NUMBER = re.compile(r"\s*(-?[0-9]{1,18})(?:\.[0-9]*)?\s*")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"')
_PRINTABLE_ASCII = "".join(map(chr, range(32, 127)))


class Style:
    """How a server wants header lines spelled."""

    def __init__(self, in_bytes: bool, lower_case: bool) -> None:
        self._in_bytes = in_bytes
        self._lower_case = lower_case
        self.limit, self.remaining, self.reset = map(self.name, _DIALECTS["x-ratelimit"])
        self.retry_after, self.content_length = map(self.name, ("Retry-After", "Content-Length"))
        self.no_store = self.line("Cache-Control", "no-store")
        self.json_type = self.line("Content-Type", "application/json")
        self.text_type = self.line("Content-Type", "text/plain; charset=utf-8")
        #: The names of every dialect's fields, in lower case.
        self.rate_names = frozenset(self.value(name.lower()) for name in FIELD_NAMES)

    def name(self, name: str) -> Any:
        return self.value(name.lower() if self._lower_case else name)

    def value(self, value: str) -> Any:
        return value.encode("latin-1") if self._in_bytes else value

    def number(self, number: int) -> Any:
        text = f"{number}"
        return text.encode("ascii") if self._in_bytes else text

    def line(self, name: str, value: str) -> tuple[Any, Any]:
        return self.name(name), self.value(value)


TEXT: Final = Style(in_bytes=False, lower_case=False)
LOWER_BYTES: Final = Style(in_bytes=True, lower_case=True)


def as_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else str(value, "latin-1")


def find(headers: Iterable[Sequence[Any]], name: str) -> str | None:
    """The first value of the header with this lower-case name."""
    for found, value in headers:
        if len(found) == len(name) and as_text(found).lower() == name:
            return as_text(value)
    return None


def content_length(headers: Iterable[Sequence[Any]]) -> int:
    """The length that a response declares, or -1."""
    declared = (find(headers, "content-length") or "").strip()
    return int(declared) if declared.isdecimal() and len(declared) < 19 else -1


def seconds_up(microseconds: int) -> int:
    return (microseconds + 999_999) // 1_000_000


class RateHeaders:
    def __init__(self, dialects: Sequence[str], exposed: bool) -> None:
        """`exposed` lets a script from another origin read them."""
        self._has_x_ratelimit = "x-ratelimit" in dialects
        self._drafts = set(dialects) - {"x-ratelimit", "openai"}
        self.has_openai = "openai" in dialects
        self.is_exposed = exposed
        self._exposed = _readable(dialects) if exposed else ""
        self._has_more = bool(self._drafts or self._exposed)

    def of(self, verdict: Verdict, style: Style) -> Lines:
        lines: Lines = []
        self._add(lines, verdict, style)
        return lines

    def _add(self, lines: Lines, verdict: Verdict, style: Style) -> None:
        if self._has_x_ratelimit:
            rule = verdict.rule
            limit_line = rule.limit_line
            if limit_line is None or limit_line[0] is not style.limit:
                limit_line = rule.limit_line = style.limit, style.number(rule.size)
            lines.append(limit_line)
            lines.append((style.remaining, style.number(verdict.remaining)))
            lines.append((style.reset, style.number(seconds_up(verdict.reset_us))))
        if self._has_more:
            self._add_more(lines, verdict, style)

    def _add_more(self, lines: Lines, verdict: Verdict, style: Style) -> None:
        if self._drafts:
            for name, value in self._draft_fields(verdict).items():
                lines.append(style.line(name, value))
        lines += self.exposure(style)

    def exposure(self, style: Style) -> Lines:
        return [style.line("Access-Control-Expose-Headers", self._exposed)] if self._exposed else []

    def added_to(self, theirs: Lines, verdict: Verdict, style: Style) -> Lines:
        """A response's headers with one set of figures: its own or ours, whichever is stricter."""
        for name, _ in theirs:
            length = len(name)
            if length < 32 and _NAME_LENGTHS >> length & 1 and name.lower() in style.rate_names:
                return _merged(theirs, self.of(verdict, style), verdict, style.rate_names)
        lines = list(theirs)
        self._add(lines, verdict, style)
        return lines

    def _draft_fields(self, verdict: Verdict) -> dict[str, str]:
        rule, wait, remaining = verdict.rule, verdict.wait_us, verdict.remaining
        # The drafts ask that Retry-After point no earlier than the reset that stands beside it.
        after = seconds_up(wait if 0 < wait < NEVER else max(0, verdict.reset_us - verdict.now_us))
        window, quota = seconds_up(rule.window_us), rule.size
        if rule.algorithm.holds_slot and not wait:
            after = 1  # A slot may come free at any moment.
        elif quota and not rule.algorithm.holds_slot:
            # Clients pace themselves by this, so it is the rate that lasts, without any burst.
            quota = rule.limit * (window * 1_000_000) // rule.window_us
        if "ietf" in self._drafts:
            item = _quoted(rule)
            unit = ';qu="concurrent-requests"' if rule.algorithm.holds_slot else f";w={window}"
            return {
                # Drafts 8 to 11 read r and t; draft 12 reads a and w.
                "RateLimit": f"{item};r={remaining};t={after};a={remaining};w={after}",
                "RateLimit-Policy": f"{item};q={quota}{unit}",
            }
        fields = {"RateLimit-Policy": f"{quota};w={window}"}
        if "draft-6" in self._drafts:
            fields |= zip(_DIALECTS["draft-6"], map(str, (quota, remaining, after)), strict=False)
        if "draft-7" in self._drafts:
            fields["RateLimit"] = f"limit={quota}, remaining={remaining}, reset={after}"
        return fields


def _merged(lines: Lines, figures: Lines, verdict: Verdict, rate_names: frozenset[Any]) -> Lines:
    theirs = [line for line in lines if line[0].lower() in rate_names]
    others = [line for line in lines if line[0].lower() not in rate_names and line not in figures]
    stay = _strictness(theirs) >= (-verdict.remaining, seconds_up(verdict.reset_us))
    stricter, looser = (theirs, figures) if stay else (figures, theirs)
    taken = {name.lower() for name, _ in stricter}
    return others + stricter + [line for line in looser if line[0].lower() not in taken]


def _readable(dialects: Sequence[str]) -> str:
    names = dict.fromkeys(name for dialect in dialects for name in _DIALECTS[dialect])
    return ", ".join(["Retry-After", *names])


def _quoted(rule: Rule) -> str:
    """A policy's name as a structured field's string, which holds printable ASCII only."""
    name = quote(rule.name, safe=_PRINTABLE_ASCII)
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _strictness(headers: Lines) -> tuple[float, float]:
    """Orders an app's own figures as policies are ordered: fewest remaining, then latest reset."""
    fewest: Any = math.inf
    reset: Any = math.inf
    for name, value in headers:
        name, text = as_text(name).lower(), as_text(value)
        if name == "ratelimit":
            for stated in _REMAINING_PARAMETER.findall(_QUOTED.sub("", text)):
                fewest = min(fewest, int(stated))
        elif (number := _NUMBER.fullmatch(text)) and name.endswith("-remaining"):
            fewest = min(fewest, int(number[1]))
        elif number and name == "x-ratelimit-reset":
            reset = int(number[1])
    return -fewest, reset
