import bz2
import gzip
import json
import lzma
import os
import random
import shutil
from datetime import UTC, datetime

import pytest

from limitgate import Limiter
from limitgate.testing import FakeClock
from tests.support.adapters import WsgiAdapter
from tests.support.gates import cli, write_policies
from tests.support.inside import snapshot

START = 1_800_000_000
POLICIES = [
    {"limit": 20, "window": 60, "burst": 3},
    {"limit": 5, "window": 30, "path": "/api", "key": "arg:key", "algorithm": "sliding-window"},
    {"limit": 2, "window": 20, "path": "/api/b", "algorithm": "token-bucket", "mode": "shadow"},
    {"limit": 2, "window": 60, "path": "/login", "methods": "POST", "count": 401, "ban": 90},
]


def traffic(count, seed=1):
    generator, second = random.Random(seed), START
    peers = ["203.0.113.7"] * 9 + ["2001:db8::1", "2001:db8::2", "198.51.100.9", "198.51.100.66"]
    targets = [
        "/",
        "/health",
        "/api/a?key=secret-one",
        "/api/b?key=secret-two",
        "/api//b",
        "/login",
    ]
    for _ in range(count):
        second += generator.choice([0, 0, 1, 2])
        choices = (peers, ["GET", "POST"], targets, [200, 401])
        yield second, *map(generator.choice, choices)


def line(second, peer="203.0.113.7", method="GET", target="/", status=200):
    when = f"{datetime.fromtimestamp(second, UTC):%d/%b/%Y:%H:%M:%S} +0000"
    return f'{peer} - - [{when}] "{method} {target} HTTP/1.1" {status} 2\n'


