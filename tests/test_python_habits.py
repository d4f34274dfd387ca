"""What programmers do to objects works in either build. `test_builds.py` compares the two."""

import copy
import enum
import pickle
from datetime import UTC, datetime, timedelta
from unittest import mock

import falcon
import falcon.asgi
import falcon.testing
import freezegun
import pytest
import time_machine

from limitgate import Hold, Limiter, Request, asgi, wsgi


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_a_request_can_be_copied_and_pickled(clone):
    it = clone(Request("POST", "/a%20b", ip="192.0.2.1", headers={"Host": "h"}, query="q=1"))
    assert (it.method, it.path, it.ip) == ("POST", "/a b", "192.0.2.1")
    assert (it.host, it.arg("q")) == ("h", "1")


def test_a_request_takes_enums_as_names():
    Name = enum.StrEnum("Name", ["page"])
    request = Request(headers={Name.page: Name.page, "cookie": "page=2"}, query="page=3")
    found = [read(Name.page) for read in (request.header, request.cookie, request.arg)]
    assert found == ["page", "2", "3"]


def test_a_copy_of_a_limiter_is_the_same_limit_and_a_pickle_is_refused():
    limiter = Limiter("2/hour")
    assert [copy.copy(limiter).hit("k").remaining, limiter.hit("k").remaining] == [1, 0]
    for clone in copy.deepcopy, pickle.dumps:
        with pytest.raises(TypeError, match="make another with its name"):
            clone(limiter)


def test_methods_can_be_patched_and_autospecced():
    limiter = Limiter("2/hour")
    with mock.patch.object(Hold, "settle") as settle, limiter.reserve("k") as hold:
        hold.settle(0)
    settle.assert_called_once_with(0)
    with mock.patch.object(Limiter, "hit", autospec=True) as hit:
        limiter.hit("k")
    hit.assert_called_once_with(limiter, "k")
    assert limiter.peek("k").remaining == 1


@pytest.mark.parametrize(("kind", "app"), [(wsgi, falcon.App), (asgi, falcon.asgi.App)])
def test_falcons_client_tells_the_middlewares_apart_by_their_signatures(kind, app):
    client = falcon.testing.TestClient(kind.RateLimitMiddleware(app(), limit=1))
    assert [client.simulate_get("/").status_code for _ in range(2)] == [404, 429]


@pytest.mark.parametrize("store", [None, "shm://frozen"])
@pytest.mark.parametrize("move_to", [freezegun.freeze_time, time_machine.travel])
def test_limits_follow_a_moved_clock(move_to, store):
    made_before, later = Limiter("1/hour", store=store), datetime.now(UTC) + timedelta(days=1)
    assert made_before.hit("k") and not made_before.hit("k")
    with move_to(later):
        made_meanwhile = Limiter("1/minute", store=store)
        assert made_before.hit("k") and made_meanwhile.hit("k") and not made_meanwhile.hit("k")
    with move_to(later + timedelta(minutes=2)):
        assert made_meanwhile.hit("k") and not made_before.hit("k")
