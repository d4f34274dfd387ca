"""Settling a request's estimate of tokens to what its response reports."""

from typing import Final

from limitgate._engine.reservation import Reservation
from limitgate._http import headers
from limitgate._http.context import NO_RESPONSE
from limitgate._http.headers import Lines
from limitgate._llm.calls import Call
from limitgate._llm.responses import ResponseReader, reader_for
from limitgate._llm.usage import Usage, usage_of

#: A stream has about this many events that carry no token.
_FRAMING_EVENTS: Final = 10


class Meter:
    """Corrects the charges before it gives the bytes that end a response, and does no I/O."""

    def __init__(self, call: Call, reservation: Reservation) -> None:
        self._call = call
        self.reservation = reservation
        self._is_settled = False
        self._reader = ResponseReader()
        self._status = NO_RESPONSE
        self._unread_bytes = -1

    def begin(self, status: int, lines: Lines) -> Lines:
        """Take the response's head. Gives the lines to send."""
        self._status, self._unread_bytes = status, headers.content_length(lines)
        if headers.find(lines, "content-encoding") in (None, "identity"):
            content_type = (headers.find(lines, "content-type") or "").lower()
            self._reader = reader_for(content_type, self._call.adds_usage and status < 300)
        if not self.shortens():
            return lines
        return [line for line in lines if headers.as_text(line[0]).lower() != "content-length"]

    def shortens(self) -> bool:
        """Whether the client gets less than the backend sends, so that no length can be given."""
        return self._reader.hides_usage

    def feed(self, data: bytes, is_last: bool) -> bytes:
        """Take the next of the response's body. Gives what to pass on."""
        self._unread_bytes -= len(data)
        is_last = is_last or self._unread_bytes == 0
        passed = self._reader.feed(data, is_last)
        if is_last or self._reader.has_ended:
            self._settle(True)
        return passed

    def end(self, status: int = NO_RESPONSE) -> None:
        """The request is over, perhaps early. `status` is that of an answer in the app's place."""
        self._status = self._status or status
        self._settle(False)

    def _settle(self, is_whole: bool) -> None:
        if self._is_settled:
            return
        self._is_settled, reservation = True, self.reservation
        usage = usage_of(self._reader.reported)
        if usage is None and self._status >= 300:
            usage = Usage(0, 0)
        elif usage is None or not is_whole:
            # The estimate stands, unless more has been seen: an event carries at least one token.
            usage = usage or Usage(self._call.input, 0)
            usage = usage._replace(output=max(usage.output, self._reader.events - _FRAMING_EVENTS))
            reservation.store.stats.count("unreported")
            return self._correct(usage, [charge.cost for charge in reservation.charges])
        self._correct(usage, [0] * len(reservation.charges))

    def _correct(self, usage: Usage, least: list[int]) -> None:
        for index, limit in enumerate(self.reservation.match.limits):
            # A status that does not count is refunded whole, by the context.
            if limit.tariff is not None and (limit.counts(self._status) or not self._status):
                cost = limit.tariff.cost(self._call, usage)
                self.reservation.correct(index, max(cost, least[index]))
