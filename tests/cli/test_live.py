"""explain, show and reset, on the counters of a running limiter."""

import json
import os
import pwd
import signal

import pytest

from limitgate import Limiter
from limitgate._cli import running
from tests.support.adapters import PROXY, A, B, WsgiAdapter
from tests.support.gates import Gate, cli, write_policies
from tests.support.servers import free_port, python, wait_until
from tests.support.tokens import SECRET, bearer

POLICIES = [
    {"name": "address", "limit": 10},
    {"name": "api", "limit": 2, "path": "/api", "key": "header:X-Key", "ban": "2h"},
    {"name": "writes", "methods": "POST", "host": "a.test", "path": "/w"},
    {"name": "plan", "key": "manual", "tiers": {"pro": {"limit": 9}}},
    {"name": "login", "key": ["ip", "manual"]},
    {"name": "total", "limit": 100, "key": "global"},
]


@pytest.fixture
def file(tmp_path):
    settings = {
        "trusted_proxies": PROXY,
        "exempt": "/up",
        "allow": {"ip": "10.0.0.1"},
        "deny": {"ip": "10.0.0.2"},
    }
    return write_policies(tmp_path / "p.json", *POLICIES, **settings)


@pytest.fixture(params=["default", "redis in code"])
def adapter(request, file, monkeypatch):
    """The commands are not told of a store that code chose. They must find it."""
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    settings = {}
    if request.param != "default":
        (redis := request.getfixturevalue("shared_redis")).do("FLUSHALL")
        settings = {"store": redis.url, "namespace": "shop", "store_timeout": 10}
    adapter = WsgiAdapter(limiter=Limiter.from_file(file, **settings))
    assert adapter.statuses(*["/api"] * 3, headers={"X-Key": "k1"}) + adapter.statuses("/api") == [
        200,
        200,
        429,
        200,
    ]
    return adapter


@pytest.fixture
def serving(monkeypatch):
    """Makes a limiter that the commands can find, for as long as the test runs."""
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    limiters = []

    def start(file, **settings):
        limiters.append(Limiter.from_file(file, **settings))
        return limiters[-1]

    return start


def as_json(*arguments):
    done = cli(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def shown(file, *key):
    counters = as_json("show", file, *key)["counters"]
    return [(each["policy"], each["used"], each["remaining"], each["state"]) for each in counters]


def test_show_and_reset_by_each_kind_of_key(file, adapter):
    limiter = adapter.middleware.limiter
    limiter.hit(42, "plan", cost=5, tier="pro")
    limiter.hit(("2001:db8::1", "ann"), "login")
    assert shown(file, "k1") == [("api", 2, 0, "banned")]
    assert shown(file, A) == [("address", 3, 7, "ok"), ("api", 1, 1, "ok")]
    assert shown(file, "42") == [("plan", 5, 0, "limited"), ("plan", 5, 4, "ok")]
    assert shown(file, "2001:db8::2", "ann") == [("login", 1, 0, "limited")]
    assert "banned for 2h" in cli("show", file, "k1").stdout
    assert cli("reset", file, "k1").stdout == "Cleared api: 2 used. The ban is lifted.\n"
    assert adapter.statuses("/api", headers={"X-Key": "k1"}) == [200]
    assert len(as_json("reset", file, A, "--policy", "address")["cleared"]) == 1
    assert shown(file, A) == [("api", 1, 1, "ok")]
    assert shown(file, "global") == [("total", 4, 96, "ok")]
    assert "no live counter" in cli("show", file, B).stdout


def test_explain_tells_why_and_charges_nothing(file, adapter):
    request = (
        "get",
        "http://b.test/api/x",
        "--ip",
        PROXY,
        "-H",
        f"X-Forwarded-For: {A}",
        "-H",
        "x-key: k1",
    )
    found = as_json("explain", file, *request)
    assert (found["status"], found["client"]) == (429, A)
    assert found["outcome"] == "Refused with 429 by api: banned for 2h."
    assert [(each["matches"], each["reason"]) for each in found["policies"]] == [
        (True, f"address {A}"),
        (True, "header:x-key"),
        (False, "the path is not under /w; the method is not POST; the host is not a.test"),
        *[(False, "only code applies it")] * 2,
        (True, "global"),
    ]
    text = cli("explain", file, "GET", "/api", "--ip", A).stdout
    assert f"address {A}, as header:x-key is missing" in text
    assert "7 of 10" in text
    assert adapter.middleware.limiter.peek(A, "address").remaining == 7


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        (["/up"], "Admitted: the path is exempt."),
        (["/", "--ip", "10.0.0.1"], "Admitted: the client is on the allow list."),
        (["/", "--ip", "10.0.0.2"], "Refused with 403: the client is on the deny list."),
        (
            ["/api", "-H", "X-Key: a", "-H", "X-Key: b"],
            "Refused with 400: header:x-key is repeated",
        ),
    ],
)
def test_explain_with_nothing_running(file, arguments, outcome):
    assert as_json("explain", file, "GET", *arguments)["outcome"].startswith(outcome)


