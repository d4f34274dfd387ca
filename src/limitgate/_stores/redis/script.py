"""Talking to decide.lua: the names of keys, and the bytes that go in and come out.

A key is `limitgate:VERSION:NAMESPACE:POLICY:ALGORITHM:{HASH}`. Cluster places a key by what is in
braces, so all counters of one key value are on one shard, and values spread over all shards.
"""

import functools
import struct
import time
from binascii import hexlify
from hashlib import blake2s, sha1
from importlib import resources
from typing import Final
from urllib.parse import quote

from limitgate._core.algorithms import CalendarWindow, is_in_force
from limitgate._core.charges import Ban, Charge, Correction, Verdict
from limitgate._core.fingerprints import ALIAS
from limitgate._stores.redis.connection import pack_command
from limitgate._stores.remote import DECIDE, PAY, RAN, SETTLE, Item, Job, Payment

#: The version of the keys' names and values.
_FORMAT_VERSION: Final = 1
_HASH_DIGITS: Final = 32

_SOURCE: Final = resources.files(__package__).joinpath("decide.lua").read_bytes()
_SHA: Final = sha1(_SOURCE, usedforsecurity=False).hexdigest().encode()

# The input starts with the time, or 0 for the server's, and a deadline, or 0 for none. A byte each
# then tells whether the batch does more than decide, and whether it uses each algorithm.
_pack_start: Final = struct.Struct("<2dQ").pack
_START_BYTES: Final = 24
_USED: Final = 1
# Then, for each key: its operation, whether it is the last of its job, its rule's algorithm,
# shadow, limit, size, window, ban and longest wait, and the amount.
_pack_charge: Final = struct.Struct("<4B6d").pack
# The script knows no time zone, so a calendar adds the starts of the periods around the server's
# time, as far as we know it. If that is outside them, the script says that it is late.
_pack_periods: Final = struct.Struct("<4d").pack
# A correction adds the stamp, count, extra and resets of the verdict that it corrects.
_pack_correction: Final = struct.Struct("<4d").pack
# A payment adds its stamp, more, less, expected, ban, resets, version and expiry. On the way in and
# out, a ban is the time at which it ends, negated if it was imposed. The payments' receipts are the
# last keys, in reverse order.
_pack_payment: Final = struct.Struct("<8d").pack

# The output is a verdict for each key, which starts with the time. An admitted cost's wait is
# negated. A script that is late gives the time alone.
_TIME_BYTES: Final = 8
_VERDICT_BYTES: Final = 80
_unpack_time: Final = struct.Struct("<q").unpack_from
_unpack_verdict: Final = struct.Struct("<10q").unpack_from


def digest(key: bytes) -> bytes:
    """Not the table's quick hash: hosts share no secret, so this one must resist collisions."""
    return key[1:] if key.startswith(ALIAS) else blake2s(key).digest()[:16]


def key_start(label: str) -> bytes:
    """A label's scope is empty on a named store."""
    names = ":".join(quote(name, safe="/") for name in label.split("\n")[1:])
    return f"limitgate:{_FORMAT_VERSION}:{names}:{{".encode()


@functools.lru_cache(16_384)
def _key_opening(label: str) -> bytes:
    """What comes before a key's hash in Redis's protocol."""
    start = key_start(label)
    return b"$%d\r\n%b" % (len(start) + _HASH_DIGITS + len(b"}"), start)


@functools.lru_cache(1024)
def _openings(key_count: int, input_bytes: int, with_source: bool) -> tuple[bytes, bytes]:
    """What comes before the keys, and before the input. To write out the numbers is slow."""
    words = (b"EVAL", _SOURCE) if with_source else (b"EVALSHA", _SHA)
    first_words = pack_command((*words, key_count)).partition(b"\r\n")[2]
    return b"*%d\r\n%b" % (key_count + 4, first_words), b"$%d\r\n" % input_bytes


