"""A counter is reached by its alias as by its key, in every store."""

from limitgate import Policy
from limitgate._core.charges import Charge
from limitgate._core.fingerprints import fingerprint, is_fingerprint
from limitgate._stores.remote import RESET


def test_an_alias_is_listed_and_leads_to_its_counter(make):
    limiter = make([Policy("a[*]", limit=5, window=60), Policy("other", limit=5, window=60)])
    store, [rule, _] = limiter._engine.store, limiter._engine.rules()
    for number in range(40):
        limiter.hit(f"key {number}", "a[*]", cost=2)
    limiter.hit("stranger", "other")
    aliases = [store.keys.alias(Charge(rule, b"key %d" % number, 1)) for number in range(40)]
    listed = {alias for _, alias in store.keys.aliases([rule])}
    assert listed >= set(aliases)
    assert store.keys.alias(Charge(rule, b"stranger", 1)) not in listed
    assert is_fingerprint(fingerprint(aliases[0]))
    assert [each.remaining for each in store.peek([Charge(rule, aliases[0], 1)])] == [3]
    store.run(RESET, [Charge(rule, aliases[0], 0)])
    assert [limiter.peek(f"key {n}", "a[*]").remaining for n in (0, 1)] == [5, 3]


def test_a_client_that_sends_an_alias_gets_a_counter_of_its_own(make):
    limiter = make("1/hour")
    limiter.hit("victim")
    alias = limiter._engine.store.keys.alias(Charge(*limiter._engine.rules(), b"victim", 1))
    assert limiter.hit(alias).allowed


def test_a_ban_is_listed_after_its_counter_has_expired(make, clock):
    limiter = make([Policy("a", limit=1, window=60, ban="1h")])
    store, [rule] = limiter._engine.store, limiter._engine.rules()
    assert [limiter.hit("k").allowed for _ in range(2)] == [True, False]
    clock.advance(600)
    assert (rule, store.keys.alias(Charge(rule, b"k", 1))) in store.keys.aliases([rule])
