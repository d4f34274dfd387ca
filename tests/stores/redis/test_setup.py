"""URLs, passwords and permissions."""

import re
import signal
import socket
import time

import pytest

from limitgate import Limiter, Policy, PolicyError, StoreUnavailable
from tests.support.gates import certificate
from tests.support.inside import snapshot
from tests.support.redis import STRICT, Redis, tls_options
from tests.support.servers import ROOT, free_port, python, wait_until


def test_a_password_a_database_a_unix_socket_and_tls(tmp_path):
    pem, path, port = certificate(tmp_path), tmp_path / "r.sock", free_port()
    with Redis("--unixsocket", path, *tls_options(pem, port), password="p@ss/") as server:
        urls = [
            f"redis://:p%40ss%2F@127.0.0.1:{server.port}/3",
            f"redis+unix://default:p%40ss%2F@{path}?db=3",
            f"rediss://:p%40ss%2F@localhost:{port}/3?ssl_ca_certs={pem}",
            f"valkeys://:p%40ss%2F@localhost:{port}/3?ssl_ca_certs={pem}",
            f"redis://:p%40ss%2F@localhost:{port}/3?ssl=true&ssl_cert_reqs=none",
            f"rediss://:p%40ss%2F@127.0.0.1:{port}/3?ssl_ca_certs={pem}&ssl_check_hostname=0",
        ]
        assert [Limiter("9/hour", store=url, **STRICT).hit("k").remaining for url in urls] == [
            8,
            7,
            6,
            5,
            4,
            3,
        ]
        assert list(server.client.info("keyspace")) == ["db3"]
        for url, cause in [
            (f"rediss://:p%40ss%2F@localhost:{port}", "CERTIFICATE_VERIFY_FAILED"),
            (f"rediss://:p%40ss%2F@127.0.0.1:{port}?ssl_ca_certs={pem}", "mismatch"),
            (f"redis://:hunter2@127.0.0.1:{server.port}", "invalid username-password"),
        ]:
            with pytest.raises(StoreUnavailable, match=cause) as caught:
                Limiter("9/hour", store=url, **STRICT).hit("k")
            assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        *["redis://:hunter2/x@db", "redis://:hunter2?x@db", "redis://:hunter2@db:port"],
        *["redis://a,b", "redis://db?hunter2=1", "redis+sentinel://:hunter2@db", "hunter2"],
        *["redis+cluster://db/1", "redis+unix://db/x"],
        *["redis://a..b", "redis://db:0", "redis://db:65536"],
    ],
)
def test_a_malformed_url_is_refused_and_not_shown(url):
    with pytest.raises(
        PolicyError, match=r"store: this (URL is malformed|is not a store)"
    ) as caught:
        Limiter("1/hour", store=url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        *["valkey://{}", "async+redis://{}", "REDIS://{}/0", "redis://{}?ssl=false"],
        "redis://{}?socket_timeout=5&socket_connect_timeout=5&health_check_interval=30",
    ],
)
def test_the_urls_of_other_libraries_are_understood(server, url):
    Limiter("9/hour", store=url.format(f"127.0.0.1:{server.port}"), **STRICT).hit("k")
    assert server.observer("9/hour").peek("k").remaining == 8


@pytest.mark.parametrize(
    "option", ["socket_timeout=soon", "socket_timeout=0", "ssl=maybe", "ssl_ca_certs=x"]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(PolicyError, match=f"this URL's {option.partition('=')[0]} is not .*write"):
        Limiter("1/hour", store=f"redis://127.0.0.1?{option}")


def test_silence_in_a_first_handshake_points_to_tls():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"rediss://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(StoreUnavailable, match="asks for TLS; check that this port has it"):
            Limiter("1/hour", store=url, on_store_error="deny", store_timeout=0.05).hit("k")


def test_a_misspelt_option_gets_its_right_name():
    with pytest.raises(PolicyError, match="options is not known; write socket_timeout"):
        Limiter("1/hour", store="redis://127.0.0.1?socket_timout=1")


def test_socket_timeout_takes_the_place_of_store_timeout(server):
    limiter = Limiter("9/hour", store=f"{server.url}?socket_timeout=0.5", **STRICT)
    limiter.hit("k")
    server.send_signal(signal.SIGSTOP)
    began = time.monotonic()
    with pytest.raises(StoreUnavailable, match=r"within 0\.5 s"):
        limiter.hit("k")
    assert time.monotonic() - began < 5


def test_the_documented_acl_is_enough_and_recovers_from_an_outage(server):
    [rules] = re.findall(r"^ACL SETUSER (.*)$", (ROOT / "docs/stores.md").read_text(), re.M)
    server.do("ACL", "SETUSER", *rules.split())
    url = f"redis://limitgate:PASSWORD@127.0.0.1:{server.port}/2?socket_timeout=0.5"
    limiter = Limiter(Policy("p", 2, "1h", ban="1h"), store=url, on_store_error="deny")
    with limiter.reserve("k") as hold:
        hold.refund()
    assert [bool(limiter.hit("k")) for _ in range(3)] == [True, True, False]
    server.send_signal(signal.SIGSTOP)
    with pytest.raises(StoreUnavailable):
        limiter.reset("other")
    server.send_signal(signal.SIGCONT)
    wait_until(lambda: snapshot(limiter).store_up)
    limiter.reset("k")
    assert limiter.hit("k")


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ("~* +@read +@write +@scripting", "TIME"),
        ("~* +@all -set", "SET"),
        ("~* +@all -@scripting", "'evalsha'"),
        ("~other:* +@all", "key"),
    ],
)
def test_a_missing_permission_is_named_until_it_is_granted(server, rules, named, caplog):
    server.do("ACL", "SETUSER", "app", "on", ">hunter2", *rules.split())
    url = f"redis://app:hunter2@127.0.0.1:{server.port}"
    limiter = Limiter("9/hour", store=url, store_timeout=10)
    assert limiter.hit("k").remaining == 8
    [record] = [each for each in caplog.records if f":{server.port} " in each.message]
    assert record.levelname == "ERROR"
    assert re.search(f"not set up for this: .*{named}.* Grant its user: .*\\+time", record.message)
    assert not snapshot(limiter).store_up
    server.do("ACL", "SETUSER", "app", "~*", "+@all")
    wait_until(lambda: server.observer("9/hour").peek("k").remaining == 8)


@pytest.mark.parametrize("login", [":hunter2@", ""])
def test_an_app_with_a_wrong_password_logs_an_error_and_keeps_its_limit(login, caplog):
    with Redis(password="right") as server:
        limiter = Limiter("1/hour", store=f"redis://{login}127.0.0.1:{server.port}")
        assert [bool(limiter.hit("k")) for _ in range(2)] == [True, False]
        [record] = [each for each in caplog.records if f":{server.port} " in each.message]
    assert record.levelname == "ERROR"
    assert "Check the URL's user and password" in record.message
    assert "hunter2" not in record.message
    assert "limitgate_store_up 0\n" in limiter.metrics()


def test_no_version_of_redis_py_is_needed(server):
    code = """
        import sys
        sys.modules["redis"] = None
        from limitgate import Limiter
        limiter = Limiter("9/hour", store=sys.argv[1], on_store_error="deny", store_timeout=10)
        print(limiter.hit("k").remaining)
    """
    assert python(code, server.url) == "8"
