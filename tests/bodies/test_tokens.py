"""`cost: "tokens"` and `prices`, through each adapter that reads bodies."""

import gzip
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from limitgate import Limiter, Policy, PolicyError
from limitgate._llm.responses import reader_for
from limitgate._llm.usage import Usage, usage_of
from tests.support.adapters import A
from tests.support.body_adapters import BODY_ADAPTERS, head
from tests.support.fake_gate import FakeGate
from tests.support.llm import CHAT_USAGE, CHUNK, JSON, OPENAI, SAMPLES, SSE, events, whole

LIMIT = 10**6
TOKENS = {"cost": "tokens", "limit": LIMIT}
PRICES = {"big-*": {"input": 2.5, "cached": 0.25, "output": 10}, "m": {"input": 0.1, "output": 20}}
#: It reserves 100 tokens for its prompt, and 500 for the answer.
ASKED = {"model": "big-1", "prompt": "word" * 100, "max_tokens": 500}
CHAT = "/v1/chat/completions"
each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


def used(served, policy="p0"):
    return LIMIT - served.limiter.peek(A, policy).remaining


def unreported(served):
    return int(served.limiter.metrics().split("\nlimitgate_usage_unreported_total ")[1].split()[0])


def answering(content_type, *pieces, status=200, lines=()):
    return status, [("Content-Type", content_type), *lines], pieces


def read(content_type, pieces, hides=False):
    reader = reader_for(content_type, hides)
    passed = [reader.feed(piece, False) for piece in pieces]
    return b"".join([*passed, reader.feed(b"", True)]), usage_of(reader.reported)


@each_sample
def test_each_format_is_read_wherever_it_is_split(sample):
    body, expected = sample.body, Usage(100 - sample.cached, sample.output, sample.cached)
    splits = [[body[:at], body[at:]] for at in range(len(body))]
    for pieces in [*splits, [body[at : at + 1] for at in range(len(body))]]:
        assert read(sample.content_type, pieces) == (body, expected)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_added_event_is_dropped_wherever_it_is_split_and_no_other(end):
    running = CHUNK | {"usage": OPENAI}
    body = events(running, CHAT_USAGE, "[DONE]", end=end)
    for at in range(len(body)):
        assert read(SSE, [body[:at], body[at:]], True)[0] == events(running, "[DONE]", end=end)


@each_sample
def test_each_format_is_charged_what_it_reports(adapter, in_store, sample):
    served = adapter(TOKENS, TOKENS | {"prices": {"*": PRICES["big-*"]}}, **in_store)
    answer = answering(sample.content_type, sample.body[:99], sample.body[99:])
    response = served.post(whole(ASKED), sample.path, answer=answer)
    assert (response.body, served.seen[0][1]) == (sample.body, whole(ASKED))
    assert used(served) == 100 + sample.output
    assert used(served, "p1") == 250 - sample.cached * 2.25 + sample.output * 10
    assert unreported(served) == 0


@pytest.mark.parametrize(
    ("path", "asked", "tokens"),
    [
        (CHAT, ASKED, 600),
        (CHAT, ASKED | {"max_completion_tokens": 900, "n": 2}, 1900),
        (CHAT, ASKED | {"max_tokens": -1}, 1124),
        (CHAT, {"Max_Tokens": 1}, 1024 + 4),
        (CHAT, {"prompt": ["word", "word"], "max_tokens": "10"}, 23),
        (CHAT, {"input": "字" * 100, "max_output_tokens": 1}, 76),
        (CHAT, {"input": [{"url": "data:image/png;base64," + "A" * 10**5}], "max_tokens": 1}, 1002),
        (CHAT, {"input": "A" * 10**5, "max_tokens": 1}, 25_001),
        ("/api/generate", {"options": {"num_predict": 9}}, 12),
        ("/v1/models/m:generateContent", {"generationConfig": {"maxOutputTokens": 9}}, 13),
        ("/v1/embeddings", {"input": [[1, 2, 3], [4]]}, 4),
    ],
    ids=range(11),
)
def test_the_estimate_stands_where_no_usage_is_reported(adapter, path, asked, tokens):
    served = adapter(TOKENS)
    served.post(whole(asked), path, answer=answering(JSON, b'{"usage": {"seconds": 3}}'))
    assert (used(served), unreported(served)) == (tokens, 1)


def test_a_call_whose_estimate_does_not_fit_is_refused_and_one_with_no_body_is_free(adapter):
    served = adapter(TOKENS | {"limit": 1000})
    assert [served.post(whole(ASKED)).status for _ in range(2)] == [200, 429]
    assert served.post(b'{"prompt": ""}').status == 200, "with no cap, it reserves a quarter"
    assert (served.post(b"").status, len(served.seen)) == (200, 3)
    assert served.limiter.peek(A).remaining == 400 - 250 - 3


