"""Mistakes in the options of `serve`. The policy file is missing, so no gate ever starts."""

import os

import pytest

from tests.support.gates import cli
from tests.support.servers import free_port


def serve(tmp_path, *options, **variables):
    env = os.environ | {f"LIMITGATE_{name}": value for name, value in variables.items()}
    addresses = ("--listen", "127.0.0.1:0", "--admin", "off")
    return cli("serve", tmp_path / "missing.json", *addresses, *options, env=env).stderr


@pytest.mark.parametrize(("name", "value"), [("WORKERS", "two"), ("UPSTREAM", "app:8000")])
def test_a_bad_value_is_blamed_on_where_it_came_from(tmp_path, name, value):
    assert f"Invalid value for LIMITGATE_{name}:" in serve(tmp_path, **{name: value})
    option = f"--{name.lower()}"
    assert f"Invalid value for '{option}':" in serve(tmp_path, option, value, **{name: value})


@pytest.mark.parametrize("host", ["https://a.test", "a.test\r\nX: y", ""])
def test_the_host_for_the_backend_is_only_a_host(tmp_path, host):
    assert "is not a host name" in serve(tmp_path, "--upstream-host", host)


def test_a_misspelt_variable_is_pointed_out(tmp_path):
    said = serve(tmp_path, IDLE_TIMOUT="5", STORES="x", PORT="1", MONITOR_PORT="1", WATCH="1")
    assert sorted(line for line in said.splitlines() if line.startswith("warning")) == [
        "warning: LIMITGATE_IDLE_TIMOUT has no effect; did you mean LIMITGATE_IDLE_TIMEOUT?",
        "warning: LIMITGATE_STORES has no effect; did you mean LIMITGATE_STORE?",
    ]


@pytest.mark.parametrize(
    ("listen", "upstream", "is_refused"),
    [
        ("127.0.0.1:PORT", "http://localhost:PORT", True),
        ("0.0.0.0:PORT", "http://127.0.0.1:PORT", True),
        ("[::]:PORT", "http://[::1]:PORT", True),
        ("[::]:PORT", "http://127.0.0.1:PORT", True),
        ("0.0.0.0:PORT", "http://[::1]:PORT", False),
        ("unix:DIR/gate", "unix:DIR/gate", True),
        ("127.0.0.1:PORT", "http://127.0.0.2:PORT", False),
        ("unix:DIR/gate", "unix:DIR/app", False),
    ],
)
def test_a_gate_is_not_its_own_backend(tmp_path, listen, upstream, is_refused):
    port = str(free_port())
    listen, upstream = (
        each.replace("PORT", port).replace("DIR", str(tmp_path)) for each in (listen, upstream)
    )
    said = serve(tmp_path, "--listen", listen, "--upstream", upstream)
    assert ("is the gate itself" in said) == is_refused, said


@pytest.mark.parametrize("option", ["--listen", "--upstream"])
def test_a_unix_socket_needs_a_path(tmp_path, option):
    assert "'unix:' is not an address" in serve(tmp_path, option, "unix:")
