"""Where everything lies in a table of format 2.

    region header | words | accounts | entries | chain heads, links and queues | notes

An account is what the table knows of one policy. An entry is a counter or a ban. Both are known by
a number from 1, so that zeroed memory is an empty table.
"""

from typing import Final

from limitgate._stores.shm.region import BODY_AT

# Positions of single words.
SECRET: Final = BODY_AT // 8  # Seeds the hash, so that clients cannot aim at a chain or a counter.
CHECK_AT: Final = SECRET + 1  # When the file is next checked for having been deleted.
EVICTIONS: Final = SECRET + 2
STORE_ERRORS: Final = SECRET + 3
STORE_FAILED_AT: Final = SECRET + 4
RESETS: Final = SECRET + 5
ACCOUNTS: Final = SECRET + 6  # How many accounts are open.
INSERTS: Final = SECRET + 7  # Up to the capacity, this is also the last entry ever used.
HAND: Final = SECRET + 8  # Where the search for an expired entry goes on.
SEARCHED_AT: Final = SECRET + 9  # When such a search last found nothing.
LARGEST: Final = SECRET + 10  # The account that holds the most entries.
EPOCH: Final = SECRET + 11  # The epoch of the latest insertion, as it stands in an entry's marks.
STEP: Final = SECRET + 12  # How far the write under way has come, or 0.
WRITTEN: Final = SECRET + 13  # The entry that it is for.
JOURNAL: Final = SECRET + 14  # Its five words.
TAKEN_OVER: Final = SECRET + 30  # The `fingerprint` of the table of format 1, when last merged.
#: These count events, and are named as in the metrics.
EVENTS: Final = {
    "store_errors": STORE_ERRORS,
    "unreported": SECRET + 28,
    "missing_values": SECRET + 29,
    "denials": SECRET + 31,
}
# These are for the ledger's table.
NOTE_WORDS: Final = SECRET + 22  # How many words of notes each entry has.
CLOCK_OFFSET: Final = SECRET + 32  # How far Redis's clock is ahead of this host's.
VERSION: Final = SECRET + 19  # The ledger's latest version.
OWED_AT: Final = SECRET + 20  # The version of the latest debt.
PAID_AT: Final = SECRET + 21  # A version up to which all debts are known to be paid.
OLD_QUEUE: Final = SECRET + 33, SECRET + 34  # The ends of release 0.2.0's queue of debtors.

MOST_ACCOUNTS: Final = 12_000
#: An account has a seed, and a tally of each of these.
OUTCOMES: Final = ("allowed", "limited", "shadow_limited")
ALLOWED: Final = 0
LIMITED: Final = 1
SHADOW_LIMITED: Final = 2
TALLIES_EACH: Final = 3

#: An account keeps its entries in a queue for each rank, and they are evicted from the lowest.
LIGHT: Final = 0
HEAVY: Final = 1
PROTECTED: Final = 2
RANKS: Final = 3
QUEUES: Final = (MOST_ACCOUNTS + 1) * RANKS

# An entry's words are its tag, stamp, count, extra, marks and expiry. Its marks hold the counter's
# drain, above the epoch in which the entry joined its queue, above the number of that queue.
ENTRY_WORDS: Final = 6
DRAIN_SHIFT: Final = 23
EPOCH_SHIFT: Final = 16
EPOCHS: Final = 128
PLACE_MASK: Final = (1 << DRAIN_SHIFT) - 1
QUEUE_MASK: Final = (1 << EPOCH_SHIFT) - 1

#: XORed into a counter's tag, these give the tags of its ban and of the note of its last reset.
BAN_MARK: Final = 0x9E3779B97F4A7C15
RESET_MARK: Final = 0xC2B2AE3D27D4EB4F

# Offsets in bytes.
SEEDS_AT: Final = 512
TALLIES_AT: Final = SEEDS_AT + 8 * (MOST_ACCOUNTS + 1)
BANS_AT: Final = TALLIES_AT + 8 * TALLIES_EACH * (MOST_ACCOUNTS + 1)
HOLDINGS_AT: Final = BANS_AT + 8 * (MOST_ACCOUNTS + 1)
LENGTHS_AT: Final = HOLDINGS_AT + 4 * (MOST_ACCOUNTS + 1)
ENTRIES_AT: Final = LENGTHS_AT + 4 * QUEUES

#: An entry's words, a chain head, a link in its chain, and two in its queue.
COUNTER_BYTES: Final = 8 * ENTRY_WORDS + 4 * 4


def side_of(label: str, window_us: int) -> tuple[str, int]:
    """The label of the account for a window's side counters, and what is XORed into their tags."""
    return f"{label}\n{window_us}", window_us * 0xD6E8FEB86659FD93 % 2**64


def size_for(capacity: int, note_words: int = 0) -> int:
    return ENTRIES_AT + (capacity + 1) * (COUNTER_BYTES + 8 * note_words) + QUEUES * 8


def capacity_of(size: int, note_words: int = 0) -> int:
    return (size - size_for(0, note_words)) // (COUNTER_BYTES + 8 * note_words)
