"""A policy is a frozen dataclass, and whatever it holds is valid input for another."""

import copy
import dataclasses
import inspect
import pickle

import pytest

from limitgate import Policy, PolicyError
from limitgate._config.schema import Settings

ORDER = (
    "name limit window path methods host key algorithm burst cost cost_header count ban tiers "
    "tier mode when unless replaces refusal max_wait calendar description prices anchor"
)
POLICIES = [
    Policy("least", 9, "1m"),
    Policy("paths", 9, 0.5, path=["/", "/a/", "/100%2525", "/what%3F", "/space%20"]),
    Policy("requests", 9, 1, methods="post", host=["A.example.:80", "[::1]:8000"]),
    Policy("keys", 9, 1, key=["ip", "header:X-API-Key", "arg:Key", "cookie:a:b"]),
    Policy("manual", 9, 1, key="manual", algorithm="concurrency", mode="shadow"),
    Policy("responses", 9, 1, count=[401, "5xx"], cost_header="X-Cost", ban="1h", cost=2),
    Policy("tiers", 9, 1, burst=2, tiers={"Pro": {"limit": 50}, "trial": {"burst": 0}}),
    Policy("patterns", 9, 1, path=["/o/{org}/*.css", "/%2A/{org}"], host="*.a", key="param:org"),
    Policy("tests", 9, 1, when={"ip": "10.0.0.0/8", "path": "/%2541"}, unless={"arg:a": r"\**"}),
    Policy("others", 0, 1, replaces="api", refusal={"content_type": "text/html", "body": "No"}),
    Policy("tokens", 9, 1, key="body:a.b", cost="tokens", prices={"a*": {"input": 1, "output": 2}}),
    Policy("anchor", 9, "2 months", calendar="UTC", anchor="2026-01-31"),
    Policy("functions", 9, 1, key=str, cost=len, tier=repr),
]
each_policy = pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: policy.name)


@each_policy
def test_replace_changes_one_field_and_keeps_the_rest(policy):
    assert vars(dataclasses.replace(policy, limit=5)) == vars(policy) | {"limit": 5}


@each_policy
def test_copies_are_equal(policy):
    copies = [
        copy.copy(policy),
        copy.deepcopy(policy),
        dataclasses.replace(pickle.loads(pickle.dumps(policy))),
        Policy(**dataclasses.asdict(policy)),
        Policy(*vars(policy).values()),
    ]
    assert {policy, *copies} == {policy}
    assert policy != dataclasses.replace(policy, window=420)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"limit": -1}, "limit: -1 is out of range"),
        ({"cost": 10}, "cost: 10 can never pass"),
        ({"limt": 5}, 'limt: unknown field; did you mean "limit"'),
        ({"path": ""}, "not a line of text"),
        ({"path": []}, "path: an empty list"),
        ({"methods": []}, "methods: an empty list"),
        ({"host": []}, "host: an empty list"),
        ({"key": ()}, "key: an empty list"),
        ({"count": [range(700)]}, "not a status"),
    ],
)
def test_replace_validates(fields, message):
    with pytest.raises(PolicyError, match=message):
        dataclasses.replace(POLICIES[0], **fields)


def test_the_signature_shows_every_field_and_its_default():
    parameters = inspect.signature(Policy).parameters
    assert list(parameters) == [each.name for each in dataclasses.fields(Policy)] == ORDER.split()
    assert parameters["name"].default is inspect.Parameter.empty
    assert parameters["algorithm"].default == "fixed-window"


def test_a_policy_is_frozen():
    policy = Policy("p", 5, "1m")
    with pytest.raises(dataclasses.FrozenInstanceError):
        policy.limit = 6
    with pytest.raises(dataclasses.FrozenInstanceError):
        del policy.limit
    assert repr(policy) == "Policy(name='p', limit=5, window=60.0)"


def test_settings_print_no_secret():
    assert "hunter2" not in repr(Settings([], store="redis://:hunter2@db"))


@pytest.mark.parametrize(
    ("written", "remedy"),
    [
        *[(each, "write one like") for each in ("PST", "IST", "Asia/Beijing", "Etc/GMT+15")],
        ("UTC+5:30", "write one like"),
        ("UTC+8", '"Etc/GMT-8"'),
        ("gmt-05:00", '"Etc/GMT+5"'),
        ("Europe/Berln", '"Europe/Berlin"'),
        ("New York", '"America/New_York"'),
    ],
)
def test_a_suggested_zone_has_the_time_that_was_meant(written, remedy):
    with pytest.raises(PolicyError) as caught:
        Policy("p", 1, "1d", calendar=written)
    assert remedy in str(caught.value)


def test_a_policy_and_a_file_may_hold_a_note():
    note = "Raised for the launch.\nAsk the API team."
    policy = {"name": "p", "limit": 1, "window": 1, "description": note}
    settings = Settings.read({"description": "", "policies": [policy]})
    assert settings.policies[0].description == note


def test_a_header_in_wsgis_spelling_is_refused():
    with pytest.raises(PolicyError, match='write "X-Api-Key"'):
        Policy("p", 1, 1, key="header:HTTP_X_API_KEY")