@pytest.mark.parametrize(
    ("fields", "status"), [({}, 400), ({"mode": "shadow"}, 200), ({"methods": "PUT"}, 200)]
)
def test_a_websocket_is_no_way_around_a_budget(adapter, fields, status):
    served = adapter(TOKENS | fields)
    response = served.post(b"", "/v1/realtime", {"Sec-WebSocket-Version": "13"})
    assert (response.status, len(served.seen)) == (status, status == 200)


@pytest.mark.parametrize(
    ("model", "path", "units"),
    [
        ("big-1", CHAT, 230),
        (" BIG-1", CHAT, 230),
        ("m", CHAT, 150),
        ("other", CHAT, 300),
        (None, CHAT, 300),
        (None, "/v1beta/models/m:generateContent", 150),
        ("m", "/v1beta/models/big-2:generateContent", 230),
    ],
)
def test_prices_go_by_the_model_and_an_unlisted_one_pays_the_highest(adapter, model, path, units):
    served = adapter(TOKENS | {"prices": PRICES})
    served.post(whole({"model": model}), path, answer=answering(JSON, whole(CHAT_USAGE)))
    assert used(served) == units


def test_the_first_pattern_counts_and_the_sum_is_exact_and_rounded_up(adapter):
    cheap = {"input": 0.07, "output": 0.01, "cache_write": 3}
    served = adapter(TOKENS | {"prices": {"b*": cheap} | PRICES})
    reports = {"input_tokens": 100}, {"output_tokens": 1}
    for usage in (*reports, {"input_tokens": 0, "cache_creation_input_tokens": 10}):
        served.post(whole(ASKED), answer=answering(JSON, whole({"usage": usage})))
    assert used(served) == 7 + 1 + 30


@pytest.mark.parametrize("is_counted", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"stream_options": None}, {"stream_options": {"include_usage": False, "x": "\ud800é"}}],
)
def test_a_stream_reports_its_usage_and_the_client_gets_no_more_than_it_asked(
    adapter, options, is_counted
):
    served, body = adapter(TOKENS), SAMPLES["chat stream"].body
    lines = [("Content-Length", str(len(body)))] * is_counted
    asked, headers = ASKED | {"stream": True} | options, {"Accept-Encoding": "gzip, br"}
    response = served.post(whole(asked), CHAT, headers, answer=answering(SSE, body, lines=lines))
    [(headers, sent)] = served.seen
    added = (options.get("stream_options") or {}) | {"include_usage": True}
    assert json.loads(sent) == asked | {"stream_options": added}
    assert (headers["accept-encoding"], headers["content-length"]) == ("identity", str(len(sent)))
    assert (response.body, "Content-Length" in response) == (events(CHUNK, CHUNK, "[DONE]"), False)
    assert used(served) == 107


@pytest.mark.parametrize(
    ("path", "options"), [(CHAT, {"stream_options": {"include_usage": True}}), ("/v1/messages", {})]
)
def test_a_stream_that_reports_its_usage_anyway_is_left_alone(adapter, path, options):
    served, body = adapter(TOKENS), SAMPLES["chat stream"].body
    asked = whole(ASKED | {"stream": True} | options)
    assert served.post(asked, path, answer=answering(SSE, body)).body == body
    assert served.seen[0][1] == asked


@pytest.mark.parametrize(
    ("sent", "tokens"),
    [
        (events(CHUNK), 600),
        (events(*[CHUNK] * 1010), 1100),
        (SAMPLES["message stream"].body.rpartition(b"event")[0], 600),
        (SAMPLES["message stream"].body, 107),
        (SAMPLES["chat stream"].body, 107),
    ],
    ids=range(5),
)
def test_a_client_that_leaves_before_the_last_event_pays_its_estimate(adapter, sent, tokens):
    served = adapter(TOKENS)
    served.post(whole(ASKED), answer=answering(SSE, sent), leaves=True)
    assert (used(served), unreported(served)) == (tokens, tokens != 107)


def test_an_error_is_refunded_unless_it_reports_usage(adapter, in_store):
    served = adapter(TOKENS, TOKENS | {"count": "2xx"}, {"limit": LIMIT}, **in_store)
    for status, body in (307, b""), (400, b"{}"), (500, whole(CHAT_USAGE)):
        served.post(whole(ASKED), answer=answering(JSON, body, status=status))
    assert [used(served, name) for name in ("p0", "p1", "p2")] == [107, 0, 3]


