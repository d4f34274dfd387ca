"""Lists of clients: `allow`, `deny` and the members of the tiers."""

from collections.abc import Sequence

from limitgate._config.conditions import ClientList
from limitgate._config.http import Source
from limitgate._core.view import Client, RequestView
from limitgate._request.clients import Clients
from limitgate._request.networks import UNLISTED, Networks
from limitgate._request.sources import Reader


class _Listed:
    """The values of one source that are on any list."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.ranks: dict[str, int] = {}


class Lists:
    """Finds the first of any number of lists that has a request's client."""

    def __init__(self, lists: Sequence[ClientList], clients: Clients) -> None:
        self._networks = Networks([each.networks for each in lists])
        by_source: dict[Source, _Listed] = {}
        for rank, each in enumerate(lists):
            for source, members in each.values:
                listed = by_source.setdefault(source, _Listed(clients.reader(source, ())))
                for member in members:
                    listed.ranks.setdefault(listed.reader.normal(member), rank)
        self._listed = list(by_source.values())

    def first_sure(self, request: RequestView) -> int:
        """The list's position, or `UNLISTED`.

        This is for privileges, which a proxy's own address or a second value must not earn.
        """
        client = request.client
        first = UNLISTED if client.unnamed else self._networks.rank(client.number)
        for listed in self._listed:
            for value in listed.reader.sure_values(request):
                rank = listed.ranks.get(value, UNLISTED)
                if rank < first:
                    first = rank
        return first

    def sources_listing(self, client: Client, value: str) -> list[str]:
        """Under which sources a plain key is listed. `client` is that key, read as an address."""
        found = [e.reader.label for e in self._listed if e.reader.normal(value) in e.ranks]
        return found if self._networks.rank(client.number) == UNLISTED else ["ip", *found]

    def may_include(self, request: RequestView) -> bool:
        """For denials, which a second value must not escape."""
        if self._networks.rank(request.client.number) != UNLISTED:
            return True
        for listed in self._listed:
            for value in listed.reader.values(request):
                if value in listed.ranks:
                    return True
        return False
