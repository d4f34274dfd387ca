"""Which file a path means, among containers that share their memory and not their files.

An inode would not tell, as editors and ConfigMaps replace it. Nor would a host name, which the
containers of a pod share. The mount that holds the file does, and a restart gets the same one.
Whether a container has written the file plays no part: an edit would cut its processes apart.
"""

import os
import re

# A ConfigMap's directory for one version, and the mark of a mounted file that has been replaced.
_PASSING_PARTS = re.compile(r"/\.\.[0-9_.]+(?=/)|//deleted$")
_ESCAPE = re.compile(r"\\([0-7]{3})")
_LAYERS = re.compile(r"(?:lower|upper)dir\+?=[^,]*")


def file_identity(path: str) -> str:
    """Equal for the processes that mean the same file by this absolute path."""
    real, found, longest = os.path.realpath(path) + "/", "", -1
    for fields in _mounts():
        device, root, point = fields[2], _unescaped(fields[3]), _unescaped(fields[4]).rstrip("/")
        if real.startswith(point + "/") and len(point) >= longest:
            # A container's root is a new device at each start, but keeps its writable layer.
            volume = " ".join(_LAYERS.findall(fields[-1])) or device
            found, longest = f"{volume} {_moved(_PASSING_PARTS.sub('', root), point)}", len(point)
    return f"{path} {found or _root_directory()}"


def _root_directory() -> str:
    """In a chroot or a jail, no mount that a process can see holds its files."""
    root = os.stat("/")
    return f"{root.st_dev} {root.st_ino}"


def _moved(root: str, point: str) -> str:
    """What a mount changes in a path. To bind a directory on itself, as systemd does, nothing."""
    source, target = root.rstrip("/").split("/"), point.split("/")
    while source and target and source[-1] == target[-1]:
        del source[-1], target[-1]
    return f"{'/'.join(source)} {'/'.join(target)}"


def _mounts() -> list[list[str]]:
    try:
        with open("/proc/self/mountinfo", "rb") as file:
            return [os.fsdecode(line.rstrip(b"\n")).split(" ") for line in file]
    except (FileNotFoundError, PermissionError):
        return []


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 8)), text)