def test_explain_says_what_matches_while_redis_is_down(file, serving, tmp_path):
    serving(file, store=f"unix://{tmp_path}/gone.sock")
    done = cli("explain", file, "GET", "/api", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["status"]) == (1, None)
    assert "gone.sock" in found["store_error"]
    matching = {each["policy"]: each["counter"] for each in found["policies"] if each["matches"]}
    assert matching == {"address": None, "api": None, "total": None}
    done = cli("explain", file, "GET", "/api")
    assert "the path is not under /w" in done.stdout
    assert "The outcome is not known" in done.stdout
    assert (done.returncode, done.stderr.count("gone.sock")) == (1, 1)
    assert as_json("explain", file, "GET", "/up")["status"] == 200


def test_an_edit_that_is_not_loaded_is_neither_used_nor_published(file, adapter):
    write_policies(file, {"name": "address", "limit": 99})
    done = cli("show", file, A, "--json")
    assert json.loads(done.stdout)["counters"][0]["limit"] == 10
    assert "reload to apply it" in done.stderr
    assert adapter.send()["X-RateLimit-Limit"] == "10"


@pytest.mark.parametrize(
    ("store", "arguments", "code", "message"),
    [
        ("memory://", ["k"], 1, "no other process can see"),
        ("redis://127.0.0.1:PORT", ["k"], 1, "Connection refused"),
        (None, ["k", "--policy", "p1"], 1, "use one of p0"),
        (None, ["k", "l", "--policy", "p0"], 2, "another number of parts"),
    ],
)
def test_what_cannot_be_shown_is_an_error(tmp_path, store, arguments, code, message):
    file = write_policies(
        tmp_path / "p.json", {}, store=store and store.replace("PORT", str(free_port()))
    )
    for command in ("show", "reset"):
        done = cli(command, file, *arguments)
        assert (done.returncode, done.stderr.count(message)) == (code, 1), done.stderr


def test_show_says_that_a_key_is_denied(tmp_path, serving):
    deny = {"ip": "10.0.0.0/24", "header:X-Key": "stolen"}
    serving(file := write_policies(tmp_path / "p.json", {}, deny=deny))
    keys = ("10.0.0.2", "stolen", "10.0.1.2")
    denials = [as_json("show", file, key)["denied_by"] for key in keys]
    assert denials == [["ip"], ["header:x-key"], []]
    said = cli("show", file, "10.0.0.2").stdout
    assert said == "This key is on the deny list as ip, and so gets 403.\n"
    assert "still gets 403" in cli("reset", file, "10.0.0.2").stderr


def test_a_gate_that_starts_reloads_the_file_for_its_running_users(tmp_path, serving):
    app = serving(file := write_policies(tmp_path / "p.json", {"limit": 1}))
    write_policies(file, {"limit": 2})
    with Gate(file, "--forward-auth", workers=1):
        assert app.peek(A).limit == 2


def test_a_link_leads_to_the_running_limiter(file, adapter):
    (link := file.with_name("link.json")).symlink_to(file)
    assert shown(link, "k1") == [("api", 2, 0, "banned")]
    write_policies(file, {"name": "address", "limit": 99})
    assert cli("reload", link).stdout == "Reloaded: version 2.\n"
    assert adapter.send()["X-RateLimit-Limit"] == "99"


