"""Patterns, conditions, references and variables, as they are read and refused."""

import json

import pytest

from limitgate import Limiter, Policy, PolicyError
from limitgate._config.files import parse
from limitgate._config.lint import warnings
from tests.config.test_files import faults


def document(*policies, **settings):
    named = [{"name": f"p{n}", "limit": 1, "window": 1} | each for n, each in enumerate(policies)]
    return {"policies": named, **settings}


def load(*policies, **settings):
    return parse(json.dumps(document(*policies, **settings)).encode(), "p.json")


@pytest.mark.parametrize(
    "path",
    [
        *("/users/[0-9]+", r"~ ^/users/\d+/keys$", "~/orgs/(?<org>[^/]+)/export", "/login$"),
        *("= /login", "/login/?", "/api/.*", "/api.*", "/api/**", r"/robots\.txt", "/(a|b)/new"),
        *("/users/:id", "/users/<int:id>", "/users/{id:int}", "/{rest:path}", "/{name}.pdf"),
    ],
)
def test_the_syntax_of_other_routers_is_refused(path):
    [fault] = faults(document({"path": path}))
    assert 'is not a path pattern; write a prefix such as "/users/{id}/keys"' in fault


@pytest.mark.parametrize(
    ("path", "read"),
    [
        *[(each, each) for each in ("/odata/$metadata", "/c++", "/Items(1)", "/v1/a:b", "/a[b]")],
        *[("/a%2A", "/a*"), ("/%7Ba%7D", "/{a}"), ("/a%24", "/a$"), ("//a%2Fb/", "/a/b")],
    ],
)
def test_a_literal_path_stays_literal(path, read):
    [pattern] = load({"path": path}).policies[0].path
    assert (pattern, {len(pieces) for pieces in pattern.segments}) == (read, {1})


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (document({"path": "/{a}/{a}"}), "holds {a} twice"),
        (document({"path": "/a?b=c"}), "holds a query"),
        (document({"path": "/a;b"}), "which servers drop"),
        (document({"path": "/*" * 33}), "too many wildcards"),
        (document({"host": ".example.com"}), 'write ["example.com", "*.example.com"]'),
        (document({"host": r"~^www\d+"}), "not a host name"),
        (document({"key": "param:org", "path": ["/{org}", "/a"]}), "must be in each of the paths"),
        (document({"when": {"param:org": "a"}}), "when: param:org must be in each"),
        (document({"when": {"User-Agent": "a"}}), "header:NAME"),
        (document({"when": {"header:A": []}}), "an empty list"),
        *[
            (document({"when": {"header:A": value}}), "looks like a regular expression")
            for value in ("~*bot", ".*bot.*", "^curl", "(bot|spider)")
        ],
        (document({"key": "manual", "unless": {"ip": "::1"}}), "unless: this has no effect"),
        (document({"key": "claim:sub"}), 'policies[0].key: claim:sub needs the setting "jwt"'),
        (document(deny={"claim:sub": "a"}), 'deny: claim:sub needs the setting "jwt"'),
        (document({"name": "api"}, {"replaces": "apy"}), 'did you mean "api"'),
        (document({"replaces": "p1"}, {"replaces": "p0"}), "would leave no limit"),
        (document({"replaces": "p0"}), '"p0" replaces "p0"'),
        (document({"limit": 0, "burst": 5}), "burst: this has no effect"),
        (document(deny={"header:User-Agent": ["*GPTBot*"]}), 'use "when"'),
        (document(allow={"header:User-Agent": ["curl/*"]}), 'use "when"'),
        (document(refusal={"status": 444}), "not a registered status"),
        (document(refusal={"body": "In {retry-after} s"}), 'did you mean "retry_after"'),
        (document(refusal={"body": {"error": "no"}}), "as one string"),
        (document(refusal={"content_type": "a/b\r\nX: y", "body": ""}), "not a line of text"),
        (document(refusal={"content_type": "text/html"}), 'add "body"'),
        (document(allow={"arg:k": ["a", "${UNSET}"]}), "allow.arg:k[1]: the environment variable"),
        (document(namespace="${UNSET:-a}"), 'takes no default; write "${UNSET}"'),
    ],
)
def test_faults(written, message):
    [fault] = faults(written)
    assert message in fault