def command(jobs: list[Job], now: int, deadline: int, about: int, with_source: bool) -> bytes:
    """A call of the script. `about` is the server's time as far as we know it, or 0."""
    parts, charges, receipts, uses, size = [b""], [], [], 0, _START_BYTES
    for job in jobs:
        if job.operation != DECIDE:
            uses |= _USED
        for item in job.items:
            rule = item.charge.rule
            uses |= _USED << 8 * rule.algorithm.code
            parts.append(_key_opening(rule.label))
            parts.append(hexlify(item.digest))
            parts.append(b"}\r\n")
            data = _encode(item.charge, job.operation, item is job.items[-1], about)
            charges.append(data)
            size += len(data)
            if job.operation == PAY:
                receipts.append(_receipt_key(item))
    parts[0], input_opening = _openings(len(charges) + len(receipts), size, with_source)
    parts += receipts[::-1]
    parts.append(input_opening)
    parts.append(_pack_start(now, deadline, uses))
    parts += charges
    parts.append(b"\r\n")
    return b"".join(parts)


#: These read the clock, as they are late. They need no more rights than a decision.
PROBE: Final = command([], 0, 1, 0, False)
PROBE_WITH_SOURCE: Final = command([], 0, 1, 0, True)


def _receipt_key(item: Item) -> bytes:
    """In Redis's protocol. It is in the counter's slot."""
    assert isinstance(item.charge, Payment)
    start = key_start(item.charge.rule.label).removesuffix(b"{")
    key = b"%bpaid:%b:{%b}" % (start, item.charge.receipt, hexlify(item.digest))
    return b"$%d\r\n%b\r\n" % (len(key), key)


def _encode(charge: Charge, operation: int, is_last: bool, about: int) -> bytes:
    rule = charge.rule
    data = _pack_charge(
        operation,
        is_last,
        rule.algorithm.code,
        rule.shadow,
        rule.limit,
        rule.size,
        rule.window_us,
        rule.ban_us,
        rule.max_wait_us,
        charge.cost,
    )
    if isinstance(rule.algorithm, CalendarWindow):
        data += _pack_periods(*rule.algorithm.calendar.around(about or time.time_ns() // 1000))
    if isinstance(charge, Correction):
        charged = charge.charged
        data += _pack_correction(charged.stamp, charged.count, charged.extra, charged.resets)
    elif operation == PAY:
        assert isinstance(charge, Payment)
        ban = -charge.ban.end_us if charge.ban.is_imposed else charge.ban.end_us
        amounts = charge.stamp, charge.more, charge.less, charge.expected
        data += _pack_payment(*amounts, ban, charge.resets, charge.version, charge.until)
    return data


def is_reply(reply: object) -> bool:
    return isinstance(reply, bytes) and len(reply) >= _TIME_BYTES


def time_of(reply: bytes) -> int:
    now: int = _unpack_time(reply)[0]
    return now


def was_late(reply: bytes) -> bool:
    return len(reply) == _TIME_BYTES


def take_reply(jobs: list[Job], reply: bytes) -> int:
    """Fill in the jobs' items. Gives the server's time."""
    at = 0
    for job in jobs:
        is_refused = False
        for item in job.items:
            verdict = _decode(item, reply, at)
            is_refused |= verdict.refuses()
            at += _VERDICT_BYTES
            if item.failure is None:  # Otherwise this peek stands in for a decision that failed.
                item.fate = RAN
        if job.operation == SETTLE or (job.operation == DECIDE and not is_refused):
            for item in job.items:
                item.is_applied = item.verdict is not None and item.verdict.allowed
    return verdict.now_us


def _decode(item: Item, reply: bytes, at: int) -> Verdict:
    numbers = _unpack_verdict(reply, at)
    now, wait, remaining, reset, stamp, count, extra, drain, resets, ban = numbers
    verdict = item.verdict = Verdict(item.charge.rule, now)
    verdict.stamp, verdict.count, verdict.extra, verdict.drain = stamp, count, extra, drain
    verdict.resets = resets
    if wait > 0:
        verdict.refuse(wait, remaining, reset)
    else:
        verdict.admit(remaining, reset)
        verdict.wait_us = -wait
    if ban:
        item.ban = Ban(abs(ban), ban < 0)
        if wait > 0 and is_in_force(item.ban, verdict.rule, now):
            verdict.ban = item.ban
    return verdict
