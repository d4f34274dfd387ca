"""Finding who sent a request: its address behind trusted proxies, and its token."""

import re
from collections.abc import Callable, Sequence
from socket import inet_ntoa

from limitgate._config.http import Source
from limitgate._config.patterns import PathPattern
from limitgate._config.schema import Settings
from limitgate._core import native
from limitgate._core.errors import PolicyError
from limitgate._core.logs import Notice
from limitgate._core.view import IPV6, Client, RequestView
from limitgate._request.networks import UNLISTED, Networks
from limitgate._request.sources import Parameter, Reader, Watch, sent_reader
from limitgate._request.tokens import Claim, tokens_under

# IPv4-mapped addresses, and NAT64's well-known prefix.
_IPV4_INSIDE = (0xFFFF, 0x64_FF9B << 64)
_FORWARDED_FOR = re.compile(r'(?i)(?:^|;)\s*+for="?([^";]*)')
_QUOTED_BACKWARDS = re.compile(r'"(?:[^"]|"\\)*+"?')


class Clients:
    """Tells who sent a request, under one set of settings."""

    def __init__(self, settings: Settings) -> None:
        self.tokens = tokens_under(settings.jwt) if settings.jwt else None
        #: Called each time that a key or a condition is reported for never finding its value.
        self.on_missing: list[Callable[[], object]] = []
        self._watches: dict[str, Watch] = {}
        self._proxies = Networks([[each for each in settings.trusted_proxies if each is not None]])
        self.has_proxies = bool(settings.trusted_proxies)
        self._nobody = Client(b"", -1, None in settings.trusted_proxies)
        self._header = settings.client_ip_header
        self._is_rfc_7239 = self._header == "forwarded"
        #: Whether the header's addresses always end in a port, which IPv6 has without brackets.
        self._has_ports = self._header == "cloudfront-viewer-address"
        self._ipv6_shift = 128 - settings.ipv6_prefix
        self._ipv6_key = b"%%x/%d" % settings.ipv6_prefix
        self._no_address = Notice(
            "Requests arrive without a client address, so they share one counter. Behind a proxy "
            'on a Unix socket, add "unix" to trusted_proxies and have the proxy send %s.'
        )
        self._ignored_header = Notice(
            "A request from %s carried %s, which was ignored because that peer is not in "
            "trusted_proxies. If it is your proxy, add it: until then its clients share a counter."
        )
        self._no_header = Notice(
            "A refused request from a trusted proxy carried no %s, so the proxy itself was "
            "counted. Have it send that header, and have the server pass it on: waitress needs "
            "--no-clear-untrusted-proxy-headers."
        )

    def identify(self, request: RequestView) -> Client:
        client = self.parse(request.peer) if request.peer_client is None else request.peer_client
        if client.trusted:
            client = self._forwarded(request) or Client(client.key, client.number, True, True)
        if not client.key:
            self._no_address(self._header)
        return client

    def trusts(self, peer: str | None) -> bool:
        return self.parse(peer).trusted

    def reader(self, source: Source, paths: Sequence[PathPattern]) -> Reader:
        """`paths` are those of the policy that reads the source."""
        reader = self._new_reader(source, paths)
        reader.watch = self.watch(reader.label)
        return reader

    def watch(self, label: str) -> Watch:
        return self._watches.setdefault(label, Watch(label, self.on_missing))

    def _new_reader(self, source: Source, paths: Sequence[PathPattern]) -> Reader:
        if source.kind == "param":
            return Parameter(source, paths)
        if source.kind != "claim":
            return sent_reader(source)
        if self.tokens is None:
            raise PolicyError(f'{source} needs the setting "jwt"; give it to the limiter')
        return Claim(source, self.tokens)

    def explain_refusal(self, request: RequestView) -> None:
        """Say, once, that a refusal may be due to a proxy that hides its clients."""
        if request.header(self._header):
            self.note_unlisted_proxy(request)
        elif self.has_proxies and self._no_header.due and self.trusts(request.peer):
            self._no_header(self._header)

    def note_unlisted_proxy(self, request: RequestView) -> None:
        """Say, once, that a request's forwarding header is ignored."""
        if not (sent := request.header(self._header)):
            return
        peer = self.parse(request.peer)
        if peer.key and not peer.trusted and self._ignored_header.due:
            # A peer that the header names is the client: the server has applied the header.
            named = [self._named_in(each.strip()).number for each in sent.split(",")[-20:]]
            if peer.number not in named:
                self._ignored_header(peer.ip(), self._header)

    def parse(self, address: str | None) -> Client:
        """The client at an address, which may have a port, brackets or a zone."""
        text = address if type(address) is str else (address or "")[:]
        number = native.address_number(text, False)
        if number is None:
            return self._parse_other(text)
        return self._client(text.encode("ascii"), number)

    def _parse_other(self, text: str) -> Client:
        """For all but a bare IPv4 address."""
        number = native.address_number(text, True)
        if number is None:
            text = _bare(text)
            if native.address_number(text, False) is not None:
                return self.parse(text)
            number = native.address_number(text, True)
            if number is None:
                return self._nobody
        if number >> 32 in _IPV4_INSIDE:
            return self.parse(inet_ntoa((number & 0xFFFF_FFFF).to_bytes(4)))
        return self._client(self._ipv6_key % (number >> self._ipv6_shift), number | IPV6)

    def _client(self, key: bytes, number: int) -> Client:
        client = Client.__new__(Client)
        client.key = key
        client.number = number
        client.trusted = self.has_proxies and self._proxies.rank(number) != UNLISTED
        client.unnamed = False
        return client

    def _forwarded(self, request: RequestView) -> Client | None:
        """The rightmost untrusted entry, or the leftmost if all are trusted.

        Whatever stands left of an unreadable entry may be forged, so that ends the search.
        """
        sent = request.header(self._header)
        entries = sent if type(sent) is str else (sent or "")[:]
        if self._is_rfc_7239 and '"' in entries:
            # Quotes are paired from the right, where a client's open quote cannot reach.
            entries = _QUOTED_BACKWARDS.sub(_without_separators, entries[::-1])[::-1]
        client, end = None, len(entries)
        while end > 0:
            comma = entries.rfind(",", 0, end)
            entry, end = entries[comma + 1 : end].strip(), comma
            if entry:
                client = self._named_in(entry)
                if client is self._nobody:
                    return None
                if not client.trusted:
                    break
        return client

    def _named_in(self, entry: str) -> Client:
        if self._is_rfc_7239:
            named = _FORWARDED_FOR.findall(entry)
            return self.parse(named[0].strip() if len(named) == 1 else None)
        if self._has_ports:
            client = self.parse(entry.rpartition(":")[0])
            if client.number >= 0:
                return client
        return self.parse(entry)


def _bare(address: str) -> str:
    """An address without its port, brackets and zone."""
    colons = address.count(":")
    if colons < 2:
        return address.partition(":")[0]
    bare = address.removeprefix("[").partition("]")[0].partition("%")[0]
    if bare.count(":") == 8 and "::" not in bare:  # A ninth group can only be a port.
        return bare.rpartition(":")[0]
    return bare if ":" in bare else ""


def _without_separators(quoted: re.Match[str]) -> str:
    return quoted[0].replace(",", "_").replace(";", "_")