@pytest.mark.parametrize(
    "answer",
    [
        answering("text/plain", whole(CHAT_USAGE)),
        answering(JSON, gzip.compress(whole(CHAT_USAGE), 0), lines=[("Content-Encoding", "gzip")]),
    ],
)
def test_only_json_and_events_are_read(adapter, answer):
    served = adapter(TOKENS)
    assert served.post(whole(ASKED), answer=answer).body == answer[2][0]
    assert used(served) == 600


@pytest.mark.parametrize("name", ["asgi", "wsgi"])
def test_an_app_that_raises_before_its_response_is_refunded(name):
    served = BODY_ADAPTERS[name](Limiter(Policy("p0", window="1h", **TOKENS)))
    with pytest.raises(ValueError, match="unpack"):
        served.post(whole(ASKED), answer=[0])
    assert used(served) == 0


def test_the_gate_holds_no_event_back_and_refunds_a_backend_that_fails():
    gate = FakeGate(Limiter(Policy("p0", window="1h", **TOKENS)))
    client, asked = gate.connect(), whole(ASKED | {"stream": True})
    request = head(f"POST {CHAT} HTTP/1.1", [("Host", "a"), ("Content-Length", len(asked))]) + asked
    client.send(request)
    gate.backends[0].hang_up()
    assert client.take().startswith(b"HTTP/1.1 502") and used(gate) == 0
    client.send(request)
    gate.backends[1].send(head("HTTP/1.1 200 OK", [("Content-Type", SSE)]))
    for event, tokens in (CHUNK, 600), (CHAT_USAGE, 600), ("[DONE]", 107):
        gate.backends[1].send(events(event))
        assert ((events(event) in client.take()), used(gate)) == (event != CHAT_USAGE, tokens)
    gate.backends[1].hang_up()
    assert client.take() == b"0\r\n\r\n"


DAMAGE = st.sampled_from([*b'{}"\\\n\r:'.decode(), '"usage":{', "9" * 5000, "[" * 3000, "1e999"])


@pytest.mark.parametrize("name", BODY_ADAPTERS)
@given(st.sampled_from(list(SAMPLES.values())), st.data())
def test_no_damaged_response_breaks_the_relay(name, sample, data):
    body = bytearray(sample.body)
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(body)))
        body[at : at + data.draw(st.integers(0, 9))] = data.draw(
            DAMAGE.map(str.encode) | st.binary()
        )
    served = BODY_ADAPTERS[name](
        Limiter(Policy("p0", window=9, **TOKENS), store="memory://", capacity=9)
    )
    at = data.draw(st.integers(0, len(body)))
    answer = answering(sample.content_type, bytes(body[:at]), bytes(body[at:]))
    assert served.post(whole(ASKED), answer=answer).body == body


@pytest.mark.parametrize("content_type", [JSON, SSE])
def test_memory_does_not_grow_with_a_response(content_type):
    reader, piece = reader_for(content_type, True), b'{"a": "\\"usage\\": {"}, ' * 200
    tracemalloc.start()
    reader.feed(b'data: {"output": [', False)
    for _ in range(200):
        reader.feed(piece, False)
    reader.feed(b'0], "usage": {"total_tokens": 5}}\n', True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (usage_of(reader.reported), peak < 100 * len(piece)) == (Usage(0, 5), True)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cost": "token"}, 'write a whole number, or "tokens"'),
        ({"prices": PRICES}, 'add "cost": "tokens"'),
        ({"cost": "tokens", "algorithm": "concurrency"}, "by a window or a bucket"),
        ({"cost": "tokens", "cost_header": "X-Cost"}, "this has no effect"),
        ({"cost": "tokens", "prices": {"*": {"input": 1}}}, "output: this field is missing"),
        ({"cost": "tokens", "prices": {"*": {"input": "$1", "output": -1}}}, "is not a price"),
    ],
)
def test_faults(fields, message):
    with pytest.raises(PolicyError, match=message):
        Policy("p", 9, 9, **fields)


def test_a_call_waits_for_its_tokens_and_then_takes_a_fair_share(adapter, clock):
    waiting = {"limit": 600, "algorithm": "token-bucket", "max_wait": "1h"}
    share = {"algorithm": "fair-share", "key": "body:model", "window": None}
    served, began = adapter(TOKENS | waiting, share), clock()
    asked, answer = whole(ASKED | {"stream": True}), answering(SSE, SAMPLES["chat stream"].body)
    for _ in range(2):
        assert served.post(asked, CHAT, answer=answer).body == events(CHUNK, CHUNK, "[DONE]")
    assert (served.seen[0][1], round(clock() - began)) == (served.seen[1][1], 107 * 6)


def test_with_no_cap_a_limit_from_a_function_still_reserves_for_the_output(adapter):
    served = adapter(TOKENS | {"limit": lambda request: 2000})
    assert [served.post(b"{}").status for _ in range(2)] == [200, 429]
