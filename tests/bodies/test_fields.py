"""`body:FIELD`, and reading a body before the app does."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import limitgate.django
import limitgate.fastapi
import limitgate.flask
from limitgate import Limiter, Policy, PolicyError, asgi
from limitgate._core.errors import BadRequest
from limitgate._http import uploads
from limitgate._request.bodies import RequestBody
from tests.support.adapters import A, B, call_asgi, http_scope
from tests.support.body_adapters import head
from tests.support.fake_gate import FakeGate, requests_in, responses_in
from tests.support.framework_adapters import DjangoAdapter, FlaskAdapter
from tests.support.gates import cli, write_policies
from tests.support.servers import python

BY_USER = {"key": "body:user.name"}
ANN = b'{"user": {"name": "ann"}}'
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
MULTIPART = {"Content-Type": 'multipart/form-data; boundary="x y"'}
PART = b"--x y\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n"


def multipart(*parts):
    return b"".join(PART % each for each in parts) + b"--x y--\r\n"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b'{"password": "}", "user": {"name": " Ann"}} and more', {}),
        (b'{"User": {"n\\u0061me": "ann"}, "x": NaN, "y": "\xff\n"}', {}),
        (b'{"user": {"name": "\\uff41nn\\ud800"}}', {}),
        (ANN, FORM),
        ([ANN[:9], ANN[9:]], {}),
        (ANN.decode().encode("utf-16"), {}),
        (b"\xef\xbb\xbf \r\n" + ANN, {}),
        (b"a=1&user.name=%41nn+", FORM),
        (b"user%5Bname%5D=ann", FORM),
        (
            multipart((b'name="f"; filename="user.name"', b"bob"), (b"name=user.name", b"ann")),
            MULTIPART,
        ),
    ],
    ids=range(10),
)
def test_each_way_to_send_a_field_has_one_counter_and_arrives_whole(adapter, body, headers):
    served = adapter(BY_USER)
    assert served.post(body, headers=headers).status == 200
    assert served.seen[0][1] == (b"".join(body) if isinstance(body, list) else body)
    assert served.post(ANN, peer=B).status == 429
    assert served.post(ANN.replace(b"ann", b"bob")).status == 200
    served.limiter.reset("ANN")
    assert served.post(ANN).status == 200


def test_it_counts_in_each_store_beside_other_parts_and_functions(adapter, in_store):
    served = adapter({"key": ["ip", "body:id"], "cost": lambda request: 1}, **in_store)
    sent = [(b'{"id": 7}', A), (b'{"id": "7"}', A), (b'{"id": 7}', B), (b'{"id": true}', A)]
    assert [served.post(body, peer=peer).status for body, peer in sent] == [200, 429, 200, 200]


@pytest.mark.parametrize(
    "body", [b"", ANN[:-1], b"[1]", b'{"user": "ann"}', b'{"user": {"name": []}}']
)
def test_a_body_without_the_field_is_counted_by_address_and_left_to_the_app(adapter, body):
    served = adapter(BY_USER)
    assert [served.post(body, peer=peer).status for peer in (A, A, B)] == [200, 429, 200]
    assert served.seen[0][1] == body


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b'{"user": {"name": "ann", "name": "ann"}}', {}, 400),
        (b'{"user": {"name": "ann"}, "USER": {}}', {}, 400),
        (b"user.name=ann&user[name]=bob", FORM, 400),
        (b'{"user": {"name": "ann"}, "a": "&user.name=bob&"}', FORM, 400),
        (multipart(*[(b'name="user.name"', b"ann")] * 2), MULTIPART, 400),
        (b'{"a": ' + b"[" * 100_000, {}, 400),
        (b'{"a": [' + b"0," * 1_000_000, {}, 413),
        (b"&" * 10_000, FORM, 413),
        (b"x" * (3 << 20), {}, 413),
        ([b"x" * (1 << 20)] * 3, {}, 413),
        (ANN, {"Content-Encoding": "gzip"}, 415),
    ],
    ids=range(11),
)
def test_a_body_that_cannot_be_read_is_refused_unless_in_shadow(adapter, body, headers, status):
    served = adapter(BY_USER, max_body="2 MiB")
    assert (served.post(body, headers=headers).status, served.seen) == (status, [])
    policies = BY_USER, {"when": {"body:user.name": "*"}}, {"cost": "tokens"}
    served = adapter(*policies, max_body="2 MiB", mode="shadow")
    assert served.post(body, headers=headers).status == 200
    assert served.seen[0][1] == (b"".join(body) if isinstance(body, list) else body)


def test_only_a_request_that_meets_the_policy_has_its_body_read(adapter):
    conditions = {"when": {"body:a": "*", "arg:on": "1"}, "unless": {"header:X-Off": "1"}}
    served = adapter(BY_USER | {"path": "/login"}, conditions, max_body=len(ANN))
    sent = [("/", {}), ("/?on=1", {"X-Off": "1"}), ("/?on=1", {}), ("/login", {})]
    assert [served.post(ANN + b" ", *each).status for each in sent] == [200, 200, 413, 413]
    assert served.post(ANN, "/login").status == 200


def test_a_limit_holds_in_any_case_and_an_exception_only_in_its_own(adapter):
    served = adapter({"limit": 0, "when": {"body:model": "big-*"}, "unless": {"body:free": True}})
    statuses = {
        b'{"model": "small"}': 200,
        b'{"MODEL": "BIG-1"}': 429,
        b'{"model": "big-1", "free": true}': 200,
        b'{"model": "big-1", "Free": true}': 429,
    }
    assert {body: served.post(body).status for body in statuses} == statuses


@given(st.binary() | st.text('{}[]":,\\a1 &=%').map(str.encode), st.sampled_from([FORM, MULTIPART]))
def test_any_bytes_give_a_value_or_a_refusal(data, headers):
    for start in (b"", b'{"a":', PART[:-10]):
        try:
            value = RequestBody(start + data, headers["Content-Type"]).field("a")
        except BadRequest as error:
            assert "is repeated" in str(error)
        else:
            assert value is None or isinstance(value, str | int | float | list | tuple)


def test_the_memory_of_all_bodies_is_bounded_and_no_client_takes_it_all(monkeypatch):
    monkeypatch.setattr(uploads, "_LEAST_ROOM_BYTES", 0)
    gate = FakeGate(Limiter(Policy("p", 99, "1h", key="body:a"), max_body=100_000))

    def begin(peer, size=100_000):
        client = gate.connect(peer)
        client.send(head("POST / HTTP/1.1", [("Host", "a"), ("Content-Length", size)]))
        client.send(b" " * (size - 1))
        return client

    stalled = [begin(A)]
    assert begin(A).take().startswith(b"HTTP/1.1 503")
    stalled += [begin(f"198.51.100.{n}") for n in range(3)]
    assert not any(each.written for each in stalled)
    assert begin(B).take().startswith(b"HTTP/1.1 503")
    begin(B, 60_000).send(b" ")
    assert len(gate.backends) == 1, "a small body is always read"
    stalled[0].hang_up()
    stalled[1].send(b" ")
    assert not begin(A).written and not begin(B).written
    gate.wait(1000)
    assert stalled[2].take().startswith(b"HTTP/1.1 408")
    assert not uploads._held.get()._by_client


def test_the_gate_answers_expect_itself_and_keeps_a_pipeline_in_order():
    gate = FakeGate(Limiter(Policy("p", 1, "1h", **BY_USER)))
    client, lines = gate.connect(), [("Host", "a"), ("Content-Length", len(ANN))]
    client.send(head("POST / HTTP/1.1", [*lines, ("Expect", "100-continue")]))
    assert client.take() == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.send(ANN + head("POST / HTTP/1.1", lines) + ANN + b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    [backend] = gate.backends
    [(_, _, headers, body)] = requests_in(backend.take())
    assert (body, "expect" in dict(headers)) == (ANN, False)
    backend.send(b"HTTP/1.1 204 None\r\n\r\n", b"HTTP/1.1 204 None\r\n\r\n")
    assert [each.status for each in responses_in(client.take())] == [204, 429, 204]


def test_asgi_with_an_async_function_two_middlewares_and_a_client_that_leaves():
    async def app(scope, receive, send):
        bodies.append((await receive())["body"])
        await send({"type": "http.response.start", "status": 200})

    async def skip(request):
        return False

    inner = asgi.RateLimitMiddleware(app, "1/hour", key="body:user.name", skip=skip)
    outer, bodies = asgi.RateLimitMiddleware(inner, "9/hour", key="body:other"), []

    def status(*incoming):
        return asyncio.run(call_asgi(outer, http_scope(method="POST"), incoming))[0]["status"]

    part = {"type": "http.request", "body": ANN, "more_body": True}
    assert status(part, {"type": "http.disconnect"}) == 400
    assert [status(part, {"type": "http.request"}) for _ in range(2)] == [200, 429]
    assert bodies == [ANN]


@pytest.mark.parametrize("fields", [BY_USER, {"unless": {"body:a": "b"}}, {"cost": "tokens"}])
def test_other_adapters_refuse_at_start(fields, tmp_path):
    limiter, remedy = Limiter(Policy("p", 9, "1h", **fields)), "ASGI or WSGI middleware"
    for limit in (
        limitgate.fastapi.RateLimit,
        limitgate.flask.rate_limit,
        limitgate.django.rate_limit,
    ):
        with pytest.raises(PolicyError, match=remedy):
            limit("9/hour", **fields)
        with pytest.raises(PolicyError, match=remedy):
            limit(limiter=limiter)
    with pytest.raises(PolicyError, match=remedy):
        DjangoAdapter(limiter)
    assert (
        remedy in cli("serve", write_policies(tmp_path / "p.json", fields), "--forward-auth").stderr
    )


def on_route(limiter):
    return FlaskAdapter(FlaskAdapter.limit(limiter=limiter, policy="p0"))


@pytest.mark.parametrize("open_on", [DjangoAdapter, on_route])
def test_a_reload_that_they_cannot_apply_is_refused(tmp_path, monkeypatch, caplog, open_on):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    limiter = Limiter.from_file(file := write_policies(tmp_path / "p.json", {"limit": 2}))
    served = open_on(limiter)
    write_policies(file, BY_USER)
    with pytest.raises(PolicyError, match="ASGI or WSGI middleware"):
        limiter.reload()
    assert "ASGI or WSGI middleware" in cli("reload", file).stderr
    python("import sys, limitgate; limitgate.Limiter.from_file(sys.argv[1])", file)  # It publishes.
    assert served.statuses(*"///") == [200, 200, 429]
    assert "ASGI or WSGI middleware" in caplog.text


def test_a_route_limit_goes_on_if_another_policy_reads_bodies_or_its_own_becomes_a_share(tmp_path):
    limiter = Limiter.from_file(file := write_policies(tmp_path / "p.json", {}))
    served = on_route(limiter)
    write_policies(file, {"algorithm": "fair-share", "window": None}, BY_USER)
    limiter.reload()
    assert served.statuses(*"//") == [200, 429]


@pytest.mark.parametrize(("written", "size"), [(5, 5), ("64k", 65_536), (" 1 MiB", 1 << 20)])
def test_sizes(written, size):
    assert Limiter([], max_body=written)._engine.plan().settings.max_body == size
    with pytest.raises(PolicyError, match="is not a size"):
        Limiter([], max_body=json.dumps([written]))
