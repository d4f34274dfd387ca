"""The file:// store."""

import mmap
import os
import shutil

import pytest

from limitgate import Limiter, Policy, PolicyError, StoreUnavailable
from limitgate._stores.shm import layout, region
from tests.support.servers import python, wait_until

OPEN = """
    import os, sys
    from limitgate import Limiter
    limiter = Limiter("100/year", calendar="UTC", name="quota", store={url!r}, capacity=100)
"""


def run(directory, code):
    return python(OPEN.format(url=directory.as_uri()) + f"    {code}").split()


def test_counts_and_bans_outlast_their_processes_and_shared_memory(tmp_path, runtime_dir):
    directory = tmp_path / "my limits" / "app"
    run(directory, "limiter.hit('k', cost=30); limiter.ban('bad', '1h'); os._exit(0)")
    assert not list(runtime_dir.iterdir())
    assert run(directory, "print(limiter.hit('k').remaining, limiter.hit('bad').allowed)") == [
        "69",
        "False",
    ]


def test_after_a_power_cut_the_counters_open_whatever_became_of_their_links(tmp_path):
    run(tmp_path, "[limiter.hit(n, cost=n) for n in range(1, 51)]; limiter.ban('bad', '1h')")
    [path] = tmp_path.iterdir()
    with path.open("rb+") as file, mmap.mmap(file.fileno(), 0) as memory:
        links_at = layout.ENTRIES_AT + 101 * layout.ENTRY_WORDS * 8
        memory[links_at:] = bytes(len(memory) - links_at)
        memory[region.MUTEX_AT : region.MUTEX_AT + 4] = (1).to_bytes(4, "little")  # It was held.
        memory[region._BOOT] = b"last"
    code = "print(*[limiter.peek(n).remaining for n in [*range(1, 51), 'bad']])"
    assert run(tmp_path, code) == [*map(str, range(99, 49, -1)), "0"]


def test_a_write_reaches_the_disk_soon_after(tmp_path, monkeypatch):
    limiter, synced = Limiter("5/hour", store=tmp_path.as_uri(), capacity=10), []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))
    limiter.hit("k")
    [path] = tmp_path.iterdir()
    wait_until(lambda: path.stat().st_ino in synced)


def test_a_file_in_the_way_is_left_alone(tmp_path):
    (path := tmp_path / "limits").write_text("precious")
    with pytest.raises(StoreUnavailable, match="must name a directory"):
        Limiter("5/hour", store=path.as_uri())
    assert path.read_text() == "precious"


@pytest.mark.parametrize("url", ["file://limits", "file:limits", "file:///", "file:///a?b=1"])
def test_the_path_must_be_whole(url):
    with pytest.raises(PolicyError, match="write file:///var/lib"):
        Limiter("5/hour", store=url)


def test_a_day_or_longer_needs_a_named_store(tmp_path):
    (path := tmp_path / "p.json").write_text(
        '{"policies": [{"name": "p", "limit": 1, "window": 1}]}'
    )
    code = f"""
        import pathlib
        from limitgate import Limiter, PolicyError
        Limiter("5/hour", calendar="UTC", capacity=1)
        limiter, path = Limiter.from_file({str(path)!r}, capacity=1), pathlib.Path({str(path)!r})
        daily = '"window": "1d", "calendar": "UTC"'
        path.write_text(path.read_text().replace('"window": 1', daily))
        for attempt in (lambda: Limiter("5/day", calendar="UTC"), limiter.reload):
            try:
                attempt()
            except PolicyError as error:
                print(error)
    """
    assert python(code).count("file:///var/lib/app/limits") == 2
    assert Limiter(Policy("p", 5, "1d", calendar="UTC")).hit("k")  # A test needs none.


def test_metrics_do_not_put_a_deleted_store_back(tmp_path):
    limiter = Limiter("5/hour", store=(directory := tmp_path / "limits").as_uri(), capacity=10)
    limiter.hit("k")
    shutil.rmtree(directory)
    assert 'outcome="allowed"} 1' in limiter.metrics()
    assert not directory.exists()
