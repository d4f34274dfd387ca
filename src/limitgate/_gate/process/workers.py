"""The worker processes as the supervisor sees them. It replaces those that die or are stuck."""

import gc
import os
import signal
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from limitgate._core.logs import log
from limitgate._gate.scoreboard import HEARTBEATS, Scores

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2, signal.SIGCHLD)
_PAUSE_AFTER_CRASH_S = 1.0
_STUCK_AFTER_S = 5.0
_KILLED_AFTER_S = 30.0
# If the supervisor was suspended too, as in a paused container, that time is no worker's fault.
_LONGEST_STEP_S = 1.0


class _Worker:
    def __init__(self, scores: Scores) -> None:
        self.scores = scores
        self.heartbeats = scores.words[HEARTBEATS]
        self.has_started = False
        self.silent_s = 0.0


class Workers:
    def __init__(self, rows: list[Scores], run: Callable[[int, Scores], None]) -> None:
        """There is a worker for each row. `run` is called in it, with a stop pipe and its row."""
        self._free_rows = rows
        self._run = run
        self._by_pid: dict[int, _Worker] = {}
        # Workers stop when this closes, which also happens if the supervisor is killed.
        self._stop_pipe, self._stop_pipe_writer = os.pipe()
        self._start_after = 0.0
        self._checked_at = time.monotonic()
        self._kill_at: float | None = None
        self.restarts = 0

    @property
    def running(self) -> int:
        return len(self._by_pid)

    @property
    def stuck(self) -> int:
        return sum(each.silent_s > _STUCK_AFTER_S for each in self._by_pid.values())

    @property
    def serving(self) -> int:
        return sum(e.has_started and e.silent_s <= _STUCK_AFTER_S for e in self._by_pid.values())

    @property
    def are_stopping(self) -> bool:
        return self._kill_at is not None

    def stop(self, within_s: float) -> None:
        if self._kill_at is None:
            os.close(self._stop_pipe_writer)
        self._kill_at = time.monotonic() + within_s

    def supervise(self) -> None:
        """This forks, so no event loop may be running."""
        self._reap()
        now = time.monotonic()
        step_s, self._checked_at = min(now - self._checked_at, _LONGEST_STEP_S), now
        for pid, worker in self._by_pid.items():
            heartbeats, worker.silent_s = worker.scores.words[HEARTBEATS], worker.silent_s + step_s
            if heartbeats != worker.heartbeats:
                worker.heartbeats, worker.has_started, worker.silent_s = heartbeats, True, 0.0
            if worker.silent_s > _KILLED_AFTER_S:
                log.error("Worker %d has been stuck for %d s, and is killed.", pid, _KILLED_AFTER_S)
                worker.silent_s = _STUCK_AFTER_S
                os.kill(pid, signal.SIGKILL)
            elif self._kill_at is not None and now > self._kill_at:
                os.kill(pid, signal.SIGKILL)
        while self._free_rows and not self.are_stopping and now >= self._start_after:
            self._start()

    def _reap(self) -> None:
        while self._by_pid and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
            if (worker := self._by_pid.pop(pid, None)) is None:
                continue
            worker.scores.clear_gauges()
            self._free_rows.append(worker.scores)
            if not self.are_stopping:
                cause = f"signal {-code}" if code < 0 else f"status {code}"
                log.warning("Worker %d ended with %s, and is being replaced.", pid, cause)
                self.restarts += 1
                if code > 0:
                    self._start_after = time.monotonic() + _PAUSE_AFTER_CRASH_S

    def _start(self) -> None:
        worker = _Worker(self._free_rows[-1])
        # Until a worker has its own handlers, a signal to it would wake the supervisor.
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            self._by_pid[os.fork() or self._become_worker(worker.scores)] = worker
            self._free_rows.pop()
        except OSError as error:
            log.error("Cannot start a worker: %s", error)
            self._start_after = time.monotonic() + _PAUSE_AFTER_CRASH_S
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)

    def _become_worker(self, scores: Scores) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR2):
                signal.signal(number, signal.SIG_IGN)
            os.close(self._stop_pipe_writer)
            gc.freeze()  # The collector then leaves alone what is shared with the supervisor.
            self._run(self._stop_pipe, scores)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
