"""The host's clock steps back. Redis has a clock of its own."""

import pytest

from limitgate import Limiter, Policy
from limitgate._stores.shm.shared_file import SharedFile


@pytest.mark.parametrize("is_imposed", [True, False])
@pytest.mark.parametrize("store", ["memory", "shm", "file"], indirect=True)
def test_a_ban_keeps_its_length(make, clock, is_imposed):
    limiter = make(Policy("p", 1, 1, ban=None if is_imposed else 60))
    limiter.ban("k", 60) if is_imposed else (limiter.hit("k"), limiter.hit("k"))
    clock.advance(-3600)
    assert limiter.hit("k").retry_after == 60
    clock.advance(60)
    assert limiter.hit("k")


def test_a_table_on_disk_is_still_flushed(tmp_path, clock, monkeypatch):
    flushes = []
    monkeypatch.setattr(SharedFile, "flush_after", lambda _, delay_s: flushes.append(delay_s))
    limiter = Limiter("9/day", store=tmp_path.as_uri(), clock=clock, capacity=10)
    for step in 0, -3600, 1:
        clock.advance(step)
        limiter.hit("k")
    assert flushes == [1] * 3