def replay(file, *logs, **options):
    done = cli("replay", file, *logs, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def file(tmp_path):
    return write_policies(
        tmp_path / "p.json", *POLICIES, exempt="/health", deny={"ip": "198.51.100.66"}
    )


def test_the_counts_are_the_middlewares_and_no_live_counter_is_touched(file, runtime_dir):
    report = replay(file, "-", input="".join(line(*each) for each in traffic(3000)))
    assert not os.listdir(runtime_dir)
    adapter, statuses = (
        WsgiAdapter(limiter=(limiter := Limiter.from_file(file, clock=(clock := FakeClock())))),
        [],
    )
    for clock.now, peer, method, target, status in traffic(3000):
        statuses.append(adapter.send(target, method, peer, {"X-Want-Status": str(status)}).status)
    totals = [report[name] for name in ("requests", "skipped", "allowed", "limited", "rejected")]
    assert totals == [3000, 0, adapter.calls, statuses.count(429), statuses.count(403)]
    for name, outcomes in snapshot(limiter).requests.items():
        policy = report["policies"][name]
        assert {outcome: policy[outcome] for outcome in outcomes} == outcomes
        assert sum(policy["allowed_over_time"]) == outcomes["allowed"]
        assert (
            sum(policy["limited_over_time"]) == outcomes["limited"] + outcomes["shadow_limited"] > 0
        )
    assert "secret-one" not in json.dumps(report)
    assert "its key arg:key is not in the log for" in report["notes"][0]


def test_order_compression_and_line_ends_change_nothing(file, tmp_path):
    lines = [line(START + number, *rest) for number, (_, *rest) in enumerate(traffic(2000))]
    expected = replay(file, "-", input="".join(lines))
    generator = random.Random(2)
    shuffled = [
        text for _, text in sorted((n + generator.uniform(0, 59), t) for n, t in enumerate(lines))
    ]
    (odd := tmp_path / "odd").write_bytes(gzip.compress("".join(shuffled[1::2]).encode()))
    (even := tmp_path / "even").write_bytes(
        "".join(shuffled[::2]).replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert replay(file, odd, even) == expected


@pytest.mark.parametrize("algorithm", ["fixed-window", "sliding-window", "token-bucket"])
def test_the_suggested_limits_spare_the_clients_that_they_say(tmp_path, algorithm):
    generator = random.Random(3)
    requests = [
        (START + generator.randrange(300), f"host-{client}.example")
        for client in range(1000)
        for _ in range(int(generator.paretovariate(1.3)))
    ]
    log = "".join(line(*each) for each in sorted(requests))

    def result(limit):
        file = write_policies(
            tmp_path / "p.json", {"limit": limit, "window": 60, "algorithm": algorithm}
        )
        return replay(file, "-", input=log)["policies"]["p0"]

    first = result(1)
    assert first["clients"] == 1000
    assert result(first["limit_for_99_9_percent"])["clients_limited"] <= 1
    assert result(first["limit_for_99_percent"])["clients_limited"] <= 10
    assert result(first["limit_for_99_percent"] * 3 // 4)["clients_limited"] > 10


def test_the_report_reads_well_and_a_log_cannot_steer_the_terminal(tmp_path):
    file = write_policies(tmp_path / "p.json", {"name": "[bold]api", "key": "header:X-Key"})
    log = line(START) + "\n\x1b[2Jnonsense\n" + "x" * 300_000 + "\n" + line(START + 1) * 2
    text = cli("replay", file, "-", input=log).stdout
    assert (
        "3 requests from 2027-01-15 08:00:00 to 2027-01-15 08:00:01 UTC:\n1 allowed, 2 limited."
        in text
    )
    assert ["[bold]api", "1", "1", "2", "1", "1", "3", "3"] in map(str.split, text.splitlines())
    assert ["203.0.113.7", "3", "2"] in map(str.split, text.splitlines())
    assert "█│ max 2" in text
    assert "its key header:x-key is not in the log, so the address was counted" in text
    assert "unreadable lines: 2. The first is - line 3: \\x1b[2Jnonsense" in text


@pytest.mark.parametrize(
    ("content", "cause"), [("", "the input is empty"), ("a,b\n", "line 1: a,b")]
)
def test_a_log_with_no_readable_line_is_an_error(file, content, cause):
    done = cli("replay", file, "-", input=content)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress, lambda data: bz2.compress(data, 1)])
def test_a_packed_log_is_read_whole_and_a_cut_one_as_far_as_it_goes(file, tmp_path, pack):
    packed = pack("".join(line(*each) for each in traffic(5000)).encode())
    (log := tmp_path / "log").write_bytes(packed)
    with log.open() as stdin:
        assert replay(file, "-", stdin=stdin)["requests"] == 5000
    log.write_bytes(packed[: len(packed) // 2])
    report = replay(file, log)
    assert 1000 < report["requests"] < 3000
    assert "is damaged" in report["notes"][0]


def refusal(file, text, *options):
    done = cli("replay", file, "-", *options, input=text)
    assert done.returncode and not done.stdout
    return done.stderr


def test_clients_behind_a_proxy_are_told_apart_or_the_log_is_refused(tmp_path):
    file = write_policies(tmp_path / "p.json", {}, trusted_proxies=["10.0.0.1"])
    proxied = line(START, "10.0.0.1")
    log = line(START, "203.0.113.7, 10.0.0.1") + f'{proxied[:-1]} "-" "-" "a.test" "203.0.113.8"\n'
    report = replay(file, "-", input=log)
    assert (report["policies"]["p0"]["clients"], report["notes"]) == (2, [])
    assert (
        "1 of 3 requests have no address, or" in replay(file, "-", input=log + proxied)["notes"][0]
    )
    assert "--field http_x_forwarded_for=NAME" in refusal(file, proxied)
    everyone = write_policies(tmp_path / "q.json", {"key": "global"}, trusted_proxies=["10.0.0.1"])
    assert "cannot be told apart" in replay(everyone, "-", input=proxied)["notes"][0]


def test_a_host_in_front_is_read_and_what_is_not_logged_is_noted(tmp_path):
    file = write_policies(tmp_path / "p.json", {"host": "a.test"}, deny={"header:X-Key": "bad"})
    report = replay(file, "-", input=f"a.test {line(START)}" * 2 + line(START))
    assert report["limited"] == 1
    assert report["notes"] == [
        "p0: its host is not in the log for 1 of 3 requests, so no such line meets it",
        "the header x-key is not in the log, so it counted as not sent",
    ]


def test_a_layout_is_given_by_its_format_or_its_fields(file):
    record = json.dumps({"ts": START, "ip": "203.0.113.7", "method": "POST", "uri": "/login"})
    assert "--field remote_addr=NAME, where NAME is one of: ts, ip," in refusal(file, record)
    assert "p3 counts by status" in refusal(file, record, "--field", "remote_addr=ip")
    assert "The variables are time," in refusal(file, record, "--field", "address=ip")
    text, layout = (
        f"{START};203.0.113.7;POST /login;401\n" * 3,
        "$msec;$remote_addr;$request;$status",
    )
    assert replay(file, "-", "--log-format", layout, input=text)["limited"] == 1
    assert "no variable for the time" in refusal(file, text, "--log-format", layout[5:])


def test_one_unreadable_log_among_several_is_refused(file, tmp_path):
    (log := tmp_path / "other.log").write_text("GET /a 200\n")
    assert f"no line of {log} can be read" in refusal(file, line(START), log)


def test_an_unreadable_line_is_shown_without_its_query(tmp_path):
    file = write_policies(tmp_path / "p.json", {})
    done = cli("replay", file, "-", input="GET /a?key=secret-one 200\n")
    assert "GET /a?… 200" in done.stderr


def test_a_closed_standard_input_is_a_plain_error(tmp_path):
    file = write_policies(tmp_path / "p.json", {})
    assert "cannot read" in cli("replay", file, "-", preexec_fn=lambda: os.close(0)).stderr


def test_a_log_named_twice_counts_once_and_a_closed_route_gets_no_advice(tmp_path):
    file = write_policies(tmp_path / "closed.json", {"limit": 0})
    (log := tmp_path / "a.log").write_text(line(START) * 3)
    report = replay(file, log, f"{tmp_path}/./a.log")
    assert (report["requests"], report["policies"]["p0"]["limit_for_99_percent"]) == (3, None)


@pytest.mark.parametrize(("packing", "name"), [("zip", "zip"), ("gztar", "tar")])
def test_an_archive_is_refused_with_the_way_to_unpack_it(file, tmp_path, packing, name):
    (tmp_path / "a.log").write_text(line(START) * 3)
    done = cli("replay", file, shutil.make_archive(tmp_path / "logs", packing, tmp_path, "a.log"))
    assert (done.returncode, f"is packed with {name}; unpack it" in done.stderr) == (1, True)


def test_damage_is_named_when_no_request_comes_before_it(file, tmp_path):
    (log := tmp_path / "a.gz").write_bytes(gzip.compress(b"starting\n")[:-8])
    assert "a.gz is damaged" in cli("replay", file, log).stderr


@pytest.mark.parametrize("mode", ["off", "shadow"])
def test_policies_are_replayed_as_if_enforced_whatever_the_mode(tmp_path, mode):
    file = write_policies(tmp_path / "p.json", {}, mode=mode)
    report = replay(file, "-", input=line(START) * 4, env=os.environ | {"LIMITGATE_MODE": mode})
    assert (report["allowed"], report["limited"], report["policies"]["p0"]["limited"]) == (1, 3, 3)
    assert report["notes"] == [f'the mode is "{mode}", and this shows what "enforce" would do']


def test_json_can_name_a_log_whose_name_is_not_utf8(file, tmp_path):
    (log := tmp_path / os.fsdecode(b"caf\xe9.log")).write_text(line(START) + "junk\n")
    assert replay(file, log)["first_skipped"].startswith(f"{log} line 2")
