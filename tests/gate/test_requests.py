"""What the backend gets, on fake transports."""

import re

import pytest

from limitgate import Limiter, Policy
from limitgate._gate.http1.heads import RequestHead, RequestLine
from limitgate._gate.http1.scanning import BadMessage
from tests.support.adapters import PROXY, A
from tests.support.fake_gate import FakeGate, requests_in, responses_in
from tests.support.gates import write_policies

GET = b"GET / HTTP/1.1\r\nHost: x\r\n"
POST = b"POST / HTTP/1.1\r\nHost: x\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
FORGED = (
    b"X-Forwarded-For: 198.51.100.1\r\nx-forwarded-proto: https\r\nX-Forwarded-Port: 1\r\n"
    b"X_Forwarded_For: 198.51.100.2\r\nForwarded: for=198.51.100.3\r\nX-Real-IP: 198.51.100.4\r\n"
)


def forwarded(gate, request, peer=A):
    gate.connect(peer).send(request)
    [(method, target, headers, body)] = requests_in(gate.backends[-1].take())
    return method, target, headers, body


def test_hop_by_hop_headers_go_and_the_rest_stay_as_sent(gate):
    request = (
        b"PURGE /a//%2e/b?c=%20 HTTP/1.1\r\nhost: x\r\nConnection: X-Hop, host, Content-Length\r\n"
        b"X-Hop: 1\r\nKeep-Alive: 5\r\nTE: trailers\r\nProxy-Connection: a\r\nUpgrade: h2c\r\n"
        b"X-Kept: \xe9\r\nX-Kept: 2\r\nContent-Length: 1\r\n\r\n!"
    )
    method, target, headers, body = forwarded(gate, request)
    assert (method, target, body) == ("PURGE", "/a//%2e/b?c=%20", b"!")
    assert headers == [
        *[("host", "x"), ("content-length", "1")],
        *[("x-forwarded-for", A), ("x-forwarded-proto", "http"), ("x-forwarded-host", "x")],
        *[("x-kept", "é"), ("x-kept", "2")],
    ]


def test_only_a_trusted_peer_is_believed(make_gate):
    gate = make_gate(trusted_proxies=[PROXY])
    assert "198.51.100" not in str(untrusted := forwarded(gate, GET + FORGED + b"\r\n")[2])
    assert ("x-forwarded-proto", "http") in untrusted
    trusted = dict(forwarded(gate, GET + FORGED + b"\r\n", PROXY)[2])
    assert trusted["x-forwarded-for"] == f"198.51.100.1, {PROXY}"
    assert (trusted["x-forwarded-proto"], trusted["x-forwarded-port"]) == ("https", "1")
    assert "x_forwarded_for" not in trusted


def test_the_host_of_an_absolute_target_wins(gate):
    _, target, headers, _ = forwarded(gate, b"GET HTTP://other:81?q HTTP/1.1\r\nHost: x\r\n\r\n")
    assert (target, dict(headers)["host"]) == ("/?q", "other:81")


