"""Reading many counters, a page at a time, so that no request waits long behind a command."""

import functools
import itertools
from collections.abc import Iterable, Iterator

from limitgate._cli.output import progress_bar
from limitgate._core.charges import MAX_COUNT, NO_BAN, Charge, Rule, Verdict
from limitgate._engine.engine import Engine

# A table's lock, or a Redis, is taken for one page: about a millisecond at most.
_PAGE = 100


def peek_all(engine: Engine, charges: Iterable[Charge]) -> Iterator[tuple[Charge, Verdict]]:
    rest = iter(charges)
    with progress_bar() as bar:
        task, done = bar.add_task("", total=None), 0
        while page := list(itertools.islice(rest, _PAGE)):
            yield from zip(page, engine._opened.peek(page), strict=True)
            bar.update(task, description=f"Read {(done := done + len(page)):,} counters")


def scan(engine: Engine, rules: list[Rule]) -> Iterator[tuple[Charge, Verdict]]:
    """Each key that has a counter or a ban under these rules, in the whole store."""
    banned = set()  # A table lists a key's ban apart from its counter.
    charges = (Charge(rule, alias, 0) for rule, alias in engine._opened.keys.aliases(rules))
    for charge, verdict in peek_all(engine, charges):
        if verdict.ban is not NO_BAN:
            if (charge.rule, charge.key) in banned:
                continue
            banned.add((charge.rule, charge.key))
        yield charge, verdict


def used(verdict: Verdict) -> int:
    """What a counter holds, whatever its key's tier, and whether or not that is banned."""
    usage = verdict.at(_without_limit(verdict.rule), verdict.now_us)
    usage.rule.algorithm.step(usage, 0)
    return MAX_COUNT - usage.remaining


@functools.lru_cache(1024)
def _without_limit(rule: Rule) -> Rule:
    return rule.resized(rule.limit, MAX_COUNT)
