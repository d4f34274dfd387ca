"""The store's operations, on a table whose lock the caller holds.

A ban is an entry of its own beside the counter, so that policies without bans pay nothing for it.
So is the note of a reset, which lasts as long as the counter would have.

A counter belongs to the window that began it, which its expiry shows. A rule with another window
leaves it alone, and counts in a side counter that starts from its figures. So a rollback finds it
whole. Concurrency is the exception: all must see the same slots, whatever their window.
"""

from typing import Any

from limitgate._core import algorithms
from limitgate._core.charges import (
    NEVER,
    NO_BAN,
    Ban,
    Charge,
    Correction,
    Counter,
    Verdict,
    strictest,
)
from limitgate._stores.remote import BAN, DECIDE, PEEK, RESET, SETTLE, UNBAN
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
    side_of,
)
from limitgate._stores.shm.table import Row, Table, tag_of


def decide(table: Table, charges: list[Charge], now: int) -> list[Any]:
    verdicts, is_refused = [], False
    for charge in charges:
        verdict, rule = _look_up(table, charge, now), charge.rule
        if not rule.ban_us and table.bans_until[verdict.account] <= now:
            rule.algorithm.step(verdict, charge.cost)
        else:
            algorithms.step_with_ban(verdict, charge.cost, _ban_at(table, verdict.tag, now))
            _keep_ban(table, verdict, verdict.ban)
        if not verdict.allowed and verdict.refuses():
            is_refused = True
        verdicts.append(verdict)
    for verdict in verdicts:
        if not (is_refused and verdict.allowed):
            _write(table, verdict)
            if not (is_refused and verdict.rule.is_provisional):
                _tally(table, verdict.account, verdict)
    return verdicts


def peek(table: Table, charges: list[Charge], now: int) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for charge in charges:
        verdict = _look_up(table, charge, now)
        algorithms.peek(verdict, charge.cost, _ban_at(table, verdict.tag, now))
        verdicts.append(verdict)
    return verdicts


def settle(table: Table, corrections: list[Correction], now: int) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for each in corrections:
        verdict, change = _look_up(table, each, now), each.cost
        if change < 0 and _was_reset_since(table, verdict, each.charged):
            change = 0
        has_made_room = algorithms.settle(verdict, change, each.charged)
        if has_made_room and each.rule.ban_us and not _ban_at(table, verdict.tag, now).is_imposed:
            table.forget(verdict.tag ^ BAN_MARK)
        _write(table, verdict)
        verdicts.append(verdict)
    return verdicts


def reset(table: Table, charges: list[Charge], now: int) -> list[Verdict]:
    table.words[RESETS] += 1
    for charge in charges:
        row = _look_up(table, charge, now)
        tags = row.tag, row.side_tag, row.tag ^ RESET_MARK
        expires = max([table.expiries[table.find(tag)] for tag in tags])
        for tag in (row.tag, row.side_tag, row.tag ^ BAN_MARK):
            table.forget(tag)
        if expires > now:
            note = table.entry_for(row.tag ^ RESET_MARK, now)
            table.write(note, Counter(now, row.resets), expires, row.account, LIGHT)
    return peek(table, charges, now)


def impose_ban(table: Table, charges: list[Charge], now: int) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for charge in charges:
        verdict = _look_up(table, charge, now)
        ban = Ban(now + charge.cost, True)
        ban = algorithms.joined(_ban_at(table, verdict.tag, now), ban, charge.rule, now)
        for account in (table.account(charge.rule.label), *table.siblings(charge.rule.label)):
            table.expect_bans(account.number, ban.end_us)
        algorithms.peek(verdict, 0, ban)
        _keep_ban(table, verdict, verdict.ban)
        _write(table, verdict)
        verdicts.append(verdict)
    return verdicts


def unban(table: Table, charges: list[Charge], now: int) -> list[Any]:
    rows = [_look_up(table, charge, now) for charge in charges]
    for row in rows:
        table.forget(row.tag ^ BAN_MARK)
        row.rule.algorithm.step(row, 0)
        _write(table, row)
    return rows


BY_NUMBER: dict[int, Any] = {
    DECIDE: decide,
    PEEK: peek,
    SETTLE: settle,
    RESET: reset,
    BAN: impose_ban,
    UNBAN: unban,
}


def record(table: Table, verdicts: list[Verdict], now: int) -> list[Verdict]:
    """Tally another store's decision. A refusal counts for the refusing policies only."""
    is_refused = strictest(verdicts).refuses()
    for verdict in verdicts:
        if not (is_refused and (verdict.allowed or verdict.rule.is_provisional)):
            _tally(table, table.account(verdict.rule.label).number, verdict)
    return verdicts


