"""The store's operations, on a table whose lock the caller holds.

A ban is an entry of its own beside the counter, so that policies without bans pay nothing for it.
So is the note of a reset, which lasts as long as the counter would have.
"""

from typing import Any

from limitgate._core import algorithms
from limitgate._core.charges import NO_BAN, Ban, Charge, Correction, Counter, Verdict, strictest
from limitgate._stores.remote import BAN, DECIDE, PEEK, RESET, SETTLE
from limitgate._stores.shm.layout import (
    ALLOWED,
    BAN_MARK,
    HEAVY,
    LIGHT,
    LIMITED,
    PROTECTED,
    RESET_MARK,
    RESETS,
    SHADOW_LIMITED,
    TALLIES_EACH,
)
from limitgate._stores.shm.table import Row, Table


def decide(table: Table, charges: list[Charge], now: int) -> list[Any]:
    verdicts, is_refused = [], False
    for charge in charges:
        verdict, rule = table.look_up(charge, now), charge.rule
        if not rule.ban_us and table.bans_until[verdict.account] <= now:
            rule.algorithm.step(verdict, charge.cost)
        else:
            ban = algorithms.step_with_ban(verdict, charge.cost, _ban_of(table, verdict))
            _keep_ban(table, verdict, ban)
        if not verdict.allowed and verdict.refuses():
            is_refused = True
        verdicts.append(verdict)
    for verdict in verdicts:
        if not (is_refused and verdict.allowed):
            _write(table, verdict)
            _tally(table, verdict.account, verdict)
    return verdicts


def peek(table: Table, charges: list[Charge], now: int) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for charge in charges:
        verdict = table.look_up(charge, now)
        algorithms.peek(verdict, charge.cost, _ban_of(table, verdict))
        verdicts.append(verdict)
    return verdicts


def settle(table: Table, corrections: list[Correction], now: int) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for each in corrections:
        verdict, change = table.look_up(each, now), each.cost
        if change < 0 and _was_reset_since(table, verdict, each.charged):
            change = 0
        has_made_room = algorithms.settle(verdict, change, each.charged)
        if has_made_room and each.rule.ban_us and not _ban_of(table, verdict).is_imposed:
            table.forget(verdict.tag ^ BAN_MARK)
        _write(table, verdict)
        verdicts.append(verdict)
    return verdicts


def reset(table: Table, charges: list[Charge], now: int) -> list[Verdict]:
    table.words[RESETS] += 1
    for charge in charges:
        row = table.look_up(charge, now)
        expires = max(table.expiries[row.entry], table.expiries[table.find(row.tag ^ RESET_MARK)])
        table.forget(row.tag ^ BAN_MARK)
        table.forget(row.tag)
        if expires > now:
            note = table.entry_for(row.tag ^ RESET_MARK, now)
            table.write(note, Counter(now, row.resets), expires, row.account, LIGHT)
    return peek(table, charges, now)


def impose_ban(table: Table, charges: list[Charge], now: int) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for charge in charges:
        verdict = table.look_up(charge, now)
        ban = Ban(now + charge.cost, True)
        ban = algorithms.joined(_ban_of(table, verdict), ban, charge.rule, now)
        table.expect_bans(verdict.account, ban.end_us)
        _keep_ban(table, verdict, algorithms.peek(verdict, 0, ban))
        _write(table, verdict)
        verdicts.append(verdict)
    return verdicts


BY_NUMBER: dict[int, Any] = {
    DECIDE: decide,
    PEEK: peek,
    SETTLE: settle,
    RESET: reset,
    BAN: impose_ban,
}


def record(table: Table, verdicts: list[Verdict], now: int) -> list[Verdict]:
    """Tally another store's decision. A refusal counts for the refusing policies only."""
    is_refused = strictest(verdicts).refuses()
    for verdict in verdicts:
        if not (is_refused and verdict.allowed):
            _tally(table, table.account(verdict.rule.label).number, verdict)
    return verdicts


def _rank_of(verdict: Verdict) -> int:
    if not verdict.allowed or verdict.rule.algorithm.holds_slot:
        return PROTECTED
    return HEAVY if 2 * verdict.remaining < verdict.rule.size else LIGHT


def _write(table: Table, row: Row) -> None:
    """Keep a counter until its whole allowance is back."""
    if row.reset_us <= row.now_us:
        table.forget(row.tag)
        return
    entry = row.entry
    if not entry or table.tags[entry] != row.tag:  # A write since the look-up may have evicted it.
        entry = table.entry_for(row.tag, row.now_us)
    table.write(entry, row, row.reset_us, row.account, _rank_of(row))


def _tally(table: Table, account: int, verdict: Verdict) -> None:
    outcome = ALLOWED if verdict.allowed else SHADOW_LIMITED if verdict.rule.shadow else LIMITED
    table.tallies[account * TALLIES_EACH + outcome] += 1


def _ban_of(table: Table, row: Row) -> Ban:
    """A ban's entry expires when it ends, and has a count of 1 if it was imposed."""
    entry = table.find(row.tag ^ BAN_MARK)
    return Ban(table.expiries[entry], table.counts[entry] > 0) if entry else NO_BAN


def _keep_ban(table: Table, row: Row, ban: Ban) -> None:
    if ban is not NO_BAN:
        entry = table.entry_for(row.tag ^ BAN_MARK, row.now_us)
        table.write(entry, Counter(row.now_us, ban.is_imposed), ban.end_us, row.account, PROTECTED)


def _was_reset_since(table: Table, row: Row, charged: Verdict) -> bool:
    if row.resets == charged.resets:
        return False
    note = table.find(row.tag ^ RESET_MARK)
    return table.expiries[note] > row.now_us and table.counts[note] > charged.resets
