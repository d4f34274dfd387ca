"""The headers and errors of OpenAI's API, which its client libraries understand."""

import functools
import json
import re
from typing import Final

from limitgate._core.charges import NEVER, NO_BAN, Verdict
from limitgate._http.headers import Lines, Style, find

# The official clients ignore a longer Retry-After, and would ask again at once.
_LONGEST_RETRY_US: Final = 60_000_000
_DAY_US: Final = 86_400_000_000
_COUNT: Final = re.compile("[0-9]{1,18}")


def added_to(lines: Lines, verdicts: list[Verdict], style: Style, exposed: bool) -> Lines:
    """A response's headers with each policy's figures, unless it has its own with fewer left."""
    for verdict in verdicts:
        names = _names_for(verdict.rule.name)
        theirs = find(lines, names[1])
        is_stricter = theirs and _COUNT.fullmatch(theirs) and int(theirs) <= verdict.remaining
        if verdict.rule.shadow or is_stricter:
            continue
        spelled = limit, remaining, reset = _spelled(names, style)
        lines = [line for line in lines if line[0].lower() not in spelled]
        lines += (
            (limit, style.number(verdict.rule.size)),
            (remaining, style.number(verdict.remaining)),
            (reset, style.value(span(verdict.reset_us - verdict.now_us))),
        )
        if exposed:
            lines.append(style.line("Access-Control-Expose-Headers", ", ".join(names)))
    return lines


def retry_advice(verdict: Verdict, style: Style) -> Lines:
    if verdict.wait_us > _LONGEST_RETRY_US:
        return [style.line("x-should-retry", "false")]
    return [style.line("retry-after-ms", str((verdict.wait_us + 999) // 1000))]


def refusal(verdict: Verdict) -> bytes:
    rule, kind, code = verdict.rule, verdict.rule.name, "rate_limit_exceeded"
    limit = f"The limit of {rule.size} for {rule.name}"
    advice = f"Try again in {span(verdict.wait_us)}."
    if not rule.window_us:  # Only fair share has no window.
        return error(f"The server is overloaded. {advice}", "server_error", "overloaded")
    if verdict.wait_us >= NEVER:
        message = f"{limit} is less than this request needs."
    elif verdict.ban is not NO_BAN:
        return error(f"This client is banned under the limit for {rule.name}. {advice}", kind, code)
    elif verdict.remaining:
        message = f"{limit} has {verdict.remaining} left, and this request needs more. {advice}"
    else:
        message = f"{limit} is used up. {advice}"
    is_quota = rule.window_us >= _DAY_US and not rule.algorithm.holds_slot
    if is_quota or not rule.size:
        kind = code = "insufficient_quota"
    return error(message, kind, code)


def error(message: str, kind: str, code: str | None = None) -> bytes:
    fields = {"message": message, "type": kind, "param": None, "code": code}
    return json.dumps({"error": fields}).encode()


def span(microseconds: int) -> str:
    """Rounded up to milliseconds, and written as Go does: 20ms, 7.5s, 6m0s or 1h0m0s."""
    milliseconds = (max(0, microseconds) + 999) // 1000
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, rest = divmod(milliseconds, 60_000)
    hours, seconds = minutes // 60, f"{rest / 1000:g}s"
    if hours:
        return f"{hours}h{minutes % 60}m{seconds}"
    return f"{minutes}m{seconds}" if minutes else seconds


@functools.lru_cache(1024)
def _spelled(names: tuple[str, ...], style: Style) -> tuple[object, ...]:
    return tuple(map(style.value, names))


@functools.lru_cache(1024)
def _names_for(policy: str) -> tuple[str, ...]:
    words = re.findall(r"[a-z0-9_]+|[^\x00-\x7f]", policy.lower())
    name = "-".join(word if word.isascii() else f"{ord(word):x}" for word in words)
    return tuple(f"x-ratelimit-{figure}-{name}" for figure in ("limit", "remaining", "reset"))
