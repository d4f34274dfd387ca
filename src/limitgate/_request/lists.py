"""Lists of clients: `allow`, `deny` and the members of the tiers."""

from collections.abc import Sequence

from limitgate._config.conditions import ClientList
from limitgate._config.http import Source
from limitgate._core.view import Client, RequestView
from limitgate._request.clients import Clients
from limitgate._request.networks import UNLISTED, Networks
from limitgate._request.sources import Reader


class Lists:
    """Finds the first of any number of lists that has a request's client."""

    def __init__(self, lists: Sequence[ClientList], clients: Clients) -> None:
        self._networks = Networks([each.networks for each in lists])
        #: For each source, its reader, and the first list that has each of its values.
        by_source: dict[Source, tuple[Reader, dict[str, int]]] = {}
        for rank, each in enumerate(lists):
            for source, members in each.values:
                reader, ranks = by_source.setdefault(source, (clients.reader(source, ()), {}))
                for member in members:
                    ranks.setdefault(reader.normal(member), rank)
        self._listed = list(by_source.values())

    def first_sure(self, request: RequestView) -> int:
        """The list's position, or `UNLISTED`.

        This is for privileges, which a proxy's own address or a second value must not earn.
        """
        client = request.client
        first = UNLISTED if client.unnamed else self._networks.rank(client.number)
        for reader, ranks in self._listed:
            values = reader.sure_values(request)
            reader.watch.note(bool(values), 1)
            for value in values:
                first = min(first, ranks.get(value, UNLISTED))
        return first

    def sources_listing(self, client: Client, value: str) -> list[str]:
        """Under which sources a plain key is listed. `client` is that key, read as an address."""
        found = [reader.label for reader, ranks in self._listed if reader.normal(value) in ranks]
        return found if self._networks.rank(client.number) == UNLISTED else ["ip", *found]

    def may_include(self, request: RequestView) -> bool:
        """For denials, which a second value must not escape."""
        if self._networks.rank(request.client.number) != UNLISTED:
            return True
        for reader, ranks in self._listed:
            values = reader.values(request)
            reader.watch.note(bool(values), 1)
            for value in values:
                if value in ranks:
                    return True
        return False
