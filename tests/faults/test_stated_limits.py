"""Input past a stated limit is refused quickly and clearly, under a cap on memory and CPU time."""

import json
import resource

import pytest

from tests.support.gates import cli, write_policies
from tests.support.servers import python

pytestmark = pytest.mark.slow


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (15, 15))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.json", lambda: " " * ((8 << 20) + 1), "keep a policy file to 8 MiB"),
        ("p.json", lambda: "[" * 4_000_000, "nested too deeply"),
        ("p.toml", lambda: "a = " + "[" * 4_000_000, "nested too deeply"),
        ("p.toml", lambda: "a." * 1_000_000 + "a = 1", "nested too deeply"),
        ("p.json", lambda: json.dumps({"policies": [{}] * 1_000_000}), "keep to 10,000"),
        ("p.json", lambda: '{"policies": [], "capacity": ' + "9" * 4_000_000 + "}", "4300 digits"),
        ("p.json", lambda: json.dumps({"policies": [], "exempt": [0] * 2_000_000}), "and more"),
        ("p.json", lambda: json.dumps(dict.fromkeys(map(str, range(600_000)), 0)), "and more"),
        (
            "p.json",
            lambda: json.dumps({"policies": [], "store_timeout": "1" * 4_000_000}),
            "not a duration",
        ),
        ("p.json", lambda: json.dumps({"policies": [], "exempt": "/a" * 2_000_000}), "is too long"),
    ],
    ids=range(10),
)
def test_a_policy_file(tmp_path, name, content, message):
    (file := tmp_path / name).write_text(content())
    done = cli("check", file, preexec_fn=capped)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr[:500]
    assert len(done.stderr) < 50_000


def test_an_endless_policy_file():
    assert "is too large" in cli("check", "/dev/zero", preexec_fn=capped).stderr


def test_the_most_policies_load_and_decide(tmp_path):
    policies = ({"path": f"/{n}/x", "host": f"h{n}.test", "key": "arg:key"} for n in range(5000))
    guards = ({"path": f"/{n}"} for n in range(5000))
    file = write_policies(tmp_path / "p.json", *policies, *guards)
    assert cli("check", file, preexec_fn=capped).stdout.endswith("is valid: 10000 policies.\n")
    code = """
        import sys, limitgate
        limiter = limitgate.Limiter.from_file(sys.argv[1])
        names = [policy.name for policy in limiter._engine.plan().settings.policies]
        print(limiter.hit("k", names).allowed, limiter.metrics().count('"allowed"} 1'))
    """
    assert python(code, file, preexec_fn=capped) == "True 10000"


def test_the_longest_requests_take_time_in_proportion():
    code = """
        from limitgate import Limiter, Policy
        from tests.support.gate_adapters import GateAdapter
        policy = Policy("p", 10**6, 60, path="/a", key=["path", "cookie:c", "arg:k"])
        limiter = Limiter([policy], trusted_proxies="203.0.113.7", deny={"arg:k": "no"})
        adapter = GateAdapter(limiter)
        for _ in range(5):
            for piece in ("/", "/..", "/%2e", ";", "%", "/a%2f", "?&", "\\\\"):
                adapter.send("/a/" + piece * (64_000 // len(piece)))
            pieces = {"X-Forwarded-For": "203.0.113.7,", "Cookie": "c=;", "Connection": "a,"}
            for name, piece in pieces.items():
                adapter.send("/a", headers={name: piece * (64_000 // len(piece))})
            adapter.send("/a", headers=[("Cookie", "")] * 6000)
        print(adapter.calls > 0)
    """
    assert python(code, preexec_fn=capped) == "True"
