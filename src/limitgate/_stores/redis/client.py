"""Running jobs on Redis, in rounds: send to every server, then read from each."""

from typing import Any, Final

from limitgate._core.charges import Charge, Rule
from limitgate._core.native import monotonic
from limitgate._core.process import ForkLocal
from limitgate._stores.base import Clock
from limitgate._stores.blocking import run_blocking
from limitgate._stores.redis import script
from limitgate._stores.redis.connection import BROKEN, Connection, ReplyError, pack_command
from limitgate._stores.redis.dialer import Dialer
from limitgate._stores.redis.failures import failure_of
from limitgate._stores.redis.node import Node
from limitgate._stores.redis.retries import give_up, reroute
from limitgate._stores.redis.routing import Call, Routes, Trip
from limitgate._stores.remote import MAYBE_RAN, NOT_RUN, RESET, Failure, Item, Job, Steps, Wait

# Enough for a moved slot that is moving again, to a node that lacks the script, key by key.
_MOST_ROUNDS: Final = 8
_SEND_AT_BYTES: Final = 32_768
_PROBE_IDLE_AFTER_S: Final = 1.0
_ASKING: Final = pack_command(("ASKING",))
_TIME: Final = pack_command(("TIME",))


class RedisClient:
    def __init__(self, dialer: Dialer, clock: Clock | None, may_block: bool = False) -> None:
        """Without a `clock`, the time is the server's. With `may_block`, no thread is started."""
        self.dialer = dialer
        self._clock = clock
        self._routes = ForkLocal(lambda: Routes(dialer, may_block))
        #: Whether `watch` must be called even while all is well.
        self.needs_watching = dialer.url.layout == "sentinel"

    def perform(self, jobs: list[Job]) -> Steps[None]:
        """Run each item at most once, and note its fate. A job is atomic on each server."""
        routes = self._routes.get()
        if routes.is_stale and jobs:
            yield from routes.learn_slots()
        calls, rounds = routes.calls_for(jobs), 0
        while calls and rounds < _MOST_ROUNDS:
            # If these steps are abandoned, the connections that they have borrowed close.
            trips = routes.trips_for(calls)
            calls, rounds = [], rounds + 1
            for trip in trips:
                try:
                    self._send(trip, trip.node.borrow() or (yield from trip.node.wait_to_borrow()))
                except Failure as failure:
                    give_up(trip.calls, NOT_RUN, failure.with_traceback(None))
            for trip in trips:
                while (wait := self._receive(routes, trip, calls)) is not None:
                    yield wait
        for call in calls:
            name = routes.node_for(call).name
            give_up([call], NOT_RUN, failure_of(name, "it keeps redirecting the call"))

    def watch(self, probe_idle: bool) -> Failure | None:
        """Try the servers that are down, and perhaps the idle ones. Gives one's failure."""
        routes, failure = self._routes.get(), None
        if self.needs_watching:
            routes.follow_sentinel()
        for node in routes.in_use():
            if node.failure is not None:
                node.open()
            elif probe_idle and monotonic() - node.answered_at > _PROBE_IDLE_AFTER_S:
                try:
                    run_blocking(node.ask(_TIME))
                except Failure as error:
                    failure = error
            failure = node.failure or failure
        if failure is not None and routes.knows_shards():
            run_blocking(routes.learn_slots())
        return failure

    def check(self, rule: Rule) -> Failure | None:
        """Resets a counter that no key has, which reads and writes as a decision does."""
        item = Item(Charge(rule, b"", 0), bytes(16))
        client = RedisClient(self.dialer, self._clock, may_block=True)
        run_blocking(client.perform([Job(RESET, [item])]))
        return item.failure

    def _send(self, trip: Trip, connection: Connection) -> None:
        """In pieces, so that Redis starts on a long batch before the deadline of its first call."""
        data = b""
        try:
            for call in trip.calls:
                call.is_announced = call.asking is not None
                if call.is_announced:
                    data += _ASKING
                data += self._command(trip.node, call)
                if len(data) >= _SEND_AT_BYTES or call is trip.calls[-1]:
                    connection.write(data)
                    data = b""
            trip.connection = connection
        except BROKEN as error:
            _lose(trip, connection, error)

    def _command(self, node: Node, call: Call) -> bytes:
        call.asked_at = monotonic()
        if self._clock is not None:
            now = self._clock() // 1000
            return script.command(call.jobs, now, 0, now, call.with_source)
        # A server that stalls runs its backlog when it wakes. By then others have answered in its
        # place, so the script is told to do nothing once the call has timed out.
        deadline = node.time_at(call.asked_at + self.dialer.timeout_s)
        return script.command(call.jobs, 0, deadline, node.time_at(call.asked_at), call.with_source)

    def _receive(self, routes: Routes, trip: Trip, again: list[Call]) -> Wait | None:
        """Take in the replies that have come. What to send in the next round goes into `again`."""
        if (connection := trip.connection) is None:
            return None
        try:
            while trip.answered < len(trip.calls):
                call = trip.calls[trip.answered]
                reply = connection.reply_or_wait(self.dialer.timeout_s)
                if isinstance(reply, Wait):
                    return reply
                if call.is_announced:
                    call.is_announced = False
                else:
                    _follow(routes, trip.node, call, reply, again)
                    trip.answered += 1
            trip.node.give_back(connection)
        except BROKEN as error:
            _lose(trip, connection, error)
        return None


def _follow(routes: Routes, node: Node, call: Call, reply: Any, again: list[Call]) -> None:
    if not script.is_reply(reply):
        if not isinstance(reply, ReplyError):
            raise ConnectionError("its reply is not that of limitgate's script")
        again += reroute(routes, node, call, str(reply))
    elif script.was_late(reply):  # We misjudged the server's clock, or were slow to send.
        node.note_time(script.time_of(reply), call.asked_at)
        again.append(call)
    else:
        node.note_time(script.take_reply(call.jobs, reply), call.asked_at)


def _lose(trip: Trip, connection: Connection, error: Exception) -> None:
    trip.node.discard(connection)
    give_up(trip.calls[trip.answered :], MAYBE_RAN, trip.node.failed(error))
