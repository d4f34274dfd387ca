"""What the client gets, on fake transports."""

import h11
import pytest

from limitgate import Policy
from tests.support.adapters import A
from tests.support.fake_gate import requests_in, responses_in

GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
OLD = b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
WEBSOCKET = b"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: WebSocket\r\n\r\n"
HEAD = b"HTTP/1.1 200 OK\r\n"
OK = HEAD + b"Content-Length: 2\r\n\r\nok"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
SWITCH = b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: %b\r\n\r\n"


def exchange(gate, request, *answer):
    (client := gate.connect()).send(request)
    backend = gate.backends[-1]
    backend.take()
    backend.send(*answer)
    return client, backend


def status_of(client):
    [response] = responses_in(client.take())
    return response.status


def test_hop_by_hop_headers_go_and_the_rest_stay(gate):
    lines = b"Connection: close, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\n"
    lines += b"Set-Cookie: a\r\nSet-Cookie: b\r\n"
    client, backend = exchange(
        gate, GET, b"HTTP/1.0 299 Odd\r\n" + lines + b"Content-Length: 0\r\n\r\n"
    )
    assert client.written.startswith(
        b"HTTP/1.1 299 Odd\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nContent-L"
    )
    assert (backend.closed, client.ended) == (True, False)


@pytest.mark.parametrize(
    ("method", "answer", "framing"),
    [
        ("HEAD", HEAD + b"Content-Length: 5\r\n\r\n", ["content-length"]),
        ("HEAD", CHUNKED, ["transfer-encoding"]),
        ("GET", b"HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\n", ["content-length"]),
        ("GET", b"HTTP/1.1 204 Empty\r\nContent-Length: 5\r\n\r\n", []),
    ],
)
def test_responses_that_have_no_body(gate, method, answer, framing):
    client, backend = exchange(gate, GET.replace(b"GET", method.encode()), answer)
    client.send(GET)
    backend.send(OK)
    first, second = responses_in(client.take(), [method])
    assert [name for name, _ in first.lines if not name.startswith("x-")] == framing
    assert (first.body, second.body) == (b"", b"ok")


def test_a_body_that_ends_by_closing_is_chunked(gate):
    client, backend = exchange(gate, GET, HEAD + b"\r\nab", b"c")
    backend.hang_up()
    assert [each.body for each in responses_in(client.take())] == [b"abc"]
    assert not client.ended


def test_http_1_0_gets_no_chunks_and_no_1xx(gate):
    client, backend = exchange(gate, OLD, b"HTTP/1.1 103 Hints\r\n\r\n" + OK)
    assert client.take().startswith(HEAD)
    assert not client.ended
    client.send(OLD)
    backend.send(CHUNKED + b"1\r\na\r\n1;x=y\r\nb\r\n0\r\nT: 1\r\n\r\n")
    assert client.take().endswith(b"Connection: close\r\n\r\nab")
    assert client.ended


@pytest.mark.parametrize(
    "answer",
    [
        b"SSH-2.0\r\n\r\n",
        HEAD + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
        HEAD + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        HEAD + b"X: a\nInjected: b\r\n\r\n",
        HEAD + b"X: " + b"a" * 70_000,
        CHUNKED + b"nonsense\r\n",
        SWITCH % b"websocket",
    ],
    ids=range(7),
)
def test_a_faulty_response_is_502(gate, answer, caplog):
    client, backend = exchange(gate, GET, answer)
    [response] = responses_in(client.take())
    assert (response.status, response["X-RateLimit-Remaining"]) == (502, "999999")
    assert backend.closed
    assert "its response is faulty" in caplog.text


@pytest.mark.parametrize("answer", [OK[:-1], CHUNKED + b"1\r\na\r\n", HEAD + b"\r\na"])
def test_a_body_that_is_cut_short_never_looks_whole(gate, answer):
    client, backend = exchange(gate, GET, answer)
    backend.hang_up(ConnectionResetError())
    assert client.ended
    with pytest.raises(h11.RemoteProtocolError):
        responses_in(client.take(), ended=True)


@pytest.mark.parametrize("answer", [[OK + OK], [OK, OK]])
def test_bytes_past_the_declared_length_reach_nobody(gate, answer):
    client, backend = exchange(gate, GET, *answer)
    assert backend.closed
    client.send(GET)
    assert len(responses_in(client.take())) == 1
    assert len(requests_in(gate.backends[1].take())) == 1


