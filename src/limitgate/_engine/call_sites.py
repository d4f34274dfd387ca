"""Two guards that keep `Limiter`s with no name from sharing their counters by accident.

A limit with no name is named after what it says, so equal ones are one limit. But a line at a
module's top level makes a limit of its own, and to make several equal ones in a row is an error.

No other line may become part of a name: a lazy singleton is first reached from another line in
each worker.
"""

import contextvars
import gc
import os
import weakref
from types import CodeType, FrameType
from typing import Any, NamedTuple

from limitgate._config.quoting import shown
from limitgate._core.errors import PolicyError
from limitgate._core.logs import log
from limitgate._core.process import process

# Handlers may make limits of ever new rates or namespaces.
_MOST_LIMITS = 20_000

_making: contextvars.ContextVar[None] = contextvars.ContextVar("limitgate.making")


class CallSite(NamedTuple):
    """The line that calls `Limiter`."""

    code: CodeType
    line: int
    #: The module's name, if the line is at its top level.
    module: str | None

    def __str__(self) -> str:
        return f"{self.code.co_filename}:{self.line}"


class _Record:
    """What this process knows of the equal limiters that it has made."""

    def __init__(self, site: CallSite) -> None:
        #: Of the latest.
        self.site = site
        self.limiter: weakref.ref[Any] | None = None
        #: Whether one was dropped unused, as by a handler that did not need it.
        self.is_disposable = False
        self.is_logged = False


def site_of(frame: FrameType) -> CallSite:
    is_top_level = frame.f_code.co_name == "<module>"
    module = _module_name(frame.f_globals) if is_top_level else None
    return CallSite(frame.f_code, frame.f_lineno, module)


def scope_of(site: CallSite, names: list[str]) -> str:
    """What sets a top-level line's counters apart. It outlasts a reload whose code has moved."""
    if site.module is None:
        return ""
    # A notebook's cells are files of their own, in one module.
    line = os.path.basename(site.code.co_filename), site.line
    subject = " ".join([site.module, *sorted(names)])
    lines: list[tuple[str, int]] = process.kept((CallSite, subject), list)
    if line not in lines:
        lines.append(line)
    return f"{subject} #{lines.index(line) + 1}"


def check_is_meant_to_share(limiter: Any, site: CallSite) -> None:
    """Raises `PolicyError` if the same thread and task has just made an equal limiter."""
    # On the limiter, as a token keeps alive all that its request has in context variables.
    limiter._made_in = _making.set(None)
    by_label: dict[str, _Record] = process.kept(_Record, dict)
    for limit in limiter._engine._plan.limits:
        if limit.rule.label not in by_label and len(by_label) >= _MOST_LIMITS:
            continue
        record = by_label.setdefault(limit.rule.label, _Record(site))
        if _is_waiting_for_use(record, site):
            raise PolicyError(
                f"{_both(record.site, site)} would share their counters, as both go by "
                f"{shown(limit.rule.name)}. Give each its own name= to keep them apart, or both "
                "the same name= to share"
            )
        if not record.is_logged and not _is_same_line(record.site, site):
            record.is_logged = True
            log.warning(
                "Perhaps by accident, %s share their counters, as both go by %s. Give them name=.",
                _both(record.site, site),
                shown(limit.rule.name),
            )
        record.site, record.limiter = site, weakref.ref(limiter)


def _is_waiting_for_use(record: _Record, site: CallSite) -> bool:
    """Whether the latest limiter was made in this thread and task, exists, and is unused."""
    is_rerun = _is_same_line(record.site, site) and record.site.code is not site.code
    if record.limiter is None or record.is_disposable or is_rerun:
        return False  # A module runs again if it is reloaded, or is a script and is imported too.
    if not _is_unused_and_made_here(record.limiter()):
        return False
    gc.collect()  # An earlier request may have left it in a cycle.
    record.is_disposable = record.limiter() is None  # So that no later request pays for this.
    return not record.is_disposable


def _is_unused_and_made_here(limiter: Any) -> bool:
    """Each thread, task, greenlet and call in a framework's pool has a context of its own."""
    if limiter is None or limiter._engine.is_used or limiter._engine.is_closed:
        return False
    try:
        _making.reset(limiter._made_in)
    except (ValueError, RuntimeError):  # Only the context that made a token takes it back.
        return False
    limiter._made_in = _making.set(None)
    return True


def _is_same_line(one: CallSite, other: CallSite) -> bool:
    return os.path.normpath(str(one)) == os.path.normpath(str(other))


def _both(one: CallSite, other: CallSite) -> str:
    return f"the limiters made at {one} and {'again at ' * _is_same_line(one, other)}{other}"


def _module_name(names: dict[str, Any]) -> str:
    """From a module's globals. A script has the name that it would be imported by."""
    name = str(names.get("__name__"))
    if name not in ("__main__", "__mp_main__"):
        return name
    script = os.path.splitext(os.path.basename(names.get("__file__") or ""))[0]
    return str(getattr(names.get("__spec__"), "name", script))
