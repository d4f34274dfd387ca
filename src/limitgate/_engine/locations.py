"""The absolute path by which a policy file is known.

Links stay unresolved, so a deploy that swaps one, such as `current`, leaves the path as it is.
"""

import os

from limitgate._core.logs import Notice
from limitgate._stores.shm.directory import CAN_SHARE
from limitgate._stores.shm.keep_list import keep_list, server_identity

_log_moved = Notice(
    "%s is still %s, as it was when this server started, and not %s. Give an absolute path.",
    every_s=60,
)


def absolute(path: str | os.PathLike[str]) -> str:
    """A relative path starts from the working directory as `pwd` prints it, with its links."""
    given = os.path.abspath(path)
    if os.path.isabs(path):
        return given
    spelled = os.path.abspath(os.path.join(os.environ.get("PWD", ""), path))
    return spelled if _directory_of(spelled) == _directory_of(given) else given


def for_this_server(path: str) -> str:
    """As `absolute`, but the server's first answer stands, wherever a later worker starts."""
    here = absolute(path)
    if os.path.isabs(path) or not CAN_SHARE:
        return here
    first = keep_list().agree(["path", server_identity(), os.path.normpath(path)], here)
    if first != here and _directory_of(first) == os.path.dirname(first):  # No link leads there.
        _log_moved(path, first, here)
    return first


def _directory_of(path: str) -> str:
    return os.path.realpath(os.path.dirname(path))
