"""The PROXY protocol: its parser on generated input, and whom the gate believes."""

import ipaddress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from limitgate._gate.http1.proxy_protocol import read_header
from limitgate._gate.http1.scanning import BadMessage
from tests.support.adapters import PROXY, A, B
from tests.support.fake_gate import requests_in, responses_in

GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
SIGNATURE = bytes.fromhex("0d0a0d0a000d0a515549540a")


def v1(source):
    address = ipaddress.ip_address(source)
    target = "192.0.2.1" if address.version == 4 else "2001:db8::1"
    return f"PROXY TCP{address.version} {address} {target} 50000 443\r\n".encode()


def v2(source, extensions=b""):
    packed = ipaddress.ip_address(source).packed
    rest = packed + bytes(len(packed)) + b"\xc3\x50\x01\xbb" + extensions
    return (
        SIGNATURE + bytes([0x21, 0x11 if len(packed) == 4 else 0x21]) + len(rest).to_bytes(2) + rest
    )


addresses = st.ip_addresses()
headers = st.builds(v1, addresses) | st.builds(v2, addresses, st.binary(max_size=40))


@st.composite
def damaged(draw):
    header = bytearray(draw(headers))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(header)))
        header[at : at + draw(st.integers(0, 2))] = draw(st.binary(max_size=2))
    return bytes(header)


def outcome(data):
    try:
        return read_header(data)
    except BadMessage:
        return None


@given(addresses, st.sampled_from([v1, v2]), st.binary(max_size=20))
def test_a_header_gives_its_source_once_it_is_whole(address, write, following):
    header = write(address)
    assert {read_header(header[:size]) for size in range(len(header))} == {(0, "")}
    length, source = read_header(header + following)
    assert (length, ipaddress.ip_address(source)) == (len(header), address)


@settings(max_examples=500)
@given(damaged() | st.binary(max_size=200), st.binary(max_size=120))
def test_any_input_is_read_or_refused_in_the_same_way_however_it_is_split(start, following):
    data = start + following
    outcomes = [outcome(data[:size]) for size in range(len(data) + 1)]
    assert len(set(outcomes) - {(0, "")}) <= 1
    if outcomes[-1] not in (None, (0, "")):
        length, source = outcomes[-1]
        assert outcomes.index(outcomes[-1]) == length
        assert source == "" or ipaddress.ip_address(source)
    assert outcomes[-1] != (0, "") or len(data) < 107 or data.startswith(SIGNATURE)


@pytest.fixture
def gate(make_gate):
    return make_gate("1/minute", trusted_proxies=PROXY, options={"proxy_protocol": True})


def counted_as(gate, *pieces):
    gate.connect(PROXY).send(*pieces)
    [(_, _, lines, _)] = requests_in(gate.backends[-1].take())
    return dict(lines)["x-forwarded-for"]


@pytest.mark.parametrize("write", [v1, v2])
def test_the_source_is_the_client_and_cannot_name_another(gate, write):
    forged = GET[:-2] + b"X-Forwarded-For: 198.51.100.1\r\n\r\n"
    assert counted_as(gate, write(A) + forged) == A
    assert counted_as(gate, *[bytes([byte]) for byte in write(f"::ffff:{B}") + GET]) == B
    (again := gate.connect(PROXY)).send(write(A), GET)
    assert [each.status for each in responses_in(again.take())] == [429]


@pytest.mark.parametrize("header", [b"PROXY UNKNOWN\r\n", SIGNATURE + b"\x20\0\0\0"])
def test_a_balancers_own_check_counts_as_the_balancer(gate, header):
    assert counted_as(gate, header + GET) == PROXY


@pytest.mark.parametrize(
    ("peer", "sent"),
    [
        (B, v1(A)),
        (PROXY, b""),
        (PROXY, v1(A).replace(b"TCP4", b"TCP6")),
        (PROXY, b"PROXY " + b"1" * 200),
        (PROXY, SIGNATURE + b"\x21\x11\0\4abcd"),
        (PROXY, SIGNATURE + b"\x31\x11\0\0"),
    ],
    ids=range(6),
)
def test_an_unlisted_peer_or_a_faulty_header_gets_no_answer(gate, peer, sent):
    (client := gate.connect(peer)).send(sent + GET)
    gate.run()
    assert (client.closed, client.take(), gate.backends) == (True, b"", [])
    assert not gate.service.connections.members


def test_a_header_that_never_ends_is_timed_out(gate):
    (client := gate.connect(PROXY)).send(b"PROXY TCP4")
    gate.wait(11)
    assert client.closed
