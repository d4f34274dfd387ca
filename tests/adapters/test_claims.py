"""Keys, tiers and conditions by a token's claims, through every adapter."""

import jwt
import pytest
from flask import Flask

from limitgate.flask import rate_limit
from limitgate.wsgi import RateLimitMiddleware
from tests.support.adapters import B
from tests.support.tokens import SECRET, bearer, forged

pytestmark = pytest.mark.one_store

JWT = {"secret": SECRET}


@pytest.fixture
def checks(monkeypatch):
    """Lists the tokens whose signature is checked."""
    checked, decode = [], jwt.decode

    def counting(token, *args, **options):
        checked.append(token)
        return decode(token, *args, **options)

    monkeypatch.setattr(jwt, "decode", counting)
    return checked


def statuses(gate, *headers, **request):
    return [gate.send(headers=each, **request).status for each in headers]


def test_a_subject_has_one_counter_and_each_token_one_check(adapter, checks):
    gate = adapter({"key": "claim:sub", "limit": 2}, jwt=JWT)
    first, second = bearer(sub="ann"), bearer(sub="ann", jti="2")
    assert statuses(gate, first, first, second, bearer(sub="bob")) == [200, 200, 429, 200]
    assert statuses(gate, first, peer=B) == [429]
    assert (len(checks), gate.limiter.peek("bob").remaining) == (3, 1)


def test_a_token_that_does_not_verify_is_a_missing_key(adapter):
    gate = adapter({"key": "claim:sub"}, jwt=JWT)
    bad = [bearer(None, "none", sub="ann"), bearer(sub="ann", exp=1), bearer(name="ann")]
    bad += [{"Authorization": "Bearer a.b.\xe9"}, {}]
    assert statuses(gate, forged(sub="ann"), *bad) == [200] + [429] * 5
    assert statuses(gate, bearer(sub="ann")) == [200]


def test_a_valid_token_passes_from_a_forgers_address(adapter):
    gate = adapter({"key": "claim:sub"}, jwt=JWT)
    assert statuses(gate, *[forged(sub="ann")] * 3, bearer(sub="ann")) == [200, 429, 429, 200]


def test_tiers_and_lists_go_by_claims(adapter):
    lists = {"tiers": {"pro": {"claim:org.plan": "pro"}}, "allow": {"claim:roles": "admin"}}
    gate = adapter({"limit": 0, "tiers": {"pro": {"limit": 9}}}, jwt=JWT, **lists)
    good = [bearer(org={"plan": "pro"}), bearer(roles=["user", "admin"])]
    assert statuses(gate, *good, bearer(org="pro"), forged(roles="admin")) == [200, 200, 429, 429]


def test_two_tokens_are_a_repeated_key(adapter):
    lines = [*bearer(sub="ann").items(), *bearer(sub="bob").items()]
    assert adapter({"key": "claim:sub"}, jwt=JWT).send(headers=lines).status == 400


@pytest.mark.needs("route")
def test_a_route_limit_counts_by_claim(adapter_class, new_store):
    options = {"key": "claim:sub", "jwt": JWT, **new_store(fake_clock=False)}
    gate = adapter_class(adapter_class.limit("1/minute", **options))
    assert statuses(gate, bearer(sub="a"), bearer(sub="b"), bearer(sub="a")) == [200, 200, 429]


def test_a_route_limit_uses_its_middlewares_verifier(checks):
    app = Flask(__name__)
    app.add_url_rule("/", "index", rate_limit("1/minute", key="claim:sub")(lambda: "ok"))
    app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limit=9, key="claim:sub", jwt=JWT)
    sent = [app.test_client().get("/", headers=bearer(sub=name)) for name in "aba"]
    assert ([each.status_code for each in sent], len(checks)) == ([200, 200, 429], 2)


@pytest.mark.parametrize(
    ("name", "claims"),
    [
        ("https://ex.com/claims.org", lambda value: {"https://ex.com/claims": {"org": value}}),
        ("access.my.app.role", lambda value: {"access": {"my": 1, "my.app": {"role": value}}}),
    ],
)
def test_a_claim_may_be_nested_under_a_name_with_dots(adapter, name, claims):
    gate = adapter({"key": f"claim:{name}"}, jwt=JWT)
    assert statuses(gate, *(bearer(**claims(each)) for each in "aba")) == [200, 200, 429]


@pytest.mark.parametrize("name", ["scope", "scp"])
def test_each_scope_of_a_token_matches(adapter, name):
    tiers = {"pro": {f"claim:{name}": ["pro"]}}
    gate = adapter({"limit": 0, "tiers": {"pro": {"limit": 9}}}, jwt=JWT, tiers=tiers)
    sent = [bearer(**{name: each}) for each in ("read pro", ["read", "pro"], "read products")]
    assert statuses(gate, *sent) == [200, 200, 429]
