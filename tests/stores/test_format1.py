"""Taking over a table of format 1.

Release 0.1.0 wrote `table-of-0.1.0.gz` with `POLICIES` at the time `THEN`. Under each algorithm the
keys 1 to 10 spent their own number, and "guesser" was banned.
"""

import fcntl
import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from limitgate import Limiter, Policy
from limitgate._stores.shm.directory import name_for, paths_of
from limitgate.testing import FakeClock
from tests.support.gates import write_policies

RATES = ["fixed-window", "sliding-window", "token-bucket"]
POLICIES = [
    *(Policy(each, 10, "3650d", algorithm=each) for each in RATES),
    Policy("banning", 1, 60, ban="3650d"),
]
THEN = 4_000_000_000
#: Where the table has the number of its entries, and its tallies.
USED, TALLIES = slice(144, 152), slice(320, 384_320)


@pytest.fixture
def old():
    path = Path(paths_of(name_for("counters shm://app", 1))[0])
    path.write_bytes(gzip.decompress(Path(__file__).with_name("table-of-0.1.0.gz").read_bytes()))
    return path


def start():
    return Limiter(POLICIES, store="shm://app", clock=FakeClock(THEN + 120))


def test_its_counts_bans_and_tallies_open_whole(old):
    limiter = start()
    for name in RATES:
        assert [limiter.peek(key, name).remaining for key in range(1, 11)] == [*range(9, -1, -1)]
    assert limiter.hit("guesser", "banning").retry_after == 3650 * 86400 - 120
    assert 'policy="fixed-window",outcome="allowed"} 10' in limiter.metrics()


def test_that_of_a_relative_policy_file_is_found_through_a_link(old, tmp_path):
    (release := tmp_path / "release").mkdir()
    (tmp_path / "current").symlink_to(release)
    write_policies(release / "p.json", {"name": RATES[0], "limit": 10, "window": "3650d"})
    old.rename(paths_of(name_for(f"counters file {release / 'p.json'}", 1))[0])
    script = "import limitgate; print(limitgate.Limiter.from_file('p.json').peek(3).remaining)"
    in_shell = ["sh", "-c", 'cd current && exec "$0" -c "$1"', sys.executable, script]
    assert subprocess.check_output(in_shell, cwd=tmp_path) == b"7\n"


def test_while_old_workers_use_it_it_is_only_read_and_nothing_is_counted_twice(old):
    content = old.read_bytes()
    with old.open("rb") as in_use:
        fcntl.flock(in_use, fcntl.LOCK_SH)
        first = start()
        assert first.hit(3, "fixed-window").remaining == 6
        assert start().hit(3, "fixed-window").remaining == 5
        assert old.read_bytes() == content
    assert start().hit(3, "fixed-window").remaining == 4


def test_it_stays_for_a_rollback_and_undoes_no_reset(old):
    content = old.read_bytes()
    start().reset("guesser", "banning")
    assert start().hit("guesser", "banning")
    assert old.read_bytes() == content


def test_what_a_rollback_counts_in_it_is_taken_over_too(old):
    content = bytearray(old.read_bytes())
    earlier = content.copy()
    earlier[USED] = bytes(8)
    earlier[TALLIES] = bytes(len(content[TALLIES]))
    old.write_bytes(earlier)
    with old.open("rb") as in_use:
        fcntl.flock(in_use, fcntl.LOCK_SH)
        limiter = start()
    assert limiter.peek("guesser", "banning") and limiter.hit("newcomer", "fixed-window")
    old.write_bytes(content)
    assert not start().peek("guesser", "banning")
    assert start().peek("newcomer", "fixed-window").remaining == 9


def test_one_with_another_secret_is_reported_once(old, caplog):
    content = old.read_bytes()
    old.unlink()
    assert start().hit(3, "fixed-window").remaining == 9
    old.write_bytes(content)
    assert [start().hit(3, "fixed-window").remaining for _ in range(2)] == [8, 7]
    assert caplog.text.count("cannot be added") == 1
