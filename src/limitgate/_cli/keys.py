"""From the KEY on a command line to the counters that it stands for."""

import re
from collections.abc import Sequence
from ipaddress import ip_network
from itertools import zip_longest

import click

from limitgate._cli.counter_status import status_of
from limitgate._cli.fingerprints import Counter, counters_with
from limitgate._cli.output import note
from limitgate._cli.target import Target
from limitgate._config.quoting import shown
from limitgate._core.charges import Charge
from limitgate._core.fingerprints import fingerprint, is_fingerprint
from limitgate._core.view import Client
from limitgate._engine.limits import Limit
from limitgate._engine.plan import Plan
from limitgate._request.encoding import is_keyless, keyless

_LIKE_IPV4 = re.compile(r"[0-9]+(\.[0-9*]+){2,}[.,:;]?(:[0-9]+)?")


class GivenKey:
    """An address, another plain key, the parts of a combined one, or a fingerprint."""

    def __init__(
        self, target: Target, parts: Sequence[str], names: Sequence[str], is_plain: bool = False
    ) -> None:
        """If `names` is not empty, only those policies are used."""
        self._target = target
        self._plan = plan = target.engine.plan()
        self.parts = [_network_as_address(plan, part) for part in parts]
        #: It has no `key` unless KEY is an address.
        self.client: Client = plan.clients.parse(self.parts[0].strip() if len(parts) == 1 else None)
        self.limits = plan.select(names).limits if names else plan.limits
        self.are_limits_named = bool(names)
        by_fingerprint = [] if is_plain else self._by_fingerprint()
        self.is_fingerprint = bool(by_fingerprint)
        #: The counters that the key may have, whether or not they are live.
        self.counters = by_fingerprint or self._by_plain_key()
        if names and not self.counters:
            raise click.UsageError(
                "this policy's key has another number of parts; give each, in order"
            )

    def fits(self, limit: Limit, key: bytes, is_live: bool) -> bool:
        """Any text could be a path or a header's value, so the kind of key must fit the policy."""
        first, *others = limit.policy.key_sources
        if first.kind == "global" and not others:
            return self.are_limits_named and self.parts == ["global"]
        if is_live or self.are_limits_named or self.is_fingerprint or is_keyless(key):
            return True
        if others or first.kind == "manual":
            return True
        return first.kind == "ip" if self.client.key else bool(first.name)

    def fingerprints(self) -> dict[str, str]:
        """By policy, what `top` and the access log call this key, whether or not it is in use."""
        keys = self._target.engine._opened.keys
        return {
            limit.rule.name: fingerprint(keys.alias(Charge(limit.rule, key, 0)))
            for limit, key in self.counters
            if self.fits(limit, key, False) and not is_keyless(key)
        }

    def likely_mistake(self) -> str:
        """Why a key without a live counter is probably not the one that was meant, or ""."""
        parse = self._plan.clients.parse
        sources = [each for limit in self.limits for each in limit.policy.key_sources]
        headers = {each.name for each in sources if each.kind == "header"}
        if len(self.parts) > 1 and all(parse(part).key for part in self.parts):
            return "several arguments are the parts of one key; give each address in turn"
        for part in () if self.is_fingerprint else map(str.strip, self.parts):
            name, colon, _ = part.lower().partition(":")
            if not part:
                return "the key is empty"
            if is_fingerprint(_as_fingerprint(part)) and not part.isdigit():
                problem = "looks like a fingerprint, but no live counter here has that one"
            elif colon and name == "fp":
                problem = "is not a whole fingerprint, which is fp: and 12 digits from 0-9 and a-f"
            elif colon and name in headers:
                problem = "begins with the header's name; give only its value"
            elif _LIKE_IPV4.fullmatch(part) and not parse(part).key:
                problem = "is not a valid address"
            else:
                continue
            return f"{shown(part)} {problem}"
        return ""

    def denials(self) -> list[str]:
        """The sources under which the deny list has this key."""
        return list(dict.fromkeys(e for part in self.parts for e in self._plan.denials_of(part)))

    def confirm(self, has_live_counter: bool) -> None:
        """Before a command reports no counter, check that the store and the key are right."""
        self._target.confirm_store(has_live_counter)
        if not has_live_counter and (mistake := self.likely_mistake()):
            note(f"{mistake}.")

    def _by_fingerprint(self) -> list[Counter]:
        """Without its prefix, a fingerprint could be a plain key. If that is live, it is meant."""
        engine, typed = self._target.engine, self.parts[0]
        if len(self.parts) > 1 or not is_fingerprint(wanted := _as_fingerprint(typed)):
            return []
        if typed != wanted and any(
            status_of(engine, limit, Charge(limit.rule, key, 1)).is_in_use
            for limit, key in self._by_plain_key()
        ):
            return []
        found = counters_with(engine, wanted, self.limits)
        if found and typed != wanted:
            note(f"this is taken as the fingerprint {wanted}.")
        elif not found and typed == wanted:
            self._target.require_running()
            raise click.ClickException(
                f"no live counter has the fingerprint {wanted}. Unless the store is Redis, a "
                "fingerprint holds only on the host that gave it"
            )
        return found

    def _by_plain_key(self) -> list[Counter]:
        parts, found = self.parts, []
        for limit in self.limits:
            kinds = [source.kind for source in limit.policy.key_sources]
            # Everyone shares a global counter, so one customer's key must not reach it by accident.
            is_meant = kinds != ["global"] or self.are_limits_named or parts == ["global"]
            if is_meant and (len(parts) == len(kinds) or kinds == ["manual"]):
                typed = [
                    self._bare_address(part) if kind == "ip" else part
                    for kind, part in zip_longest(kinds, parts)
                ]
                key = typed[0] if len(typed) == 1 else tuple(typed)
                found.append((limit, limit.key.encode(key)))
            if self.client.key and (limit.policy.manual or may_be_missing(limit)):
                found.append((limit, keyless(self.client)))
        return found

    def _bare_address(self, text: str) -> str:
        """Logs give an address with a port or in brackets, and no request is counted by those."""
        return self._plan.clients.parse(text.strip()).ip() or text


def may_be_missing(limit: Limit) -> list[str]:
    """The parts of a policy's key without which a request is counted by its address."""
    return [str(each) for each in limit.policy.key_sources if each.name or each.kind == "host"]


def _as_fingerprint(text: str) -> str:
    """A double click selects the digits alone, and other programs may change their case."""
    return "fp:" + text.strip().lower().removeprefix("fp:")


def _network_as_address(plan: Plan, text: str) -> str:
    """`top` shows an IPv6 client as its network, for which any address in it stands."""
    if "/" not in text:
        return text
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        return text
    counted = plan.settings.ipv6_prefix if network.version == 6 else 32
    if network.prefixlen < counted:
        raise click.UsageError(
            f"{text} holds many clients, as each /{counted} is counted apart; give one address, "
            'or refuse them all with "deny" in the file'
        )
    return str(network.network_address)
