import os
import random

import pytest

from limitgate._config import files
from limitgate._replay import logs
from limitgate._replay.entries import LogError
from limitgate._replay.reader import Hints
from limitgate._replay.run import Replay
from tests.support.gates import write_policies

START = 1_800_000_000


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(logs, "REORDERED_LINES", 200)
    monkeypatch.setattr(logs, "_BATCH_LINES", 20)


def write(path, seconds, encoding="utf-8"):
    line = '{"time": %d, "client": "203.0.113.7", "method": "GET", "path": "/"}\n'
    path.write_text("".join(line % (START + each) for each in seconds), encoding)
    return str(path)


def test_many_logs_are_merged_with_few_open_and_few_lines_waiting(tmp_path):
    generator, paths = random.Random(1), []
    for number in range(200):
        seconds = [number // 2 * 100 + generator.randrange(100) for _ in range(50)]
        paths.append(write(tmp_path / str(number), seconds))
    paths.append(write(tmp_path / "sparse", range(0, 10_000, 100), "utf-16"))
    generator.shuffle(paths)
    read, times, descriptors = [], [], []
    for entry in logs.Logs(paths, Hints(), read.append):
        times.append(entry.time_us)
        if len(times) % 100 == 0:
            descriptors.append(len(os.listdir("/proc/self/fd")))
            assert len(read) * 17 - len(times) < 600
    assert len(times) == 10_100
    assert times == sorted(times)
    assert max(descriptors) - min(descriptors) < 10
    assert sum(read) == sum(map(os.path.getsize, paths))


def test_logs_that_were_joined_out_of_order_are_refused(tmp_path):
    settings = files.load(str(write_policies(tmp_path / "p.json", {})))

    def run(*seconds):
        return Replay(settings).run(logs.Logs([write(tmp_path / "log", seconds)], Hints(), int))

    with pytest.raises(LogError, match="of 2,000 requests are too far out of order"):
        run(*range(1000, 2000), *range(1000))
    assert run(*range(1, 1000), 0).notes[0].startswith("1 of 1,000 requests are too far")
    assert run(*range(1000, 0, -1)).notes == []