def test_a_server_on_a_link_is_found_by_the_real_path(file, serving):
    (link := file.with_name("link.json")).symlink_to(file)
    serving(link).hit(A, "address")
    assert shown(file, A) == [("address", 1, 9, "ok")]
    (other := file.with_name("other.json")).symlink_to(file)
    serving(other)
    assert f"as {link} and {other}; give one" in cli("show", file, A).stderr


def test_with_nothing_running_no_allowance_is_promised(file, runtime_dir):
    for command, *rest in (["show", A], ["reset", A], ["top"], ["show", "fp:0123456789ab"]):
        done = cli(command, file, *rest)
        assert (done.returncode, done.stdout) == (1, "")
        assert f"no process of this user is running on {file}" in done.stderr
    found = as_json("explain", file, "GET", "/")
    assert (found["status"], found["policies"][0]["counter"]) == (None, None)
    assert not list(runtime_dir.iterdir())


def test_a_host_without_a_server_answers_only_from_live_counters(file, shared_redis, monkeypatch):
    shared_redis.do("FLUSHALL")
    Limiter.from_file(file, store=shared_redis.url, store_timeout=10).hit(A, "address")
    monkeypatch.setenv("LIMITGATE_STORE", shared_redis.url)
    assert shown(file, A) == [("address", 1, 9, "ok")]
    assert cli("show", file, B).returncode == 1


def test_another_user_is_told_whose_server_it_is(file, serving, monkeypatch):
    serving(file)
    owner = pwd.getpwuid(user := os.geteuid()).pw_name
    monkeypatch.setattr(os, "geteuid", lambda: user + 1)
    assert f"It is in use by {owner}: run this as that user" in running.not_running(str(file))


def test_the_gates_environment_counts_and_not_the_commands(tmp_path, shared_redis, runtime_dir):
    shared_redis.do("FLUSHALL")
    file = write_policies(tmp_path / "p.json", {}, namespace="${SITE}", deny={"arg:k": "${STOLEN}"})
    theirs = {"LIMITGATE_STORE": shared_redis.url, "SITE": "shop", "STOLEN": "sk-stolen"}
    ours = os.environ | {"SITE": "blog", "LIMITGATE_MODE": "off", "LIMITGATE_STORE": "shm://a"}
    with Gate(file, "--forward-auth", workers=1, env=theirs) as gate:
        asked = {"Method": "GET", "Uri": "/", "For": A}
        gate.statuses("/", headers={f"X-Forwarded-{name}": each for name, each in asked.items()})
        assert "Refused with 429" in cli("explain", file, "GET", "/", "--ip", A, env=ours).stdout
        assert "on the deny list" in cli("show", file, "sk-stolen").stdout
        assert all(b"sk-stolen" not in path.read_bytes() for path in runtime_dir.iterdir())
        assert cli("reload", file).stdout == "Reloaded: version 2.\n"
        write_policies(file, {}, namespace="${NEW}")
        done = cli("reload", file, env=ours | {"NEW": "x"})
        assert (done.returncode, "server lacks the variable NEW" in done.stderr) == (1, True)


def test_a_script_on_another_store_does_not_mislead(file, serving, shared_redis):
    shared_redis.do("FLUSHALL")
    serving(file, store=shared_redis.url, store_timeout=10).hit(A, "address")
    python(f"from limitgate import Limiter; Limiter.from_file({str(file)!r})")
    assert shown(file, A) == [("address", 1, 9, "ok")]
    serving(file)
    done = cli("show", file, A)
    assert (done.returncode, "differ in their store" in done.stderr) == (1, True)
    done = cli("show", file, A, "--json", env=os.environ | {"LIMITGATE_STORE": shared_redis.url})
    assert json.loads(done.stdout)["counters"][0]["used"] == 1


def test_limits_in_code_are_mentioned_only_where_an_app_runs(tmp_path, serving):
    with Gate(file := write_policies(tmp_path / "p.json", {}), "--forward-auth", workers=1):
        assert cli("show", file, A).stderr == ""
        serving(file)
        assert "leaves out any limits in an app's code" in cli("show", file, A).stderr


