"""The gate's first process: it keeps the workers running, answers probes, and acts on signals.

It forks, so it has no threads, and its event loop runs in turns with the forks in between. That
loop uses poll, which unlike epoll and kqueue has no state in the kernel for a worker to inherit.
"""

import asyncio
import contextlib
import functools
import os
import selectors
import signal
import socket
import stat
import sys
import time
import weakref
from typing import Any

from limitgate._config import files, needs
from limitgate._core.logs import log
from limitgate._engine import locations
from limitgate._engine.factory import engine_on_file
from limitgate._engine.limiter import Limiter
from limitgate._engine.metrics import config_of
from limitgate._engine.server_records import ServerRecord
from limitgate._gate import logs
from limitgate._gate.options import Options, StartError, is_loopback
from limitgate._gate.process import admin
from limitgate._gate.process.handover import Handover
from limitgate._gate.process.listening import address_of
from limitgate._gate.process.report import Report
from limitgate._gate.process.worker import run_worker
from limitgate._gate.process.workers import Workers
from limitgate._gate.proxy.service import Service
from limitgate._gate.scoreboard import Scoreboard, Scores
from limitgate._gate.watched_files import WatchedFile

_WAKE_S, _WAKE_WHILE_STARTING_S = 0.25, 0.01
_KILL_AFTER_DRAIN_S = 2.0
_ADMIN_OPTIONS = Options(head_timeout_s=5, idle_timeout_s=5, max_connections=64)


def serve(path: str, options: Options) -> None:
    """Run the gate on a policy file until it is told to stop, or is replaced."""
    scoreboard = Scoreboard(1 + options.workers, len(options.backends))
    logs.send_messages_to(functools.partial(logs.write_if_ready, scoreboard.rows[0]))
    _check(path, options)
    handover = Handover(locations.absolute(path), options.listen)
    with contextlib.closing(handover.listeners):
        Supervisor(path, options, handover, scoreboard).run()


def _check(path: str, options: Options) -> None:
    settings = files.load(path)  # Unlike a worker, a gate never starts on an invalid file.
    if not options.backends:
        needs.check_without_responses(settings)
    if options.proxy_protocol and not settings.trusted_proxies:
        raise StartError(f"--proxy-protocol needs the balancer in trusted_proxies, in {path}")
    if options.admin and options.admin.port is not None and not is_loopback(options.admin.host):
        raise StartError(
            f"--admin {options.admin} is not a loopback address. The admin listener has no "
            "password, so give it 127.0.0.1, [::1] or unix:/path. For probes and metrics, "
            "use --monitor"
        )
    if options.access_log is not None:
        try:
            fd = logs.open_log(options.access_log)
        except OSError as error:
            raise StartError(f"cannot write {options.access_log}: {error.strerror}") from None
        # A FIFO stays open, or its reader would end. An open file would outlast its rotation.
        if not stat.S_ISFIFO(os.fstat(fd).st_mode):
            os.close(fd)


def _limiter(path: str, options: Options) -> Limiter:
    limiter = Limiter._around(engine_on_file(path, {}, checks_store=True))
    if (file := limiter._engine.file) is not None:
        store = limiter._engine.store_url
        file.announce(ServerRecord(store, is_gate=True, sees_responses=bool(options.backends)))
    return limiter


