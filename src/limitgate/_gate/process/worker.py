"""One worker process: an event loop on the shared listening socket."""

import asyncio
import contextlib
import signal
import socket
import time

import uvloop

from limitgate._engine.limiter import Limiter
from limitgate._gate.logs import STDERR, LogWriter, send_messages_to
from limitgate._gate.options import Options
from limitgate._gate.process.acceptor import Acceptor
from limitgate._gate.proxy.service import Service
from limitgate._gate.scoreboard import DROPPED_MESSAGES, HEARTBEATS, Scores

_TICK_S = 0.1
_FIRST_LOOKUP_S = 3.0
_LAST_LINES_S = 0.5


def run_worker(
    limiter: Limiter, options: Options, listener: socket.socket, stop_pipe: int, scores: Scores
) -> None:
    """Serve until SIGTERM, or until `stop_pipe` closes as the supervisor stops or dies."""
    messages = LogWriter(STDERR, scores, DROPPED_MESSAGES)
    send_messages_to(messages.write)
    # The loop is never closed, as that would wait for a resolver that hangs.
    loop = uvloop.new_event_loop()
    try:
        service = Service(limiter, options, scores, loop)
        loop.run_until_complete(_serve(service, listener, stop_pipe))
        if service.access_log is not None:
            service.access_log.writer.close(_LAST_LINES_S)
    finally:
        messages.close(_LAST_LINES_S)


async def _serve(service: Service, listener: socket.socket, stop_pipe: int) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    loop.add_reader(stop_pipe, stopping.set)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if service.scores.number == 1:  # One worker finds out for all whether an idle store is up.
        service.guard.engine.store.monitor(service.guard.engine.rules())
    service.tick(time.monotonic())
    if lookups := list(service.pool.endpoints.lookups.values()):
        await asyncio.wait(lookups, timeout=_FIRST_LOOKUP_S)
    acceptor = Acceptor(service, listener)
    acceptor.start()
    while not stopping.is_set():
        _tick(service)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), _TICK_S)

    loop.remove_reader(stop_pipe)
    acceptor.close()
    service.draining = True
    deadline = time.monotonic() + service.options.drain_timeout_s
    await asyncio.sleep(_TICK_S)  # A connection that was just accepted is registered.
    while service.connections.members and time.monotonic() < deadline:
        _tick(service)
        await asyncio.sleep(_TICK_S)
    for client in list(service.connections.members):
        client.abort()
    await asyncio.sleep(_TICK_S)  # Their slots are released, and their lines are logged.
    service.tick(time.monotonic())


def _tick(service: Service) -> None:
    service.tick(time.monotonic())
    service.scores.add(HEARTBEATS, 1)