def test_a_killed_gate_is_not_taken_for_a_running_one(tmp_path):
    with Gate(file := write_policies(tmp_path / "p.json", {}), "--forward-auth", workers=1) as gate:
        os.killpg(gate.pid, signal.SIGKILL)
        gate.wait()
        wait_until(lambda: "no process of this user" in cli("top", file).stderr)


def test_a_variable_that_cannot_be_learnt_is_asked_for(tmp_path, serving, monkeypatch):
    monkeypatch.setenv("SITE", "shop")  # As python-dotenv does, after the process has started.
    serving(file := write_policies(tmp_path / "p.json", {}, namespace="${SITE}")).hit(A)
    done = cli("show", file, A, env=os.environ | {"SITE": "blog"})
    assert (done.returncode, "SITE must have the value" in done.stderr) == (1, True)
    assert shown(file, A) == [("p0", 1, 0, "limited")]


def test_a_reload_from_a_shell_without_a_variable_is_not_counted(tmp_path, serving, monkeypatch):
    monkeypatch.setenv("SITE", "shop")
    limiter = serving(file := write_policies(tmp_path / "p.json", {}, namespace="${SITE}"))
    done = cli("reload", file, env=os.environ | {"SITE": ""})
    assert (done.returncode, "SITE must have the value" in done.stderr) == (1, True)
    assert "limitgate_reload_failures_total 0" in limiter.metrics()
    assert cli("reload", file).returncode == 0


def test_a_runtime_directory_that_is_a_file_is_called_so(file):
    done = cli("top", file, env=os.environ | {"LIMITGATE_RUNTIME_DIR": str(file)})
    assert f"{file} is not a directory" in done.stderr


def test_settings_from_code_are_followed_or_pointed_out(file, serving):
    serving(file, ipv6_prefix=64, mode="shadow", allow={"ip": B}).hit("2001:db8::1", "address", 10)
    assert shown(file, "2001:db8::2") == [("address", 10, 0, "limited")]
    outcome = as_json("explain", file, "GET", "/", "--ip", "2001:db8::2")["outcome"]
    assert outcome == "Admitted. The app's own allow may change that."


def test_a_closed_route_is_no_counter_of_any_key(tmp_path, serving):
    serving(file := write_policies(tmp_path / "p.json", {"limit": 0, "path": "/old"}))
    assert shown(file, A) == as_json("reset", file, A)["cleared"] == []


def test_explain_says_why_a_token_does_not_verify(tmp_path):
    file = write_policies(tmp_path / "p.json", {"key": "claim:sub"}, jwt={"secret": SECRET})
    header = "Authorization: " + bearer(sub="ann", exp=1)["Authorization"]
    said = cli("explain", file, "GET", "/", "-H", header).stdout
    assert "\nToken: not verified, as it has expired" in said


def test_a_user_keeps_its_policies_if_it_cannot_use_what_another_starts_on(tmp_path, serving):
    asked = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/", "X-Forwarded-For": A}
    with Gate(file := write_policies(tmp_path / "p.json", {}), "--forward-auth", workers=1) as gate:
        serving(write_policies(file, {"count": 401}))
        assert gate.statuses("/", "/", headers=asked) == [200, 429]
        assert gate.status()["failed_reloads"] >= 1


def test_a_reload_mends_a_text_that_a_server_could_not_take_up(tmp_path, serving):
    app = serving(file := write_policies(tmp_path / "p.json", {"limit": 1}))
    write_policies(file, {"limit": 2}, deny={"arg:k": "${NEW}"})
    start = f"from limitgate import Limiter; Limiter.from_file({str(file)!r})"
    python(f"import os; os.environ['NEW'] = 'x'; {start}")
    assert app.peek(A).limit == 1
    assert cli("reload", write_policies(file, {"limit": 3})).returncode == 0
    assert app.peek(A).limit == 3


def test_a_reload_goes_by_the_store_of_those_that_still_run(tmp_path, serving):
    serving(file := write_policies(tmp_path / "p.json", {}, store="shm://first"))
    with Gate(write_policies(file, {}), "--forward-auth", workers=1):
        pass
    assert "a reload cannot change this" in cli("reload", file).stderr
    assert cli("reload", write_policies(file, {}, store="shm://first")).returncode == 0