class Supervisor:
    def __init__(
        self, path: str, options: Options, handover: Handover, scoreboard: Scoreboard
    ) -> None:
        self._options = options
        self._handover = handover
        #: For a successor, by when a deploy may have swapped a link to the working directory.
        self._paths = {path: locations.absolute(path)}
        # Listen first: a start that fails must not switch a running gate's policies.
        listeners = handover.listeners
        self._listener = listeners.open(options.listen, "--listen", mode=0o666)
        self._admin_listeners = {
            name: listeners.open(address, f"--{name}", mode=mode)
            for name, address, mode in (
                ("admin", options.admin, 0o600),
                ("monitor", options.monitor, 0o666),
            )
            if address is not None
        }
        listeners.close_unwanted()
        self._watched = WatchedFile(path) if options.watch else None
        self._limiter = _limiter(path, options)
        self._workers = Workers(scoreboard.rows[1:], self._run_worker)
        self._report = Report(self._limiter, options, self._workers, scoreboard)
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._services: list[Service] = []
        self._accepted: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._was_asked_to_stop = False

    def run(self) -> None:
        loop, workers = self._loop, self._workers
        loop.add_signal_handler(signal.SIGTERM, self._stop, self._options.drain_delay_s)
        loop.add_signal_handler(signal.SIGINT, self._stop, 0)
        loop.add_signal_handler(signal.SIGHUP, admin.reload, self._limiter)
        loop.add_signal_handler(signal.SIGUSR2, _start_successor, self._paths)
        loop.add_signal_handler(signal.SIGCHLD, loop.stop)
        while workers.serving < self._options.workers and not self._report.is_draining:
            self._run_once(_WAKE_WHILE_STARTING_S)
        if not self._report.is_draining:
            self._on_ready()
        while workers.running or not workers.are_stopping:
            self._run_once(_WAKE_S)
        while asyncio.all_tasks(loop):  # A connection was accepted in the last turn.
            self._run_once(0)
        loop.close()

    def _run_once(self, wait_s: float) -> None:
        timer = self._loop.call_later(wait_s, self._loop.stop)
        self._loop.run_forever()
        timer.cancel()
        now = time.monotonic()
        for service in self._services:
            service.tick(now)
        self._workers.supervise()
        if not self._workers.are_stopping:
            self._watch(now)

    def _on_ready(self) -> None:
        """Every worker is serving."""
        where = ""
        for name, listener in self._admin_listeners.items():
            # These requests count in no metric, and neither listener can crowd out the other.
            service = Service(self._limiter, _ADMIN_OPTIONS, Scoreboard(1, 0).rows[0], self._loop)
            service.tick(time.monotonic())
            self._services.append(service)
            connect = functools.partial(
                admin.AdminConnection, service, self._report, name == "admin"
            )
            self._loop.add_reader(listener, self._accept, listener, connect)
            where += f"; {name} on {address_of(listener)}"
        self._handover.take_over(self._loop, self._on_replaced)
        address = address_of(self._listener)
        workers = f"{self._options.workers} worker{'s' * (self._options.workers > 1)}"
        started = 'Listening on %s with %s%s; store %s, namespace "%s", mode %s.'
        log.info(started, address, workers, where, *config_of(self._limiter._engine))

    def _accept(self, listener: socket.socket, connect: Any) -> None:
        """The loop's own server would hide a new socket, which a worker forked now must close."""
        with contextlib.suppress(OSError):
            accepted, _ = listener.accept()
            self._accepted.add(accepted)
            self._loop.create_task(self._loop.connect_accepted_socket(connect, accepted))

    def _run_worker(self, stop_pipe: int, scores: Scores) -> None:
        for each in (*self._accepted, *self._admin_listeners.values(), *self._handover.sockets()):
            each.close()
        run_worker(self._limiter, self._options, self._listener, stop_pipe, scores)

    def _watch(self, now: float) -> None:
        if self._watched is not None and self._watched.has_changed(now):
            admin.reload(self._limiter)
        if (certificate := self._options.tls) is not None:
            try:
                if certificate.refresh():
                    log.info("Serving the new certificate in %s.", certificate.path)
            except OSError as error:
                log.error(
                    "Cannot use %s, so the last certificate stays: %s", certificate.path, error
                )

    def _stop(self, delay_s: float) -> None:
        """Fail /ready, serve on for a while, and then drain. If asked again, do not wait."""
        if self._was_asked_to_stop:
            self._listener.close()
            return self._workers.stop(0)
        self._was_asked_to_stop = self._report.is_draining = True
        if delay_s and not self._workers.are_stopping:  # A gate that was replaced already drains.
            log.info("Stopping in %g s. Until then /ready fails, and requests are served.", delay_s)
        self._loop.call_later(delay_s, self._drain)

    def _on_replaced(self) -> None:
        log.info("A new gate has taken over.")
        self._report.is_draining = True
        for listener in self._admin_listeners.values():
            self._loop.remove_reader(listener)
            listener.close()
        self._drain()

    def _drain(self) -> None:
        if not self._workers.are_stopping:
            log.info("Stopping once the requests under way have finished.")
            self._listener.close()
            self._workers.stop(self._options.drain_timeout_s + _KILL_AFTER_DRAIN_S)


def _start_successor(paths: dict[str, str]) -> None:
    """Run this gate's own command again, on the code that is installed now."""
    words = [paths.get(word, word) for word in sys.orig_argv[1:]]
    try:
        os.posix_spawn(sys.executable, [sys.executable, *words], os.environ)
    except OSError as error:
        log.error("Cannot start a new gate: %s", error)
