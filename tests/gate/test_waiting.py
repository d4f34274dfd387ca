"""What happens while the store has not yet decided on a request, or settled it."""

import contextlib

import pytest

from limitgate import Policy
from tests.support.adapters import A
from tests.support.fake_gate import LOOP, requests_in, responses_in

pytestmark = pytest.mark.parametrize("make_gate", ["later"], indirect=True)

GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
HEAD = b"HTTP/1.1 200 OK\r\n"
OK = HEAD + b"Content-Length: 2\r\n\r\nok"
ONE_SLOT = [Policy("slot", 1, 60, algorithm="concurrency")]
ERRORS_ONLY = [Policy("errors", 5, 60, count="5xx")]


@pytest.fixture
def stalled(shared_redis):
    """Within `with stalled(gate)`, Redis answers nothing."""

    @contextlib.contextmanager
    def stalled(gate):
        shared_redis.do("CLIENT", "PAUSE", 10_000, "WRITE")
        gate.awaits_store = False
        try:
            yield
        finally:
            shared_redis.do("CLIENT", "UNPAUSE")
            gate.awaits_store = True
        gate.run()

    return stalled


def statuses(client):
    return [each.status for each in responses_in(client.take())]


def used(gate, policy="1000000/minute"):
    """What the client has spent, once Redis has run all that the gate sent before."""
    decision = LOOP.run_until_complete(gate.limiter.apeek(A, policy))
    return decision.limit - decision.remaining


@pytest.mark.parametrize("reused", [False, True])
def test_a_body_waits_for_the_decision_and_does_not_pile_up(gate, stalled, reused):
    client = gate.connect()
    if reused:
        client.send(GET)
        gate.backends[0].take()
        gate.backends[0].send(OK)
    with stalled(gate):
        client.send(POST % 100_001 + b"a", b"b" * 100_000)
        assert not client.reading
        assert not any(backend.written for backend in gate.backends)
    [backend] = gate.backends
    assert [body for *_, body in requests_in(backend.take())] == [b"a" + b"b" * 100_000]
    assert client.reading


def test_a_body_that_came_before_its_refusal_is_dropped(make_gate, stalled):
    gate = make_gate("1/minute")
    gate.limiter.hit(A)
    with stalled(gate):
        (client := gate.connect()).send(POST % len(GET), GET, GET)
    assert (statuses(client), client.ended, gate.backends) == ([429, 429], False, [])


def test_a_pipelined_request_is_not_decided_before_its_turn(gate, stalled):
    with stalled(gate):
        (client := gate.connect()).send(GET, GET.replace(b"/ ", b"/second "))
    [backend] = gate.backends
    for count, target in enumerate(["/", "/second"], 1):
        assert [each[1] for each in requests_in(backend.take())] == [target]
        assert used(gate) == count
        backend.send(OK)
    assert statuses(client) == [200, 200]


def test_a_client_that_half_closes_gets_all_its_responses(gate, stalled):
    with stalled(gate):
        (client := gate.connect()).send(POST % 1 + b"!" + GET)
        client.half_close()
    for _ in range(2):
        gate.backends[0].send(OK)
    assert (statuses(client), client.closed) == ([200, 200], True)


def test_a_client_that_half_closes_has_left_after_a_second(gate, stalled):
    with stalled(gate):
        (client := gate.connect()).send(POST % 1 + b"!")
        client.half_close()
        gate.wait(1.5)
    assert (used(gate), client.closed, gate.backends) == (1, True, [])


@pytest.mark.parametrize("leave", ["hang_up", "half_close"])
def test_a_client_that_leaves_reaches_no_backend_and_holds_no_slot(make_gate, stalled, leave):
    gate = make_gate(ONE_SLOT)
    with stalled(gate):
        (client := gate.connect()).send(POST % 1 + b"!")
        getattr(client, leave)()
    used(gate, "slot")  # The decision has now come, and the release follows it.
    assert (used(gate, "slot"), client.closed, gate.backends) == (0, True, [])