def test_the_backend_can_be_given_its_own_host_and_policies_see_the_clients(make_gate):
    policy = Policy("x", 1, 60, host="x")
    gate = make_gate([policy], options={"upstream_host": "api.vendor.test"})
    headers = dict(forwarded(gate, request := b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")[2])
    assert (headers["host"], headers["x-forwarded-host"]) == ("api.vendor.test", "x")
    (client := gate.connect()).send(request)
    assert [each.status for each in responses_in(client.take())] == [429]


def test_http_1_0_gets_a_host_and_no_expect_or_upgrade(gate):
    request = b"GET / HTTP/1.0\r\nExpect: 100-continue\r\n"
    request += b"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n"
    headers = dict(forwarded(gate, request)[2])
    assert headers["host"] == "192.0.2.80:80"
    assert not {"expect", "upgrade"} & set(headers)


def test_max_forwards(gate):
    options = b"OPTIONS * HTTP/1.1\r\nHost: x\r\nMax-Forwards: %d\r\n\r\n"
    assert dict(forwarded(gate, options % 3)[2])["max-forwards"] == "2"
    (client := gate.connect()).send(options % 0)
    assert [each.status for each in responses_in(client.take())] == [200]
    assert len(gate.backends) == 1


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        *[(POST + b"Content-Length: %b\r\n\r\n" % n, 400) for n in (b"+1", b"1, 1", b"0x1", b"")],
        (POST + b"Content-Length : 1\r\n\r\na", 400),
        (POST + b"Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\x0b\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: chunked, gzip\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\n" * 2 + b"\r\n", 400),
        (POST + b"Transfer-Encoding:\r\n chunked\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n", 501),
        (POST + b"X: a\nContent-Length: 1\r\n\r\na", 400),
        (POST + b"X: a\rContent-Length: 1\r\n\r\na", 400),
        (POST + b"X: a\r\n\nGET / HTTP/1.1\r\n\r\n", 400),
        (POST + b"X:\r\n folded\r\n\r\n", 400),
        (POST + b"X: \0\r\n\r\n", 400),
        (POST + b": nameless\r\n\r\n", 400),
        (b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\n\r\n", 400),
        (GET + b"Host: y\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: x@y\r\n\r\n", 400),
        (b"GET / HTTP/1.1\nHost: x\n\n", 400),
        *[(b"GET %b HTTP/1.1\r\nHost: x\r\n\r\n" % t, 400) for t in (b"a", b"/a b", b"/a#b", b"*")],
        (b"\x16\x03\x01\x02\x00", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505),
        (b"CONNECT x:443 HTTP/1.1\r\nHost: x\r\n\r\n", 501),
        (GET + b"X: " + b"a" * 65_536 + b"\r\n\r\n", 431),
        (b"GET /" + b"a" * 70_000, 431),
    ],
    ids=lambda value: repr(value)[-50:],
)
def test_a_faulty_request_is_refused_and_ends_the_connection(gate, request_bytes, status):
    (client := gate.connect()).send(request_bytes, GET + b"\r\n")
    [response] = responses_in(client.take())
    assert (response.status, response["Connection"]) == (status, "close")
    assert client.ended
    assert not gate.backends


@pytest.mark.parametrize(
    "chunk", [b"x\r\n", b"1\nx\n", b"1\r\nxy\r\n", b"-1\r\n", b"f" * 17 + b"\r\n"]
)
def test_a_faulty_chunk_gets_400_and_the_backend_never_sees_an_end(gate, chunk):
    (client := gate.connect()).send(
        POST + b"Transfer-Encoding: chunked\r\n\r\n", chunk + b"0\r\n\r\n"
    )
    assert [each.status for each in responses_in(client.take())] == [400]
    assert gate.backends[0].closed
    assert not requests_in(gate.backends[0].take())


def test_pipelined_requests_are_answered_in_order_on_one_backend_connection(make_gate):
    gate = make_gate("2/minute")
    (client := gate.connect()).send((POST + b"Content-Length: 3\r\n\r\nabc\r\n") * 4)
    [backend] = gate.backends
    for _ in range(2):
        assert [body for *_, body in requests_in(backend.take())] == [b"abc"]
        backend.send(OK)
    assert [each.status for each in responses_in(client.take())] == [200, 200, 429, 429]
    assert not client.ended


@pytest.mark.parametrize(
    "lines",
    [
        b"Content-Length: 70000",
        b"Transfer-Encoding: chunked",
        b"Expect: 100-continue\r\nContent-Length: 1",
    ],
)
def test_a_refusal_that_cannot_drop_the_body_half_closes(make_gate, lines):
    gate = make_gate("1/minute")
    gate.limiter.hit(A)
    (client := gate.connect()).send(POST + lines + b"\r\n\r\n", GET + b"\r\n")
    [response] = responses_in(client.take())
    assert (response.status, response["Connection"]) == (429, "close")
    assert (client.ended, client.closed) == (True, False)
    gate.wait(6)
    assert client.closed


def test_expect_is_passed_on_before_the_body(gate):
    (client := gate.connect()).send(POST + b"Expect: 100-continue\r\nContent-Length: 1\r\n\r\n")
    assert b"Expect: 100-continue" in gate.backends[0].take()
    gate.backends[0].send(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert client.take() == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.send(b"!")
    assert gate.backends[0].take() == b"!"


def test_an_upload_waits_for_the_backend(gate):
    (client := gate.connect()).send(POST + b"Content-Length: 300000\r\n\r\n")
    [backend] = gate.backends
    backend.take()
    backend.protocol.pause_writing()
    client.send(b"a" * 100_000)
    assert (client.reading, backend.take()) == (False, b"")
    backend.act(backend.protocol.resume_writing)
    assert (client.reading, len(backend.take())) == (True, 100_000)


def test_a_client_that_never_reads_is_not_answered_without_end(make_gate):
    gate = make_gate("1/minute")
    gate.limiter.hit(A)
    (client := gate.connect()).protocol.pause_writing()
    client.send((GET + b"\r\n") * 5000)
    assert (client.reading, client.take()) == (False, b"")
    client.act(client.protocol.resume_writing)
    assert client.take().count(b"HTTP/1.1 429") == 5000
    assert client.reading


@pytest.mark.parametrize(
    ("template", "allowed"),
    [
        (b"G%bT / HTTP/1.1\r\nHost: x", rb"[\w!#$%&'*+.^`|~-]"),
        (b"GET /a%bb HTTP/1.1\r\nHost: x", rb"[^\0- #\x7f]"),
        (b"GET /?a%bb HTTP/1.1\r\nHost: x", rb"[^\0- #\x7f]"),
        (b"GET / HTTP/1.%b\r\nHost: x", rb"\d"),
        (b"GET / HTTP/1.1\r\nHost: a%bb", rb"[\w.~-]"),
        (GET + b"A%bb: c", rb"[\w!#$%&'*+.^`|~:-]"),
        (GET + b"A: b%bc", rb"[\t -~\x80-\xff]"),
        (GET + b"Keep-Alive: b%bc", rb"[\t -~\x80-\xff]"),
        (GET + b"Content-Length: 0%b0", rb"\d"),
    ],
    ids=range(9),
)
def test_each_part_of_a_head_takes_just_its_own_bytes(template, allowed):
    def is_read(byte):
        data, line = template % byte + b"\r\n\r\n", RequestLine()
        try:
            RequestHead().read(line, data, 0, line.read(data, 0))
        except BadMessage:
            return False
        return True

    every = [bytes([byte]) for byte in range(256)]
    assert list(filter(is_read, every)) == [byte for byte in every if re.match(allowed, byte)]


def test_a_reload_ends_the_trust_in_a_connection_that_is_open(tmp_path):
    file = write_policies(tmp_path / "limits.json", {"limit": 9}, trusted_proxies=[PROXY])
    gate = FakeGate(Limiter.from_file(file))
    client = gate.connect(PROXY)
    for believed in (True, False):
        client.send(GET + FORGED + b"\r\n")
        assert (b"198.51.100.1" in gate.backends[0].take()) == believed
        gate.backends[0].send(OK)
        write_policies(file, {"limit": 9})
        gate.limiter.reload()
    assert [gate.limiter.peek(each).remaining for each in ("198.51.100.1", PROXY)] == [8, 8]
