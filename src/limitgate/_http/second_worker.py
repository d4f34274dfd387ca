"""Stopping a second worker of an app with only route limits, where processes cannot share.

Such a limit opens its store at the first request, and a middleware further down the module may yet
give it a Redis. So the check waits until the server has loaded the app, and fails that load. No
server has a hook there, so a profile function watches for the end of the app's outermost frame.
Only a worker that has found another one running sets it, and only until then.
"""

import sys
from collections.abc import Callable
from types import FrameType

from limitgate._config.schema import Settings
from limitgate._core.errors import StoreUnavailable
from limitgate._engine.places import frame_being_loaded
from limitgate._http.stacks import has_unbuilt_middleware
from limitgate._stores import choice


class _Load:
    """What is known of the app that this worker is loading."""

    def __init__(self) -> None:
        self.has_middleware = False
        #: Whether a route limit counts on this host, unless a middleware has it count elsewhere.
        self.may_count_here = False
        self.load_rest: Callable[[], object] = lambda: None
        self.frame: FrameType | None = None


_load = _Load()


def note_middleware() -> None:
    """It checks its own store, which its route limits take too."""
    _load.has_middleware = True


def note_route_limit(settings: Settings, has_clock: bool) -> None:
    if choice.CAN_SHARE or choice.is_test_run():
        return
    url = choice.chosen_url(settings.store is not None, settings, has_clock)
    if url is not None and not url.startswith("shm://"):
        return
    if settings.store is not None and frame_being_loaded() is not None:
        choice.require_only_worker()
    elif not _load.has_middleware:
        _load.may_count_here = True
        _watch()


def note_lazy_views(load_views: Callable[[], object]) -> None:
    """For a framework that would import its views, and so their limits, at the first request."""
    if not (choice.CAN_SHARE or choice.is_test_run()):
        _load.load_rest = load_views
        _watch()


def _watch() -> None:
    if sys.getprofile() is None and (frame := frame_being_loaded()) is not None:
        try:
            choice.require_only_worker(waits=False)
        except StoreUnavailable:
            _load.frame = frame
            sys.setprofile(_check_once_loaded)


def _check_once_loaded(frame: FrameType, event: str, returned: object) -> None:
    if frame is not _load.frame or event != "return":
        return
    try:
        _load.load_rest()
    finally:
        sys.setprofile(None)
        _load.frame = None
    apps = [returned, *frame.f_locals.values()]
    has_middleware = _load.has_middleware or any(map(has_unbuilt_middleware, apps))
    if _load.may_count_here and not has_middleware:
        choice.require_only_worker()
