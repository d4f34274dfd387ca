"""A logged request, as the policies see it."""

from limitgate._core.view import DescribedRequest
from limitgate._replay.entries import ABSENT, FORWARDED_FOR, ORIGIN, Entry, Values


def variable_of(header: str) -> str:
    return "host" if header == "host" else "http_" + header.replace("-", "_")


class LoggedRequest(DescribedRequest):
    """Its headers are read only if a policy asks for one. `asked` learns whether each is logged."""

    def __init__(self, entry: Entry, asked: dict[str, bool]) -> None:
        self._layout = entry.layout
        self._asked = asked
        self._values: Values | None = None
        DescribedRequest.__init__(self, entry.method, entry.target, entry.peer, entry.line)

    def lines(self, name: str) -> list[str]:
        value = self.logged(variable_of(name))
        self._asked[name] = value is not None or self._asked.get(name, False)
        return [value] if value else []

    def logged(self, variable: str) -> str | None:
        """The variable's value: empty if the request had none, `None` if it was not logged."""
        if (values := self._values) is None:
            values = self._values = self._layout.values(self.raw)
        if (value := values(variable)) is not None and value not in ABSENT:
            # Some servers log the peer in this field if the request had no such header.
            peer = self.peer or ""
            bare = peer.rpartition(":")[0].strip("[]")
            is_peer = variable == FORWARDED_FOR and value in (peer, bare)
            return "" if is_peer else self._layout.escapes.header(value)
        if variable == "host" and (origin := ORIGIN.match(values("request_uri") or "")):
            return origin[1]
        if variable == FORWARDED_FOR and "," in (peers := values("remote_addr") or ""):
            return peers
        return None if value is None else ""
