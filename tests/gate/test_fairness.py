"""What one client can take from the others, on fake transports."""

import pytest

from limitgate._gate import scoreboard
from limitgate._gate.http1 import scanning
from tests.support.adapters import PROXY, A, B
from tests.support.fake_gate import LOOP, FakeGate, responses_in

GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


def statuses(client):
    return [each.status for each in responses_in(client.take())]


def opened(gate, peer, sent=b""):
    client = gate.connect(peer)
    if sent:
        client.send(sent)
    return client


def answer(gate):
    for backend in gate.backends:
        if backend.take():
            backend.send(OK)


@pytest.mark.parametrize("sent", [b"", b"GET / HT", GET], ids=["silent", "trickling", "idle"])
@pytest.mark.parametrize("address", [A, "2001:db8::{:x}"], ids=["one address", "one network"])
def test_the_unused_connections_of_whoever_holds_most_go_first(make_gate, sent, address):
    gate = make_gate("1/minute", options={"max_connections": 32})
    early, held = [opened(gate, B), opened(gate, B, GET)], []
    for number in range(60):
        held.append(opened(gate, address.format(number), sent))
        answer(gate)
    late = opened(gate, PROXY, GET)
    answer(gate)
    assert (statuses(late), [each.closed for each in early]) == ([200], [False, False])
    assert sum(not each.closed for each in held) == 29
    assert gate.board.total(scoreboard.SHED) == 31


def test_a_request_is_cut_only_for_a_client_that_holds_fewer():
    gate = FakeGate(max_connections=16)
    busy = [opened(gate, A, GET) for _ in range(16)]
    assert (gate.connect(A).closed, any(each.closed for each in busy)) == (True, False)
    assert (gate.connect(B).closed, sum(each.closed for each in busy)) == (False, 1)


def test_no_request_of_a_modest_client_is_cut():
    gate = FakeGate(max_connections=16)
    busy = [opened(gate, f"203.0.113.{number % 4}", GET) for number in range(16)]
    assert (gate.connect(B).closed, any(each.closed for each in busy)) == (True, False)


def test_an_idle_connection_goes_before_any_request():
    gate = FakeGate(max_connections=16)
    idle = opened(gate, B, GET)
    answer(gate)
    busy = [opened(gate, A, GET) for _ in range(16)]
    assert (idle.closed, any(each.closed for each in busy)) == (True, False)


def test_a_long_pipeline_lets_another_client_go_first(make_gate):
    gate = make_gate("1/minute")
    for client in (A, B):
        gate.limiter.hit(client)
    greedy, modest, ahead = gate.connect(A), gate.connect(B), []
    modest.write = lambda data: ahead.append(greedy.written.count(b"HTTP/1.1 429"))
    LOOP.call_soon(greedy.protocol.data_received, GET * 300)
    modest.send(GET)
    assert ahead[0] < 10
    assert statuses(greedy) == [429] * 300


def test_a_client_that_half_closes_gets_all_of_a_long_pipeline(make_gate):
    gate = make_gate("1/minute")
    gate.limiter.hit(A)
    LOOP.call_soon((client := gate.connect()).protocol.data_received, GET * 50)
    client.half_close()
    assert (statuses(client), client.closed) == ([429] * 50, True)


def test_a_head_that_trickles_is_searched_once():
    head = b"GET / HTTP/1.1\r\nX: " + b"a" * 2000 + b"\r\n\r\n"
    ends = [scanning.has_head(head[: n + 1], 0, n) for n in range(len(head))]
    assert ends == [False] * (len(head) - 1) + [True]
    assert not scanning.has_head(head + b"a" * 4, 0, len(head))


@pytest.mark.parametrize(("lines", "status"), [(999, 200), (1000, 431)])
def test_the_limit_on_header_lines(gate, lines, status):
    client = opened(gate, A, GET[:-2] + b"te:\r\n" * lines + b"\r\n")
    answer(gate)
    assert statuses(client) == [status]


@pytest.mark.parametrize(
    ("value", "closes"), [(b"a, CLOSE\t,b", True), (b"closed,enclose,a close", False)]
)
def test_a_token_is_a_whole_member_of_its_list(gate, value, closes):
    client = opened(gate, A, GET[:-2] + b"Connection: %b\r\n\r\n" % value)
    answer(gate)
    assert client.ended == closes


def test_a_worker_that_drains_answers_the_request_that_was_on_its_way(gate):
    prompt, silent = opened(gate, A, GET), opened(gate, A, GET)
    answer(gate)
    prompt.take()
    gate.service.draining = True
    gate.wait(0.1)
    gate.wait(0.5)
    prompt.send(GET)
    answer(gate)
    [response] = responses_in(prompt.take())
    assert (response.status, response["Connection"]) == (200, "close")
    gate.wait(0.6)
    assert silent.closed


@pytest.mark.parametrize("forward_auth", [False, True])
def test_an_unlisted_balancer_is_named_once_and_before_anyone_is_refused(
    make_gate, caplog, forward_auth
):
    gate = make_gate("1/minute", forward_auth=forward_auth, trusted_proxies=PROXY)
    for peer, lines_logged in [(PROXY, 0), (B, 1), (B, 1)]:
        chain = f"{A}, {peer}" if forward_auth else A
        asked = f"X-Forwarded-For: {chain}\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Uri: /\r\n\r\n"
        opened(gate, "127.0.0.1" if forward_auth else peer, GET[:-2] + asked.encode())
        assert caplog.text.count("trusted_proxies") == lines_logged
    assert f"from {B} carried x-forwarded-for, which was ignored" in caplog.text


@pytest.mark.parametrize("after", [b"", b"G"])
@pytest.mark.parametrize(("size", "status"), [(65_536, 200), (65_537, 431)])
def test_the_limit_on_a_heads_size(gate, size, status, after):
    client = opened(gate, A, (GET[:-2] + b"X: ").ljust(size, b"a") + b"\r\n\r\n" + after)
    answer(gate)
    assert statuses(client) == [status]
