"""`count` goes by the status that is sent, also when limitgate itself answers for the app."""

import socket

import pytest

from limitgate import Limiter
from tests.support.adapters import A

TOO_LONG = "k" * 16_385

pytestmark = pytest.mark.parametrize("counted", [True, False], ids=["counted", "refunded"])


@pytest.fixture
def answering():
    """Makes a limiter that answers `send_to`'s request with a status."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # It never listens, so it refuses every connection.
        down = f"redis://127.0.0.1:{closed.getsockname()[1]}"
        options = {
            400: {"key": "arg:k"},
            403: {"deny": {"ip": [A]}},
            429: {"cost": lambda request: 2},
            503: {"store": down, "on_store_error": "deny"},
        }
        yield lambda status: Limiter("1/hour", **options[status])


def send_to(gate):
    return gate.send("/?k=a&k=b").status


def count(status, counted):
    """A status alone, or every other one that its answer could be taken for."""
    return [status] if counted else sorted({200, 400, 403, 429, 500, 503} - {status})


@pytest.mark.needs("app")
@pytest.mark.parametrize("status", [400, 429, 503])
def test_the_adapter_answers_for_what_the_app_raises(adapter, answering, status, counted):
    def overspend():
        with answering(status).reserve(TOO_LONG if status == 400 else "k", cost=2):
            pass

    gate = adapter({"limit": 5, "count": count(status, counted)})
    gate.handler = overspend
    assert send_to(gate) == status
    assert gate.limiter.peek(A).remaining == 5 - counted


@pytest.mark.needs("route")
@pytest.mark.parametrize("status", [400, 403, 429, 503])
@pytest.mark.parametrize("outer", ["middleware", "route limit"])
def test_a_route_limit_further_in_answers(
    adapter_class, new_store, answering, outer, status, counted
):
    limiter = Limiter("5/minute", count=count(status, counted), **new_store())
    inner = adapter_class.limit(limiter=answering(status))
    if outer == "middleware":
        gate = adapter_class(inner, under=limiter)
    else:
        gate = adapter_class(adapter_class.limit(limiter=limiter), inner)
    assert send_to(gate) == status
    assert limiter.peek(A).remaining == 5 - counted


@pytest.mark.parametrize("status", [400, 403, 429, 503])
def test_a_middleware_further_in_answers(middleware, new_store, answering, status, counted):
    limiter = Limiter("5/minute", count=count(status, counted), **new_store())
    gate = middleware(limiter=limiter)
    gate.middleware.app = middleware(limiter=answering(status)).middleware
    assert send_to(gate) == status
    assert limiter.peek(A).remaining == 5 - counted
