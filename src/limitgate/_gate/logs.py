"""Writing logs without ever waiting for their reader or their disk."""

import contextlib
import logging
import os
import queue
import select
import stat
import threading
import time
from collections.abc import Callable

from limitgate._core.logs import Notice
from limitgate._gate.scoreboard import DROPPED_MESSAGES, Scores

STDOUT, STDERR = 1, 2
_MAX_QUEUED_BYTES = 4 << 20


def open_log(target: str | int) -> int:
    """A descriptor for a path, or a copy of a descriptor. A FIFO that nobody reads is an error."""
    if isinstance(target, int):
        return os.dup(target)
    fd = os.open(target, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o640)
    os.set_blocking(fd, True)
    return fd


class LogWriter:
    """A worker's thread that writes lines. Those that do not fit in its queue are dropped."""

    def __init__(self, target: str | int, scores: Scores, dropped_position: int) -> None:
        self._target = target
        self._fd = open_log(target)
        self._scores = scores
        self._dropped_position = dropped_position
        self._blocks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._queued_bytes = 0
        self._lock = threading.Lock()
        self._log_failure = Notice("Cannot write a log: %s", every_s=60)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def write(self, lines: bytes) -> None:
        with self._lock:
            if fits := self._queued_bytes + len(lines) <= _MAX_QUEUED_BYTES:
                self._queued_bytes += len(lines)
        if fits:
            self._blocks.put(lines)
        else:
            self._drop(lines)

    def close(self, timeout_s: float) -> None:
        """Wait a little for what is queued."""
        self._blocks.put(None)
        self._thread.join(timeout_s)

    def _drop(self, lines: bytes) -> None:
        with self._lock:
            self._scores.add(self._dropped_position, lines.count(b"\n"))

    def _run(self) -> None:
        while (lines := self._blocks.get()) is not None:
            self._write_out(lines)
            with self._lock:
                self._queued_bytes -= len(lines)

    def _write_out(self, lines: bytes) -> None:
        at = 0
        try:
            self._follow_rotation()
            # A pipe mixes writes that are longer than this with those of other workers.
            most = len(lines) if stat.S_ISREG(os.fstat(self._fd).st_mode) else select.PIPE_BUF
            while at < len(lines):
                end = lines.rfind(b"\n", at, at + most) + 1 or lines.index(b"\n", at) + 1
                try:
                    at += os.write(self._fd, lines[at:end])
                except BlockingIOError:  # Whoever shares the descriptor has made it so.
                    _is_writable(self._fd, timeout_ms=None)
        except OSError as error:
            self._drop(lines[at:])
            self._log_failure(error)

    def _follow_rotation(self) -> None:
        path = self._target
        if isinstance(path, str) and not (
            os.path.exists(path) and os.path.samefile(path, self._fd)
        ):
            old, self._fd = self._fd, open_log(path)
            os.close(old)


def _is_writable(fd: int, timeout_ms: int | None) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLOUT)
    return bool(poller.poll(timeout_ms))


def write_if_ready(scores: Scores, lines: bytes) -> None:
    """For the supervisor, which forks and so may have no thread."""
    at = 0
    with contextlib.suppress(OSError):
        while at < len(lines) and _is_writable(STDERR, timeout_ms=0):
            at += os.write(STDERR, lines[at : at + select.PIPE_BUF])
    scores.add(DROPPED_MESSAGES, lines.count(b"\n", at))


class _Handler(logging.Handler):
    def __init__(self, write: Callable[[bytes], None]) -> None:
        super().__init__()
        self._write = write
        self.formatter = logging.Formatter(
            "%(asctime)s.%(msecs)03dZ %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S"
        )
        self.formatter.converter = time.gmtime

    def emit(self, record: logging.LogRecord) -> None:
        self._write(self.format(record).encode(errors="backslashreplace") + b"\n")


def send_messages_to(write: Callable[[bytes], None]) -> None:
    """From now on this process's log messages go to `write`, each with its time and level."""
    logging.basicConfig(handlers=[_Handler(write)], force=True)