def _look_up(table: Table, charge: Charge, now: int) -> Row:
    row = table.look_up(charge, now)
    is_foreign = row.drain != 0 and _expiry(row) != table.expiries[row.entry]
    has_more = table.bans_until[row.account] > now
    if (is_foreign or has_more) and not charge.rule.algorithm.holds_slot:
        side_tag = row.tag ^ side_of(charge.rule.label, charge.rule.window_us)[1]
        side = table.find(side_tag)
        expires, first_expires = table.expiries[side], table.expiries[row.entry]
        # After a rollback a shorter window has counted on, and may hold more than this one.
        is_later = now < first_expires < expires
        is_behind = is_later and _left(row, row) < _left(table.read(side, Counter()), row)
        if expires > now and not is_behind:
            table.read(side, row)
            row.stamp = row.stamp if row.count or row.extra else now
        if expires > now or is_foreign:
            row.side_tag = side_tag
    if has_more or charge.rule.ban_us:
        _fetch_ban(table, charge, row)
    return row


def _left(counter: Counter, row: Row) -> int:
    """What a counter leaves now, under the row's rule."""
    verdict = counter.at(row.rule, row.now_us)
    row.rule.algorithm.step(verdict, 0)
    return verdict.remaining


def _fetch_ban(table: Table, charge: Charge, row: Row) -> None:
    """Move a ban here from the same policy under another algorithm."""
    for sibling in table.siblings(charge.rule.label):
        tag = tag_of(charge.key, sibling)
        ban = _ban_at(table, tag, row.now_us)
        if tag != row.tag and ban.end_us > row.now_us:
            own = _ban_at(table, row.tag, row.now_us)
            _keep_ban(table, row, algorithms.joined(own, ban, row.rule, row.now_us))
            table.forget(tag ^ BAN_MARK)


def _expiry(row: Row) -> int:
    return min(row.rule.algorithm.expiry(row), NEVER)


def _rank_of(verdict: Verdict) -> int:
    if not verdict.allowed or verdict.rule.algorithm.holds_slot:
        return PROTECTED
    return HEAVY if 2 * verdict.remaining < verdict.rule.size else LIGHT


def _write(table: Table, row: Row) -> None:
    """Keep a counter until its whole allowance is back."""
    now, tag, entry, account = row.now_us, row.tag, row.entry, row.account
    expires = row.reset_us if row.ban is NO_BAN else _expiry(row)
    if row.side_tag and (first_expires := table.expiries[table.find(tag)]) > now:
        # It lasts as long as the first counter, so that it starts from that only once.
        tag, expires = row.side_tag, max(expires, first_expires)
        table.expect_bans(account, expires)
        account = table.account(side_of(row.rule.label, row.rule.window_us)[0]).number
    elif row.side_tag:  # It becomes the first counter.
        table.forget(row.side_tag)
    if expires <= now:
        table.forget(tag)
        return
    if not entry or table.tags[entry] != tag:  # A write since the look-up may have evicted it.
        entry = table.entry_for(tag, now)
    table.write(entry, row, expires, account, _rank_of(row))


def _tally(table: Table, account: int, verdict: Verdict) -> None:
    outcome = ALLOWED if verdict.allowed else SHADOW_LIMITED if verdict.rule.shadow else LIMITED
    if outcome == LIMITED or not verdict.rule.is_repeated:
        table.tallies[account * TALLIES_EACH + outcome] += 1


def _ban_at(table: Table, tag: int, now: int) -> Ban:
    """A ban's entry expires when it ends, and has a count of 1 if it was imposed."""
    entry = table.find(tag ^ BAN_MARK)
    if not entry:
        return NO_BAN
    stepped_back = max(0, table.stamps[entry] - now)  # The host's clock, since the last write.
    return Ban(table.expiries[entry] - stepped_back, table.counts[entry] > 0)


def _keep_ban(table: Table, row: Row, ban: Ban) -> None:
    if ban is not NO_BAN:
        entry = table.entry_for(row.tag ^ BAN_MARK, row.now_us)
        table.write(entry, Counter(row.now_us, ban.is_imposed), ban.end_us, row.account, PROTECTED)


def _was_reset_since(table: Table, row: Row, charged: Verdict) -> bool:
    if row.resets == charged.resets:
        return False
    note = table.find(row.tag ^ RESET_MARK)
    return table.expiries[note] > row.now_us and table.counts[note] > charged.resets
