"""Who is refused most, counted in a fixed block of memory that a host's workers share.

Each of the last minutes has a table of small buckets. A newcomer to a full bucket takes one off its
lightest entry, and gets that entry once nothing is left of it. So a flood of distinct keys wears
down only itself, and a count may be too low but not too high.

There is no lock. Workers that meet on an entry may lose a refusal, or mix their writes, which a
checksum shows, so nobody is blamed for another's refusals.
"""

import struct
from collections.abc import Iterator
from typing import Final, NamedTuple

from xxhash import xxh3_64_intdigest

from limitgate._core.charges import Charge
from limitgate._core.view import Client
from limitgate._request.encoding import is_keyless
from limitgate._stores.base import Store

MINUTES: Final = 5
_MINUTE_US: Final = 60_000_000
_BUCKETS: Final = 512

# Positions of an entry's words. The first is the hash of the policy and the key.
_COUNT: Final = 1
_SEEN_US: Final = 2
_CHECKSUM: Final = 3
_RECORD: Final = 4
# The policy's seed, the key's alias if it is no address, the address, and whether a key is missing.
_RECORD_FORMAT: Final = struct.Struct("Q18p37p?")
_ENTRY_WORDS: Final = _RECORD + _RECORD_FORMAT.size // 8
_BUCKET_WORDS: Final = 4 * _ENTRY_WORDS

MEMORY_BYTES: Final = 8 * MINUTES * _BUCKETS * _BUCKET_WORDS


class Entry(NamedTuple):
    """One key's refusals by one policy, in one minute."""

    label: str
    #: Empty if the key is `address`.
    alias: bytes
    #: As `Client.key` has it. For any other key, that of one of its requests.
    address: bytes
    is_keyless: bool
    refusals: int
    seen_us: int


class Refusals:
    def __init__(self, memory: memoryview, secret: int) -> None:
        """Clients must not know `secret`, or they could aim at a bucket."""
        self._bytes = memory
        self._words = memory.cast("Q")
        self._secret = secret
        self._seeds: dict[str, int] = {}

    def count(self, charge: Charge, client: Client, store: Store, now_us: int) -> None:
        seed = self._seed_of(charge.rule.label)
        tag = xxh3_64_intdigest(charge.key, seed)
        minute = now_us // _MINUTE_US
        entry = lightest = (minute % MINUTES * _BUCKETS + tag % _BUCKETS) * _BUCKET_WORDS
        end, least = entry + _BUCKET_WORDS, -1
        while entry < end:
            count = 0
            if self._words[entry + _SEEN_US] // _MINUTE_US == minute:
                count = self._words[entry + _COUNT]
                if self._words[entry] == tag:
                    self._words[entry + _COUNT] = count + 1
                    self._words[entry + _SEEN_US] = now_us
                    return
            if least < 0 or count < least:
                lightest, least = entry, count
            entry += _ENTRY_WORDS
        if least:
            self._words[lightest + _COUNT] = least - 1
        else:
            alias = b"" if is_address(charge.key, client) else store.keys.alias(charge)
            record = _RECORD_FORMAT.pack(seed, alias, client.key, is_keyless(charge.key))
            self._enter(lightest, tag, record, now_us)

    def entries(self, labels: list[str], now_us: int) -> Iterator[Entry]:
        """Those of these policies, from this minute and the ones before it."""
        by_seed = {self._seed_of(label): label for label in labels}
        # Workers go on writing, so a checksum can only vouch for a copy.
        data = bytes(self._bytes)
        for tag, count, seen_us, checksum, record in struct.iter_unpack(
            f"{_RECORD}Q{_RECORD_FORMAT.size}s", data
        ):
            is_recent = abs(now_us // _MINUTE_US - seen_us // _MINUTE_US) < MINUTES
            if count and is_recent and checksum == xxh3_64_intdigest(record, tag):
                seed, alias, address, lacks_key = _RECORD_FORMAT.unpack(record)
                if seed in by_seed:
                    yield Entry(by_seed[seed], alias, address, lacks_key, count, seen_us)

    def _seed_of(self, label: str) -> int:
        seed = self._seeds.get(label)
        if seed is None:
            name = label.encode(errors="surrogatepass")
            seed = self._seeds[label] = xxh3_64_intdigest(name, self._secret)
        return seed

    def _enter(self, entry: int, tag: int, record: bytes, now_us: int) -> None:
        self._words[entry + _COUNT] = 1
        self._words[entry + _SEEN_US] = now_us
        self._words[entry] = tag
        self._words[entry + _CHECKSUM] = xxh3_64_intdigest(record, tag)
        self._bytes[8 * (entry + _RECORD) : 8 * (entry + _ENTRY_WORDS)] = record


def is_address(key: bytes, client: Client) -> bool:
    """Whether a request is counted by its client's address, which is no secret."""
    return key == client.key or is_keyless(key)
