"""The parts of the gate's processes that need no running gate."""

import os

import pytest

from limitgate._gate import scoreboard
from limitgate._gate.logs import LogWriter
from limitgate._gate.process import resources
from limitgate._gate.scoreboard import Scoreboard
from limitgate._gate.watched_files import WatchedFile
from tests.support.fake_gate import FakeGate
from tests.support.servers import python, wait_until

V1 = "2:memory:/box\n1:cpu,cpuacct:/docker/box\n0::/\n"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "200000 100000"}, 2),
        ("0::/\n", {"cpu.max": "50000 100000"}, 1),
        ("0::/\n", {"cpu.max": "250000 100000"}, 3),
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/box\n", {"pod/cpu.max": "400000 100000", "pod/box/cpu.max": "max 100000"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        (None, {}, 64),
    ],
)
def test_workers_go_by_the_quota_on_a_host_of_64(
    tmp_path, monkeypatch, membership, files, expected
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.cores(tmp_path) == expected


def test_a_watched_file_is_reported_once_it_is_still_and_only_if_its_text_differs(tmp_path):
    (file := tmp_path / "p.toml").write_text("old")
    watched = WatchedFile(str(file))
    file.write_text("half")
    assert not watched.has_changed(0)
    file.write_text("half and the rest")
    assert [watched.has_changed(now) for now in (1, 1.1, 2, 3)] == [False, False, True, False]
    os.utime(file, (1, 1))
    assert [watched.has_changed(now) for now in (4, 5)] == [False, False]


def test_every_line_for_a_paused_reader_is_either_written_whole_or_counted():
    (reading, writing), [scores] = os.pipe(), Scoreboard(1, 0).rows
    writer, line = LogWriter(writing, scores, scoreboard.DROPPED_MESSAGES), b"x" * 99 + b"\n"
    for _ in range(100):
        writer.write(line * 1000)
    kept = 100_000 - scores.words[scoreboard.DROPPED_MESSAGES]
    assert 40_000 < kept < 45_000
    with open(reading, "rb") as pipe:
        assert pipe.read(kept * 100) == line * kept
    writer.write(line * 7)  # The reader has gone.
    wait_until(lambda: scores.words[scoreboard.DROPPED_MESSAGES] == 100_000 - kept + 7)
    writer.close(10)
    os.close(writing)


def test_a_stuck_worker_is_killed_and_replaced():
    code = """
        import os, time
        from limitgate._gate.process import workers
        from limitgate._gate.scoreboard import Scoreboard

        now = time.monotonic()
        workers.time = type("Clock", (), dict(monotonic=lambda: now))
        stuck = workers.Workers(Scoreboard(1, 0).rows, lambda pipe, _: os.read(pipe, 1))
        stuck.supervise()
        now += 3600  # Everything was suspended, which is no worker's fault.
        for _ in range(30):
            stuck.supervise()
            print(stuck.stuck, end="")
            now += 1
        while not stuck.restarts:
            stuck.supervise()
            time.sleep(0.01)
        print("", stuck.running, stuck.stuck)
    """
    assert python(code, timeout=30) == "0" * 5 + "1" * 25 + " 1 0"


def test_a_latency_on_a_bound_belongs_to_that_bucket():
    scores = (service := FakeGate().service).scores
    for latency_us in (0, 1000, 1001, 10**9):
        service.record_latency(latency_us)
    buckets = scores.words[scoreboard.LATENCY_BUCKETS :][: len(scoreboard.BOUNDS_US) + 1].tolist()
    assert (buckets[:2], sum(buckets[2:-1]), buckets[-1]) == ([2, 1], 0, 1)