def test_the_pipelined_request_of_a_client_that_left_is_neither_counted_nor_sent(
    make_gate, stalled
):
    gate = make_gate([*ERRORS_ONLY, Policy("all", 9, 60)])
    (client := gate.connect()).send(GET + GET)
    [backend] = gate.backends
    backend.take()
    with stalled(gate):
        backend.send(OK)
        client.hang_up()
    assert (used(gate, "errors"), used(gate, "all"), backend.take()) == (0, 1, b"")


def test_a_slow_store_is_not_blamed_on_the_client_or_the_backend(gate, stalled):
    with stalled(gate):
        (client := gate.connect()).send(POST % 1)
        gate.wait(100)
    gate.wait(59)
    client.send(b"!")
    gate.backends[0].send(OK)
    assert statuses(client) == [200]


def test_a_worker_that_drains_serves_the_request_in_hand_and_no_other(gate, stalled):
    with stalled(gate):
        (client := gate.connect()).send(GET + GET)
        gate.service.draining = True
        gate.wait(2)
        gate.wait(2)
    gate.backends[0].send(OK)
    [response] = responses_in(client.take())
    assert (response.status, response["Connection"], client.ended) == (200, "close", True)
    assert used(gate) == 1


@pytest.mark.parametrize(
    "pieces", [[OK], [OK[:-1], b"k"], [HEAD + b"\r\no", b"k"]], ids=["whole", "split", "unframed"]
)
def test_a_response_waits_for_its_refund_even_if_the_backend_closes(make_gate, stalled, pieces):
    gate = make_gate(ERRORS_ONLY)
    (client := gate.connect()).send(GET)
    with stalled(gate):
        gate.backends[0].send(*pieces)
        gate.backends[0].hang_up()
        assert not client.written
    [response] = responses_in(client.take())
    assert (response.body, response["X-RateLimit-Remaining"]) == (b"ok", "5")


def test_a_download_does_not_pile_up_behind_its_refund(make_gate, stalled):
    gate = make_gate(ERRORS_ONLY)
    (client := gate.connect()).send(GET)
    [backend] = gate.backends
    with stalled(gate):
        backend.send(HEAD + b"Content-Length: 100001\r\n\r\n", b"a" * 100_000)
        assert not backend.reading
    assert (backend.reading, client.take().count(b"a" * 100_000)) == (True, 1)


def test_a_response_ends_only_once_its_slot_is_free(make_gate, stalled):
    gate = make_gate(ONE_SLOT)
    (client := gate.connect()).send(GET + GET)
    gate.backends[0].send(OK[:-1])
    with stalled(gate):
        gate.backends[0].send(b"k")
        assert client.written.endswith(b"\r\n\r\no")
    gate.backends[0].send(OK)
    assert statuses(client) == [200, 200]


def test_the_gates_own_answer_waits_for_its_refund(make_gate, stalled):
    gate = make_gate([Policy("logins", 5, 60, count=401)])
    (client := gate.connect()).send(GET)
    with stalled(gate):
        gate.backends[0].hang_up()
        assert not client.written
    assert statuses(client) == [502]


def test_forward_auth_answers_pipelined_checks_in_order(make_gate, stalled):
    gate = make_gate("1/minute", forward_auth=True)
    asked = b"X-Forwarded-Method: GET\r\nX-Forwarded-Uri: /\r\nX-Forwarded-For: %b" % A.encode()
    with stalled(gate):
        (proxy := gate.connect(None)).send((GET[:-2] + asked + b"\r\n\r\n") * 2)
        assert not proxy.written
    assert statuses(proxy) == [200, 429]


def test_a_store_that_fails_refuses_the_request_and_drops_its_body(make_gate, stalled):
    gate = make_gate(store_timeout=0.05)
    with stalled(gate):
        (client := gate.connect()).send(POST % 1 + b"!")
        gate.awaits_store = True
        gate.run()
    assert (statuses(client), client.ended, gate.backends) == ([503], False, [])
