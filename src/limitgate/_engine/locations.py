"""The absolute path by which a policy file is known.

A deploy that swaps a link, such as `current`, must leave that path as it is. The system tells only
where the working directory really lies, so its spelling is taken from the shell or the server.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import PurePath

from limitgate._engine import homes
from limitgate._stores import choice, mounts


def absolute(path: str | os.PathLike[str]) -> str:
    """Unless the path names a link itself, this is the one that the file's running users have."""
    given = os.path.abspath(path)
    if not choice.CAN_SHARE or (os.path.isabs(path) and _place_of(given) != os.path.split(given)):
        return given
    from limitgate._stores.shm import board

    links = () if os.path.isabs(path) or os.pardir in PurePath(path).parts else _links_to_releases()
    own = [*(os.path.abspath(os.path.join(link, path)) for link in links), given]
    for spelled in own:
        if board.exists(mounts.file_identity(spelled)):
            return spelled
    in_use = sorted(os.fsdecode(home.path) for home in homes.published())
    return next(each for each in (*in_use, *own) if _place_of(each) == _place_of(given))


def _links_to_releases() -> Iterator[str]:
    """Those that lead to the working directory, or to one beside it.

    A worker that starts between a swap and the reload is still in the release before.
    """
    for named in filter(os.path.isabs, (os.environ.get("PWD", ""), *map(str, sys.path))):
        target = os.path.realpath(named)
        is_beside = os.path.dirname(target) == os.path.dirname(os.getcwd())
        if is_beside and target != os.path.abspath(named):
            yield named


def _place_of(path: str) -> tuple[str, str]:
    """Two links to one file may belong to two apps, so only the directories are resolved."""
    directory, name = os.path.split(path)
    return os.path.realpath(directory), name
