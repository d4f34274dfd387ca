"""The absolute path by which a policy file is known.

A deploy that swaps a link, such as `current`, must leave that path as it is. The system tells only
where the working directory really lies, so its spelling is taken from whatever went there: the
shell, the server or systemd.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import PurePath

from limitgate._engine import homes, systemd
from limitgate._stores import choice, mounts

_TOPIC = "link"


def absolute(path: str | os.PathLike[str]) -> str:
    """Unless the path names a link itself, this is the one that the file's running users have."""
    given = os.path.abspath(path)
    if not choice.CAN_SHARE or (os.path.isabs(path) and _place_of(given) != os.path.split(given)):
        return given
    from limitgate._stores.shm import board

    is_below = not os.path.isabs(path) and os.pardir not in PurePath(path).parts
    own = [*_through_links(path), given] if is_below else [given]
    for spelled in own:
        if board.exists(mounts.file_identity(spelled)):
            return spelled
    in_use = sorted(os.fsdecode(home.path) for home in homes.published())
    return next(each for each in (*in_use, *own) if _place_of(each) == _place_of(given))


def note_target(path: str) -> None:
    """Remember where a link in an absolute path leads, for as long as this server runs."""
    from limitgate._stores.shm.lifeline import lifeline

    if _place_of(path) != os.path.split(path):
        lifeline().note(_TOPIC, path, *_place_of(path))


def _through_links(relative: str | os.PathLike[str]) -> Iterator[str]:
    """The paths that lead to a file by a link to the working directory, or that did before a swap.

    A worker that starts between a swap and the reload is still in the release before.
    """
    from limitgate._stores.shm.lifeline import notes

    place = _place_of(os.path.abspath(relative))
    spellings = os.environ.get("PWD", ""), *map(str, sys.path), systemd.working_directory()
    for directory in filter(os.path.isabs, spellings):
        if os.path.realpath(directory) != os.path.abspath(directory):
            path = os.path.abspath(os.path.join(directory, relative))
            if _place_of(path) == place or [path, *place] in notes(_TOPIC, of_every_server=True):
                yield path


def _place_of(path: str) -> tuple[str, str]:
    """Two links to one file may belong to two apps, so only the directories are resolved."""
    directory, name = os.path.split(path)
    return os.path.realpath(directory), name
