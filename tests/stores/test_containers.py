"""Containers that share their memory, and have a policy file at the same path."""

import json
import subprocess
import sys

import pytest

from limitgate._stores import mounts
from tests.support.gates import write_policies
from tests.support.servers import need

# Each line of input is a limit to write into the file and reload, or is empty.
APP = """
import limitgate, pathlib, re, sys
limiter, file = limitgate.Limiter.from_file("etc/p.json"), pathlib.Path("etc/p.json")
for line in sys.stdin:
    if line.strip():
        file.write_text(re.sub(r'"limit": \\d+', f'"limit": {line}', file.read_text()))
        limitgate.Limiter.from_file(file).reload()
    print([(each := limiter.hit("k")).limit, each.remaining], flush=True)
"""
OVERLAY = "mount -t overlay overlay -o lowerdir=$PWD/image,upperdir=$PWD/{0},workdir=$PWD/{0}~ etc"


@pytest.fixture
def container(tmp_path):
    """Runs `APP` after a shell command, in a mount namespace of its own."""
    for name in ("etc", "image", "a", "a~", "b", "b~"):
        (tmp_path / name).mkdir()
    unshare = [need("unshare"), "-rm", "sh", "-ec"]
    if subprocess.run([*unshare, OVERLAY.format("a")], cwd=tmp_path).returncode:
        pytest.skip("this system has no private mounts")

    def start(setup):
        command = [*unshare, f'{setup}; exec "$0" -c "$1"', sys.executable, APP]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=tmp_path, bufsize=0, **pipes)

    return start


def hit(running, new_limit=""):
    running.stdin.write(f"{new_limit}\n".encode())
    return json.loads(running.stdout.readline())


def test_containers_count_by_their_volumes(tmp_path, container):
    def on(volume, limit):
        """Its file is new, as after an edit."""
        draft = write_policies(tmp_path / "draft.json", {"limit": limit})
        draft.replace(tmp_path / volume / "p.json")
        return container(f"mount --bind {volume} etc")

    with on("a", 5) as a:
        assert hit(a) == [5, 4]
        with on("b", 9) as b, container("mount --bind a etc") as also_a:
            assert [hit(b), hit(a), hit(b), hit(also_a)] == [[9, 8], [5, 3], [9, 7], [5, 2]]
    with on("a", 6) as restarted:
        assert hit(restarted) == [6, 2]


@pytest.mark.parametrize(("entrypoint", "limit"), [("true", 5), ("cp own.json etc/p.json", 9)])
def test_containers_of_one_image_count_apart_and_through_a_restart(
    tmp_path, container, entrypoint, limit
):
    write_policies(tmp_path / "image" / "p.json", {"limit": 5})
    write_policies(tmp_path / "own.json", {"limit": 9})
    with container(f"{OVERLAY.format('b')}; {entrypoint}") as b:
        assert hit(b) == [limit, limit - 1]
        with container(OVERLAY.format("a")) as a:
            assert [hit(a), hit(b)] == [[5, 4], [limit, limit - 2]]
            assert [hit(a, new_limit=7), hit(b)] == [[7, 5], [limit, limit - 3]]
        # The device that it had goes to another mount.
        with container(f"mount -t tmpfs none b~; {OVERLAY.format('a')}") as restarted:
            assert hit(restarted) == [7, 4]


def test_chroots_have_their_own_files(tmp_path):
    code = """if True:
        import os, sys
        from limitgate._stores import mounts
        os.chroot(sys.argv[1])
        print(mounts.file_identity("/etc/p.json"))
    """
    unshare = [need("unshare"), "-r"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this system has no user namespaces")
    (tmp_path / "other").mkdir()
    command = [*unshare, sys.executable, "-c", code]
    roots = tmp_path, tmp_path, tmp_path / "other"
    one, again, other = (subprocess.check_output([*command, root]) for root in roots)
    assert one == again != other


HOST = "8:1 / / rw - ext4 /dev/sda1 rw"
IMAGE = "0:{} / / rw - overlay overlay rw,lowerdir=/l/{},upperdir=/u/{}"
VOLUME = "8:1 /pods/1/{} /etc/app/p.json ro - ext4 /dev/sda1 rw"


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ([IMAGE.format(50, "a", 1)], [IMAGE.format(51, "a", 1)], True),
        ([IMAGE.format(50, "a", 1)], [IMAGE.format(51, "a", 2)], False),
        ([IMAGE.format(50, "a", 1)], [IMAGE.format(50, "b", 2)], False),
        ([HOST], [HOST, "8:1 /etc /etc ro - ext4 /dev/sda1 rw"], True),
        ([VOLUME.format("a/p.json")], [VOLUME.format("b/p.json")], False),
        ([VOLUME.format("a/p.json")], [VOLUME.format("a/p.json//deleted")], True),
        (
            [VOLUME.format("a/..2026_01_02_03_04_05.678/p.json")],
            [VOLUME.format("a/..2026_02_02_03_04_05.123/p.json")],
            True,
        ),
    ],
)
def test_a_file_is_known_by_its_mount(monkeypatch, one, other, is_same):
    found = set()
    for lines in one, other:
        monkeypatch.setattr(mounts, "_mounts", lambda ls=lines: [f"2 1 {e}".split() for e in ls])
        found.add(mounts.file_identity("/etc/app/p.json"))
    assert (len(found) == 1) == is_same
