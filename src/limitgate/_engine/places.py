"""Where in a program a limit is made, as text that is the same in every worker.

The text holds no line number, so it outlasts a reload whose code has moved. It depends on the
order of events only within one module's import or one call of an app's factory, where that order
is the same in every worker. That of a set of strings is not, so a loop's turns go by their values.
"""

import hashlib
import inspect
import os
import sys
import traceback
import weakref
from enum import Enum
from types import CodeType, FrameType
from typing import Any
from uuid import UUID

from limitgate._engine import bytecode

_MAIN = ("__main__", "__mp_main__")
_LIBRARY_PATHS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_TEST_RUNNERS = ("_pytest", "hypothesis", "unittest")
#: These call an app's factory, once in each worker.
_LOADERS = (
    *("flask.cli", "granian._internal", "gunicorn.util"),
    *("quart.cli", "uvicorn.config", "waitress.runner"),
)

#: For each place in an import: the module's code, and the last place made there.
_latest: dict[object, tuple[CodeType, int, "weakref.ref[Place]"]] = {}


class Place:
    """The place of the code that is calling this package. Its limit must keep it alive."""

    #: Equal for the middlewares that are built after the import, but always in the same order.
    sequence: int | None = None

    def __init__(self, what: str = "", *, is_middleware: bool = False) -> None:
        """`what` tells apart the limits that one statement makes, such as by their rates."""
        frame = sys._getframe()
        while frame.f_back is not None and _package_of(frame) == "limitgate":
            frame = frame.f_back
        if is_middleware:
            frame = _user_of_framework(frame)
        statement = f"{frame.f_code.co_qualname} {bytecode.statement_at(frame)} {what}"
        #: For people.
        self.text = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        #: For other workers, which may have the code under another directory.
        self.scope = f"{_module_of(frame)} {statement}"
        self._statement = frame.f_code.co_filename, statement
        self._import: tuple[str, int] | None = None
        root = _root_of(frame)
        is_loading = _is_top_level(root) or _module_of(root) in _LOADERS
        #: Whether a module's top level or an app's factory makes it, through no library.
        self.is_at_import = is_loading and _calls_directly(root, frame)
        #: Whether a server, a framework or a thread runs the code, and so may run it again.
        self.is_in_handler = not (
            self.is_at_import or is_middleware or _package_of(root) in _TEST_RUNNERS
        )
        if self.is_at_import:
            self._number(frame, root)

    @classmethod
    def called(cls, name: str) -> "Place":
        """A place that a process has only one of, whichever code comes there."""
        place = cls.__new__(cls)
        place.text = place.scope = name
        place._statement, place._import = ("", name), None
        place.is_at_import = place.is_in_handler = False
        return place

    def is_same(self, other: "Place") -> bool:
        """A script that is also imported, as by `uvicorn.run("app:app")`, has each place once."""
        if self._statement != other._statement:
            return False
        return None in (self._import, other._import) or self._import == other._import

    def comes_after(self, other: "Place") -> bool:
        """Whether a middleware is built after `other` in every worker, given that it is here."""
        return self.sequence is not None and (other.is_at_import or other.sequence == self.sequence)

    def digest(self) -> str:
        """The scope, as short as a store's keys need it."""
        return hashlib.sha256(os.fsencode(self.scope)).hexdigest()[:12]

    def _number(self, frame: FrameType, module: FrameType) -> None:
        """A loop or a factory makes another limit each time, unless the last has been dropped."""
        code, is_script = module.f_code, module.f_globals["__name__"] in _MAIN
        self._import = code.co_filename, (number := self._count(code, None))
        if module is not frame and _is_top_level(module):
            self.text += f" (called from {code.co_filename}:{module.f_lineno})"
            # Modules may be imported in any order. A script is always first.
            if module.f_globals is not frame.f_globals and not is_script:
                self.scope += f" for {_module_of(module)}"
        # A script's loop may be its work, in which each turn makes the same limit again.
        if not is_script and (turn := _turn_of_loops(frame, module)):
            self.scope += f" at {turn}"
            number = self._count(code, turn)
        if number:
            self.scope += f" #{number + 1}"

    def _count(self, code: CodeType, turn: str | None) -> int:
        key, number = (code.co_filename, self._statement, turn), 0
        if (latest := _latest.get(key)) is not None and latest[0] is code:
            number = latest[1] + (latest[2]() is not None)
        _latest[key] = code, number, weakref.ref(self)
        return number


def frame_being_loaded() -> FrameType | None:
    """The program's outermost frame, if a server runs it: the app's module, or its factory."""
    outermost = loaded = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if _is_installed(frame):
            loaded = outermost
        elif not _is_library(frame) and frame.f_code.co_filename != "<string>":
            outermost, loaded = frame, None
    return loaded


def _turn_of_loops(frame: FrameType, module: FrameType) -> str:
    """A digest of the names that the loops around a call are at. It is empty if there are none."""
    values = []
    for caller, _ in traceback.walk_stack(frame):
        if not _is_library(caller):
            values += bytecode.loop_values(caller)
        if caller is module:
            break
    parts = [part for each in values for part in (each if type(each) is tuple else [each])]
    names = [str(part) for part in parts if isinstance(part, str | bytes | UUID | Enum)]
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:12] if names else ""


def _root_of(frame: FrameType) -> FrameType:
    """The nearest caller that is a module's top level, or in a library other than the frame's."""
    own = _package_of(frame)
    while not _is_top_level(frame) and frame.f_back is not None:
        frame = frame.f_back
        if _package_of(frame) != own and _is_library(frame):
            break
    return frame


def _calls_directly(module: FrameType, frame: FrameType) -> bool:
    """False if the module only started a library, which makes limits as it sees fit."""
    return not _is_library(frame) or _package_of(frame) == _package_of(module)


def _user_of_framework(frame: FrameType) -> FrameType:
    """The code that had a framework build a middleware, unless a request or this package did."""
    caller: FrameType | None = frame
    while caller is not None and not caller.f_code.co_flags & inspect.CO_COROUTINE:
        if not _is_library(caller):
            return caller
        if _package_of(caller) == "limitgate":
            break
        caller = caller.f_back
    return frame


def _is_top_level(frame: FrameType) -> bool:
    return frame.f_code.co_name == "<module>" and "__name__" in frame.f_globals


def _is_installed(frame: FrameType) -> bool:
    return any(path in frame.f_code.co_filename for path in _LIBRARY_PATHS)


def _is_library(frame: FrameType) -> bool:
    is_standard = frame.f_code.co_filename.startswith(_STANDARD_LIBRARY)
    return is_standard or _is_installed(frame) or _package_of(frame) == "limitgate"


def _package_of(frame: FrameType) -> str:
    return _module_of(frame).partition(".")[0]


def _module_of(frame: FrameType) -> str:
    return module_name(frame.f_globals)


def module_name(names: dict[str, Any]) -> str:
    """From a module's globals. A script has the name that it would be imported by."""
    name = str(names.get("__name__"))
    if name not in _MAIN:
        return name
    # Python deletes `__file__` after a script's last line, when its threads may still run.
    path = names.get("__file__") or getattr(names.get("__loader__"), "path", "")
    script = os.path.splitext(os.path.basename(path))[0]
    return str(getattr(names.get("__spec__"), "name", script))
