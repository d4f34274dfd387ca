"""What a reload changes, and which counts and bans stop applying then."""

from collections import Counter
from collections.abc import Iterator

from limitgate._cli import usage
from limitgate._cli.output import format_duration
from limitgate._config.schema import Policy, Settings
from limitgate._core.charges import NO_BAN
from limitgate._engine.engine import Engine

_COUNTS, _EARNED, _IMPOSED = _ALL = "counts", "automatic bans", "manual bans"
#: After a change to one of these, a policy counts apart from its earlier self.
_COUNTING = ("algorithm", "window", "calendar")
# Any other text may hold a key, or the value of a variable.
_SHOWN_WORDS = ("algorithm", "mode", "on_store_error")
_SHOWN_TYPES = {int, float, type(None)}


def changes(before: Settings, after: Settings) -> list[str]:
    found = [text for text in _differences(before, after) if text != "policies changed"]
    if before.ipv6_prefix != after.ipv6_prefix:
        found.append("IPv6 clients start from zero, and their bans stop applying")
    old, new = _by_name(before), _by_name(after)
    found += [f"{policy.name}: removed" for name, policy in old.items() if name not in new]
    for name, policy in new.items():
        texts = _differences(old[name], policy) if name in old else ["added"]
        found += [f"{policy.name}: {text}" for text in texts]
        if name in old and old[name].anchor != policy.anchor:
            found.append(f"{policy.name}: its counts are lost if its period now begins later")
    return found


def losses(before: Settings, after: Settings) -> dict[str, dict[str, int | None]]:
    """By policy, what stops applying. `count` fills in how many."""
    found, later = {}, _by_name(after)
    for name, old in _by_name(before).items():
        new = later.get(name)
        if new is None or new.key != old.key or after.namespace != before.namespace:
            kinds = list(_ALL)
        elif before.mode == old.mode == "enforce" and {after.mode, new.mode} != {"enforce"}:
            kinds = [_EARNED, _IMPOSED]
        else:
            kinds = [_EARNED] if old.ban and not new.ban else []
        if new and any(getattr(new, field) != getattr(old, field) for field in _COUNTING):
            kinds.insert(0, _COUNTS)
        if kinds and old.window:  # Fair share keeps nothing.
            found[old.name] = dict.fromkeys(kinds)
    return found


def count(engine: Engine, lost: dict[str, dict[str, int | None]]) -> None:
    live: Counter[tuple[str, str]] = Counter()
    for _, verdict in usage.scan(engine, [rule for rule in engine.rules() if rule.name in lost]):
        name, ban = verdict.rule.name, verdict.ban
        live[name, _COUNTS] += usage.used(verdict) > 0
        live[name, _IMPOSED if ban.is_imposed else _EARNED] += ban is not NO_BAN
    for name, kinds in lost.items():
        kinds.update({kind: live[name, kind] for kind in kinds})


def _by_name(settings: Settings) -> dict[str, Policy]:
    return {policy.name.casefold(): policy for policy in settings.policies}


def _differences(before: Policy | Settings, after: Policy | Settings) -> Iterator[str]:
    for name in before.fields:
        old, new = pair = getattr(before, name), getattr(after, name)
        if old == new:
            continue
        is_period = name == "window" and getattr(before, "calendar", None)  # Not of so many days.
        if name in _SHOWN_WORDS or (not is_period and {*map(type, pair)} <= _SHOWN_TYPES):
            yield f"{name} from {_text(old)} to {_text(new)}"
        else:
            yield f"{name} changed"


def _text(value: object) -> str:
    """Only durations are floats."""
    if isinstance(value, float):
        return f"{value:g}s" if value < 60 else format_duration(value)
    return "none" if value is None else str(value)
