import json

import pytest

from limitgate import Limiter, Policy, PolicyError
from limitgate._config.files import parse

CLEAN = {
    "trusted_proxies": ["10.0.0.0/8"],
    "allow": {"ip": ["198.51.100.0/24"], "header:X-API-Key": ["internal"]},
    "policies": [
        {"name": "api", "path": "/api", "methods": ["POST"], "limit": 100, "window": "1m"}
        | {"key": "header:X-API-Key", "algorithm": "sliding-window"}
    ],
}
TOML = """
trusted_proxies = ["10.0.0.0/8"]
allow = { ip = ["198.51.100.0/24"], "header:X-API-Key" = ["internal"] }

[[policies]]
name = "api"
path = "/api"
methods = ["POST"]
limit = 100
window = 60
key = "header:X-API-Key"
algorithm = "sliding-window"
"""
TYPED = """{"$schema": "x", "Version": 1, "Trusted-Proxies": " 10.0.0.0/8", "store": null,
  "allow": {"IP": "198.51.100.0/24", "Header: x-api-key": "internal "},
  "policies": [{"Name": " api", "path": "/api/", "methods": "post", "limit": "100",
                "window": "1 Minute", "key": "Header:X-Api-Key", "algorithm": "Sliding_Window"}]}"""


def faults(document, path="p.json"):
    text = document if isinstance(document, str) else json.dumps(document)
    with pytest.raises(PolicyError) as caught:
        parse(text.encode(), path)
    return list(map(str, caught.value.faults))


@pytest.mark.parametrize(
    ("path", "document"),
    [
        ("p.toml", TOML.encode()),
        ("P.TOML", TOML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("p.json", TYPED.encode()),
        ("p.json", json.dumps(CLEAN, indent="\t").replace("\n", "\r\n").encode("utf-8-sig")),
        ("p.json", json.dumps(CLEAN).encode("utf-16")),
    ],
)
def test_a_file_reads_the_same_however_it_was_typed_or_saved(path, document):
    assert parse(document, path) == parse(json.dumps(CLEAN).encode(), "p.json")


def test_every_fault_is_reported_with_its_place_value_and_remedy():
    policies = [
        {"name": "a", "limit": -1, "window": 60, "methods": ["GET", "PSOT"], "brust": 1},
        {"name": "A", "window": "15 minuts", "tiers": {"pro": {"limit": "many"}}},
    ]
    assert faults({"policies": policies, "trusted_proxies": ["10.0.0.1/8"]}) == [
        'policies[0].brust: unknown field; did you mean "burst"?',
        "policies[0].limit: -1 is out of range; write from 0 to 1,000,000,000,000",
        'policies[0].methods[1]: "PSOT" is not a method; did you mean "POST"?',
        f"policies[1].limit: this field is missing; write it as in {Policy.example}",
        'policies[1].window: "15 minuts" is not a duration; write "15m" or 900',
        'policies[1].tiers.pro.limit: "many" is not a whole number; write digits only, as in 100',
        'policies[1].name: "A" also names policies[0]; rename one',
        'trusted_proxies[0]: "10.0.0.1/8" is ambiguous; write "10.0.0.0/8" or "10.0.0.1"',
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"path": "api"}, 'path: "api" does not start with "/"'),
        ({"path": []}, "path: an empty list matches nothing"),
        ({"host": "https://example.com"}, "not a host name"),
        ({"methods": "GET, POST"}, "write a list"),
        ({"key": "user"}, "use one of ip, path, host, method, global, manual, header:NAME"),
        ({"key": "manual", "path": "/x"}, "path: this has no effect"),
        ({"algorithm": "sliding"}, 'did you mean "sliding-window"'),
        ({"limit": 1.5}, "not a whole number"),
        ({"limit": True}, "true is not a whole number"),
        ({"window": 0}, "window: 0 is out of range"),
        ({"cost": -1}, "cost: -1 is out of range"),
        ({"cost": 6}, "cost: 6 can never pass"),
        ({"burst": 10**12}, "over a century"),
        ({"count": [42]}, "not a status"),
        ({"algorithm": "concurrency", "count": 200}, "count: this has no effect"),
        ({"name": "two\nlines"}, r'"two\\nlines" is not a line of text'),
    ],
)
def test_a_policy_in_python_is_checked_alike(fields, message):
    with pytest.raises(PolicyError, match=message):
        Policy(**{"name": "p", "limit": 5, "window": 60} | fields)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ('{"policies": [], "policies": []}', "policies: this field is given twice"),
        ('{"policies": [], "allow": {"ip": [], "IP": []}}', "allow.IP: this list is given twice"),
        ('{"policies": [],}', "p.json is not valid JSON: "),
        ("[]", "this is not an object"),
        ("{}", "policies: this field is missing"),
        ('{"policies": [], "version": 2}', "or upgrade limitgate"),
        ('{"policies": [], "headers": ["ietf", "draft-7"]}', "two syntaxes"),
        ('{"policies": [], "cors_origins": ["example.com"]}', "not an origin"),
    ],
)
def test_faults_of_the_whole_file(document, message):
    [fault] = faults(document)
    assert message in fault


def test_no_fault_shows_a_secret():
    document = {"policies": [], "store": "rediz://:hunter2@db", "allow": {"arg:key": [["hunter2"]]}}
    assert len(faults(document)) == 2
    assert "hunter2" not in str(faults(document))


def test_keyword_arguments_override_the_file(tmp_path):
    (path := tmp_path / "p.toml").write_text(TOML)
    settings = Limiter.from_file(path, trusted_proxies=[], ipv6_prefix=64)._engine.plan().settings
    assert (settings.trusted_proxies, settings.ipv6_prefix) == ((), 64)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(PolicyError, match=r"cannot read .*absent\.json: No such file"):
        Limiter.from_file(tmp_path / "absent.json")


@pytest.mark.parametrize("text", ["$KEY", "$(KEY)", "%KEY%", "${env:KEY}", "{{ key }}", "${{ k }}"])
def test_another_syntax_for_a_variable_does_not_become_a_secret(text, monkeypatch):
    def document(secret):
        listed = {"header:X-Key": secret}
        policy = {"name": "p", "limit": 1, "window": 1, "unless": listed}
        return {"policies": [policy], "allow": listed, "jwt": {"secret": secret}}

    found = faults(document(text))
    assert [each.endswith('write "${NAME}"') for each in found] == [True] * 3
    monkeypatch.setenv("KEY", text)
    assert parse(json.dumps(document("${KEY}")).encode(), "p.json").jwt[0].secret == text


def test_a_variable_in_code_does_not_become_the_secret_of_tokens():
    with pytest.raises(PolicyError, match=r"jwt\.secret: .* pass os\.environ"):
        Limiter("1/second", jwt={"secret": "${JWT_SECRET}"})


@pytest.mark.parametrize("table", ["", "[refusal]\nstatus = 503\n", "[deny]\n"])
def test_a_setting_below_a_toml_heading_is_told_where_to_go(table):
    [fault] = faults(f'{TOML}{table}exempt = "/up"\n', "p.toml")
    assert fault.endswith(".exempt: this is a setting; move it above the file's first [heading]")


def test_advice_is_in_the_syntax_of_the_file():
    [fault] = faults(TOML.replace("[[policies]]", "[policies]"), "p.toml")
    assert fault.endswith("begin each policy with [[policies]]")
    assert faults("policies: []", "p.yml") == [
        "p.yml seems to be YAML; write JSON, or a .toml file"
    ]