@pytest.mark.parametrize(("method", "retried"), [(b"GET", True), (b"POST", False)])
def test_only_an_idempotent_request_on_a_reused_connection_is_sent_again(gate, method, retried):
    client, backend = exchange(gate, GET, OK)
    client.take()
    client.send(GET.replace(b"GET", method))
    backend.hang_up()
    assert len(gate.backends) == 1 + retried
    gate.backends[-1].hang_up()
    assert status_of(client) == 502
    assert len(gate.backends) == 1 + retried


def test_a_download_waits_for_the_client(gate):
    client, backend = exchange(gate, GET, CHUNKED)
    client.take()
    client.protocol.pause_writing()
    backend.send(chunk := b"%x\r\n%b\r\n" % (70_000, b"a" * 70_000))
    assert (backend.reading, client.take()) == (False, b"")
    client.act(client.protocol.resume_writing)
    assert (backend.reading, client.take()) == (True, chunk)


def test_a_client_that_leaves_ends_the_backends_work(gate):
    client, backend = exchange(gate, GET, CHUNKED)
    client.hang_up()
    assert backend.closed
    assert not gate.service.connections.members


def test_a_client_that_half_closes_still_gets_its_response(gate):
    client, backend = exchange(gate, GET)
    client.half_close()
    backend.send(OK)
    assert (status_of(client), client.closed) == (200, True)


def test_a_websocket_tunnel_opens_only_after_101(gate):
    client, backend = exchange(gate, WEBSOCKET + b"early")
    assert not backend.take()
    backend.send(SWITCH % b"websocket" + b"hello")
    assert client.take().endswith(b"Connection: upgrade\r\nUpgrade: websocket\r\n\r\nhello")
    gate.wait(3600)
    client.send(GET)
    assert backend.take() == b"early" + GET
    backend.hang_up()
    assert (client.take(), client.ended) == (b"", True)


def test_no_other_protocol_is_tunnelled(gate):
    client, _ = exchange(gate, WEBSOCKET, SWITCH % b"h2c")
    assert status_of(client) == 502


def test_a_tunnel_passes_its_last_frame_on_and_ends_when_the_worker_drains(gate):
    (client, backend), (other, _) = [exchange(gate, WEBSOCKET, SWITCH % b"websocket") for _ in "12"]
    client.protocol.data_received(b"bye")
    client.half_close()
    assert (backend.take(), backend.closed, other.ended) == (b"bye", True, False)
    gate.service.draining = True
    gate.wait(0.1)
    assert other.ended


def test_no_pipelined_request_begins_on_a_connection_that_is_lost(gate):
    client, backend = exchange(gate, GET + GET)
    backend.protocol.data_received(OK)
    client.abort()
    gate.run()
    assert (backend.take(), gate.limiter.peek(A).remaining) == (b"", 999_999)


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize(
    ("sent", "answer", "status"),
    [
        (b"PUT / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\naX", b"", 400),
        (b"PUT / HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\n", b"", 408),
        (b"TRACE / HTTP/1.1\r\nHost: x\r\nMax-Forwards: 0\r\n\r\n", b"", 405),
        (GET, CHUNKED + b"nonsense\r\n", 502),
        (GET, SWITCH % b"h2c", 502),
        (GET, b"", 504),
    ],
    ids=range(6),
)
def test_the_gates_own_answer_is_counted_by_its_status(make_gate, sent, answer, status, counted):
    gate = make_gate([Policy("p", 5, 60, count=status if counted else [101, 200, 500])])
    (client := gate.connect()).send(sent)
    if answer:
        gate.backends[0].send(answer)
    gate.wait(61)
    [response] = responses_in(client.take())
    assert (response.status, response["X-RateLimit-Remaining"]) == (status, str(5 - counted))
    assert gate.limiter.peek(A).remaining == 5 - counted


