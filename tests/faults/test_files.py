"""Shared memory that is full, missing, damaged, deleted or someone else's."""

import os
import random
import shutil
import struct
import subprocess
import sys
import uuid

import pytest

from limitgate import Limiter, Policy, StoreUnavailable
from limitgate._stores.shm import directory, layout, region
from tests.support.gates import cli, write_policies
from tests.support.servers import python

HIT = (
    "from limitgate import Limiter; print(Limiter('5/hour', store='shm://app').hit('k').remaining)"
)


def table_in(folder):
    [path] = [each for each in folder.iterdir() if not each.suffix]
    return path


@pytest.mark.parametrize("mount", ["-t tmpfs -o size=1m", "-t tmpfs -o ro", "missing"])
def test_without_a_usable_dev_shm_processes_share_through_tmp(monkeypatch, mount):
    monkeypatch.delenv("LIMITGATE_RUNTIME_DIR")
    unshare = [shutil.which("unshare") or "false", "-rm", "sh", "-ec"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this system has no private mounts")
    spoil = "mount -t tmpfs none /dev" if mount == "missing" else f"mount {mount} none /dev/shm"
    hit = HIT.replace("app", name := uuid.uuid4().hex)
    reset = hit.replace(".hit('k').remaining", ".reset('k')")
    script = f'{spoil}; "$0" -c "$1"; "$0" -c "$1"; "$0" -c "$2"'
    command = [*unshare, script, sys.executable, hit, reset]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["4", "3", "None"], done.stderr
    os.unlink(os.path.join("/tmp", directory.name_for(f"counters shm://{name}")))


def test_a_chosen_directory_that_cannot_be_used_is_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LIMITGATE_RUNTIME_DIR", str(tmp_path / "file" / "below"))
    with pytest.raises(StoreUnavailable, match=r"file/below.*Not a directory.*17\.0 MB free"):
        Limiter("1/hour", store="shm://app")


@pytest.mark.parametrize("size", [0, 10, 500_000])
def test_a_table_that_was_truncated_is_built_anew(runtime_dir, size):
    python(HIT)
    os.truncate(table_in(runtime_dir), size)
    assert [python(HIT), python(HIT)] == ["4", "3"]


@pytest.mark.parametrize("seed", range(20))
def test_a_table_with_random_damage_goes_on_counting(seed, clock):
    generator = random.Random(seed)
    limiter = Limiter([Policy("a", 5, 60, ban=60), Policy("b", 9, 60)], capacity=50, clock=clock)
    for key in range(200):
        limiter.hit(key, ["a", "b"])
    memory = limiter._engine.store.table.region.memory
    spans = [(layout.CHECK_AT * 8, layout.SEEDS_AT), (layout.ENTRIES_AT, layout.ENTRIES_AT + 3500)]
    for start, end in spans * 8:
        at, length = generator.randrange(start, end), generator.choice([1, 4, 8])
        memory[at : at + length] = generator.randbytes(length)
    for key in range(400):
        limiter.hit(key, ["a", "b"])
    # The damage may only come to light, and the table be built anew, during these.
    assert 5 <= sum(limiter.hit("new", "a").allowed for _ in range(30)) <= 10


def test_workers_forked_after_a_truncation_live_and_share_again(runtime_dir):
    code = """
        import os
        from limitgate import Limiter
        limiter = Limiter("5/hour", store="shm://app")
        limiter.hit("k")
        os.truncate(limiter._engine.store.table.region.path, 1000)
        for _ in range(2):
            if not os.fork():
                print(limiter.hit("k").remaining, flush=True)
                os._exit(0)
            assert os.wait()[1] == 0
    """
    assert python(code).split() == ["4", "3"]


def test_a_table_that_is_deleted_in_use_comes_back_with_its_counts(runtime_dir, lock_kind, clock):
    clock.now = 4_000_000_000
    first, second = (Limiter("5/hour", store="shm://app", clock=clock) for _ in range(2))
    first.hit("k")
    for path in runtime_dir.iterdir():
        path.unlink()
    assert second.hit("k").remaining == 3
    clock.advance(1.1)
    assert [first.hit("k").remaining, second.hit("k").remaining] == [2, 1]
    assert python(HIT.replace("app'", "app', clock=lambda: 4_000_000_002")) == "0"


def test_reloads_work_again_after_their_file_is_deleted(tmp_path, runtime_dir, monkeypatch):
    monkeypatch.setattr("limitgate._engine.reloading._CHECK_EVERY_S", 0)
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    limiter = Limiter.from_file(file := write_policies(tmp_path / "p.json", {"limit": 2}))
    for path in runtime_dir.iterdir():
        path.unlink()
    assert limiter.hit("k").limit == 2
    write_policies(file, {"limit": 3})
    assert cli("reload", file).stdout == "Reloaded: version 2.\n"
    assert limiter.hit("k").limit == 3


def test_a_table_of_another_format_version_is_neither_read_nor_removed(runtime_dir):
    python(HIT)
    path = table_in(runtime_dir)
    newer = path.with_name(path.name.replace("limitgate2", "limitgate3"))
    newer.write_bytes(content := path.read_bytes().replace(region.MAGIC, b"limitgate 3"))
    path.unlink()
    assert python(HIT) == "4"
    assert newer.read_bytes() == content


def test_a_lock_that_a_reboot_left_held_is_renewed(runtime_dir):
    python(HIT)
    with table_in(runtime_dir).open("rb+") as file:
        file.seek(region.MUTEX_AT)
        file.write(struct.pack("i", 1))  # Held by a thread that the kernel knows nothing of.
    assert python(HIT) == "3"


@pytest.mark.parametrize("trap", ["another user's file", "a link"])
def test_a_planted_file_is_passed_over_untouched(tmp_path, runtime_dir, monkeypatch, trap):
    monkeypatch.setattr(directory, "directories", lambda: [str(tmp_path), str(runtime_dir)])
    planted, victim = tmp_path / directory.name_for("counters shm://app"), tmp_path / "victim"
    victim.write_text("precious")
    if trap == "a link":
        os.symlink(victim, planted)
    else:
        if os.geteuid():
            pytest.skip("only root can make another user's file")
        os.link(victim, planted)
        os.chown(victim, 65534, 65534)
    assert Limiter("5/hour", store="shm://app").hit("k").remaining == 4
    assert table_in(runtime_dir)
    assert victim.read_text() == "precious"


def test_each_user_has_their_own_tables(runtime_dir):
    if os.geteuid():
        pytest.skip("only root can become another user")
    runtime_dir.chmod(0o1777)
    as_nobody = f"import os, limitgate; os.setuid(65534); {HIT}"
    assert [python(HIT), python(as_nobody), python(as_nobody), python(HIT)] == ["4", "4", "3", "3"]


def test_without_descriptors_counting_goes_on_and_a_start_says_why(tmp_path):
    code = """
        import os, resource, sys, time
        from limitgate import Limiter, StoreUnavailable
        limiter, other = Limiter.from_file(sys.argv[1]), Limiter.from_file(sys.argv[1])
        open(sys.argv[1], "w").write('{"policies": [{"name": "p0", "limit": 7, "window": 60}]}')
        other.reload()
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        print(limiter.hit("k").remaining)
        try:
            Limiter("1/hour", store="shm://new")
        except StoreUnavailable as error:
            print("Too many open files" in str(error))
    """
    assert python(code, write_policies(tmp_path / "p.json", {})).split() == ["6", "True"]