def test_variables_are_filled_in_once(monkeypatch):
    for name, value in {"KEY": "*${N}*\n", "N": "7", "EMPTY": ""}.items():
        monkeypatch.setenv(name, value)
    listed = ["${KEY}", "$${KEY}", "a${b", "$N", "a*b*", "*/*"]
    policy = {"name": "p${N}", "limit": "${N}", "unless": {"arg:k": "${KEY}"}}
    settings = load(policy, allow={"arg:k": listed})
    assert settings.allow.values[0][1] == {"*${N}*", "${KEY}", *listed[2:]}
    assert settings.policies == (Policy("p7", 7, 1, unless={"arg:k": r"\*${N}\*"}),)
    assert "EMPTY is unset or empty" in faults(document(namespace="${EMPTY}"))[0]


@pytest.mark.parametrize("value", ["hunter2 x", "/hunter2/[0-9]+", "10.9.8.7/8", ".hunter2"])
def test_no_fault_shows_a_variables_value(monkeypatch, value):
    monkeypatch.setenv("V", value)
    policy = {name: "${V}" for name in Policy.fields if name != "name"} | {"ban": ["${V}"]}
    settings = dict.fromkeys(("store", "trusted_proxies", "exempt", "version", "jwt"), "${V}")
    found = str(faults(document(policy, **settings)))
    assert '"${V}"' in found
    assert "hunter2" not in found.lower() and "10.9" not in found


def test_a_variable_in_code_admits_nobody():
    with pytest.raises(PolicyError, match=r"os\.environ"):
        Limiter("1/minute", allow={"header:X-Key": "${KEY}"})


def test_unnamed_policies_with_other_conditions_have_other_names():
    made = [Limiter("1/minute", when={"arg:k": key}, store="memory://") for key in "aba"]
    names = [limiter.hit("k").policy for limiter in made]
    assert names[0] == names[2] != names[1]


BY_KEY = {"path": "/o/{org}", "key": "header:X-Key"}


@pytest.mark.parametrize(
    ("policies", "settings", "places"),
    [
        ([{}], {"exempt": ["/up", "/", "/*"]}, "exempt[1] exempt[2]"),
        ([{}], {"allow": {"ip": "0.0.0.0/0"}}, "allow.ip"),
        ([{"path": "/s/{a}/x.css"}, {"path": "/s"}], {"exempt": "/s/*"}, "policies[0].path"),
        ([{"path": "/login"}, {"path": "/a/b"}], {"exempt": "/*.css"}, "policies[0].path"),
        ([BY_KEY, {"path": "/o/*"}], {}, ""),
        ([BY_KEY | {"methods": "GET"}, {"methods": ["GET", "PUT"]}], {}, ""),
        ([BY_KEY | {"host": "a.test"}, {"host": "b.test"}], {}, "policies[0].key"),
        ([BY_KEY, {"when": {"arg:a": "1"}}], {}, "policies[0].key"),
        ([BY_KEY | {"replaces": "p1"}, {}], {}, "policies[0].key"),
        ([{"key": "claim:sub"}], {"jwt": {"secret": "s" * 32}}, ""),
        ([{"key": "claim:sub"}], {"jwt": [{"secret": "s" * 32}] * 2}, "policies[0].key"),
        ([{"key": ["claim:iss", "claim:sub"]}], {"jwt": [{"secret": "s" * 32}] * 2}, ""),
    ],
)
def test_warnings(policies, settings, places):
    assert [each.place for each in warnings(load(*policies, **settings))] == places.split()