class TestTimeouts:
    def test_an_idle_client(self, gate):
        silent, (served, backend) = gate.connect(), exchange(gate, GET, OK)
        gate.wait(11)
        assert (silent.closed, served.closed, backend.closed) == (True, False, True)
        gate.wait(65)
        assert served.closed

    def test_a_trickling_head(self, gate):
        client = gate.connect()
        for byte in GET[:11]:
            client.send(bytes([byte]))
            gate.wait(1)
        assert status_of(client) == 408

    def test_a_trickling_body(self, gate):
        client, backend = exchange(
            gate, b"PUT / HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\n"
        )
        for size in (600, 600, 1, 1):
            assert not client.written
            client.send(b"a" * size)
            gate.wait(25)
        assert (status_of(client), backend.closed) == (408, True)

    def test_a_slow_backend(self, gate):
        client, backend = exchange(gate, GET)
        gate.wait(61)
        assert (status_of(client), backend.closed, client.ended) == (504, True, False)

    @pytest.mark.parametrize(
        ("kind", "ended"), [(b"text/html", True), (b"text/event-stream", False)]
    )
    def test_a_backend_that_stalls_in_a_body(self, gate, kind, ended):
        client, _ = exchange(gate, GET, HEAD + b"Content-Type: %b\r\n\r\nsome" % kind)
        assert client.take().endswith(b"4\r\nsome\r\n")
        gate.wait(61)
        assert (client.ended, client.take()) == (ended, b"")

    def test_a_client_that_stops_reading(self, gate):
        client, backend = exchange(gate, GET, CHUNKED)
        client.unsent = 100_000
        client.protocol.pause_writing()
        client.unsent = 90_000
        gate.wait(76)
        assert not client.closed
        gate.wait(76)
        assert (client.closed, backend.closed) == (True, True)


def test_interim_responses_show_that_the_backend_is_alive(gate):
    client, backend = exchange(gate, GET)
    for _ in range(3):
        gate.wait(50)
        backend.send(b"HTTP/1.1 102 Processing\r\n\r\n")
    backend.send(OK)
    assert status_of(client) == 200


@pytest.mark.parametrize(("answer", "status"), [(b"", 504), (b"HTTP/1.1 100 Go\r\n\r\n", 408)])
def test_a_timeout_after_expect_blames_the_side_that_is_silent(gate, answer, status):
    request = b"PUT / HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"
    client, _ = exchange(gate, request, answer)
    gate.wait(61)
    assert status_of(client) == status


def test_a_client_that_half_closes_may_read_slowly(gate):
    client, _ = exchange(gate, GET, CHUNKED)
    client.half_close()
    client.unsent = 100_000
    client.act(client.protocol.pause_writing)
    gate.wait(70)
    assert not client.closed
    gate.wait(10)
    assert client.closed


@pytest.mark.parametrize("forward_auth", [False, True])
def test_a_function_that_raises_gives_500(make_gate, forward_auth):
    gate = make_gate([Policy("p", 5, 60, key=lambda request: 1 / 0)], forward_auth)
    asked = b"X-Forwarded-For: 192.0.2.9\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Uri: /\r\n\r\n"
    (client := gate.connect("127.0.0.1")).send(GET[:-2] + asked)
    assert (status_of(client), client.ended, gate.backends) == (500, True, [])


def test_a_fault_of_the_gates_own_gives_500_and_frees_the_slot(make_gate, monkeypatch):
    gate = make_gate([Policy("p", 1, 60, algorithm="concurrency")])
    monkeypatch.setattr(type(gate.service.pool), "connect", None)
    (client := gate.connect()).send(GET)
    assert (status_of(client), gate.limiter.peek(A).remaining) == (500, 1)


def test_spaces_that_the_standard_allows_in_a_response_are_taken_out(gate):
    head = HEAD + b"X-A : b : c\r\nTransfer-Encoding\t: chunked\r\n\r\n"
    client, _ = exchange(gate, GET, head + b'2 ; a = "b;"\r\nab\r\n0 ;c\r\nT: 1\r\n\r\n')
    assert b"\r\nX-A: b : c\r\n" in client.written
    [response] = responses_in(client.take())
    assert (response.status, response.body) == (200, b"ab")


def test_a_426_keeps_the_protocols_that_it_asks_for(gate):
    answer = b"HTTP/1.1 426 Upgrade Required\r\nUpgrade: TLS/1.3\r\nConnection: upgrade\r\n"
    client, _ = exchange(gate, GET, answer + b"Content-Length: 0\r\n\r\n")
    [response] = responses_in(client.take())
    assert (response["Upgrade"], response["Connection"]) == ("TLS/1.3", "upgrade")
