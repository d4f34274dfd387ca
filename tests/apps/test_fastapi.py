import re
from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, WebSocket
from fastapi.responses import PlainTextResponse, StreamingResponse
from starlette.applications import Starlette
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from limitgate import Decision, Limiter, Policy, PolicyError
from limitgate.asgi import RateLimitMiddleware
from limitgate.fastapi import RateLimit
from tests.support.adapters import PROXY, A, B


@pytest.fixture
def app():
    return FastAPI()


def client_of(app, peer=A):
    async def from_peer(scope, receive, send):
        await app(scope | {"client": (peer, 1)}, receive, send)

    return TestClient(from_peer)


def statuses(app, *paths, peer=A, **headers):
    return [client_of(app, peer).get(path, headers=headers).status_code for path in paths]


def limited(*arguments, **options):
    return {"dependencies": [Depends(RateLimit(*arguments, **options))]}


def forbid():
    raise HTTPException(403)


@pytest.mark.parametrize(
    "handler",
    [
        lambda: {"a": 1},
        lambda: PlainTextResponse("a"),
        lambda: StreamingResponse(iter("ab")),
        forbid,
    ],
)
def test_every_kind_of_answer_is_limited_and_has_the_headers(app, handler):
    app.get("/search", **limited("2/minute"))(handler)
    sent = [client_of(app).get("/search") for _ in range(3)]
    assert [each.headers["X-RateLimit-Remaining"] for each in sent] == ["1", "0", "0"]
    assert sent[2].status_code == 429
    assert sent[2].json() == {
        "error": "Too Many Requests",
        "policy": "2/minute GET /search",
        "retry_after": 60,
    }


def test_routes_are_apart_and_a_router_is_one(app, store):
    router = APIRouter(prefix="/r", **limited("2/minute", **store))
    for path in ("/a", "/b"):
        app.get(path, **limited("1/minute", **store))(lambda: 1)
        router.get(path)(lambda: 1)
    app.include_router(router, prefix="/v1")
    assert statuses(app, "/a", "/b", "/a", "/v1/r/b", "/v1/r/a") == [200, 200, 429, 200, 200]
    assert client_of(app).get("/v1/r/b").json()["policy"] == "2/minute GET /v1/r/a"


def test_equal_rates_on_one_route_are_apart(app):
    both = [Depends(RateLimit("1/minute", key=lambda: 7, store="shm://one")) for _ in range(2)]
    app.get("/", dependencies=both)(lambda: 1)
    assert statuses(app, "/", "/") == [200, 429]


def test_equal_limits_that_share_their_first_route_are_apart(app):
    first, second = (Depends(RateLimit("1/minute", store="shm://one")) for _ in range(2))
    for path, limits in {"/a": [first, second], "/b": [first], "/c": [second]}.items():
        app.get(path, dependencies=limits)(lambda: 1)
    assert statuses(app, "/c", "/b", "/b") == [200, 200, 429]


@pytest.mark.filterwarnings("ignore:The `root_path` parameter")
def test_the_apps_own_root_path_is_heeded_from_outside_it():
    app = RateLimitMiddleware(FastAPI(root_path="/api"), limit=1, path="/login")
    assert statuses(app, "/login", "/api/login") == [404, 429]


def test_a_refusal_raised_in_a_mounted_app(app):
    mounted, budget = Starlette(), Limiter("1/hour")
    mounted.add_route("/", lambda request: PlainTextResponse(str(budget.reserve("k").__enter__())))
    app.mount("/inner", mounted)
    app.add_middleware(RateLimitMiddleware)
    assert statuses(app, "/inner/", "/inner/") == [200, 429]


def test_the_key_and_the_tier_come_from_the_apps_own_dependencies(app):
    logins = []

    def user(name: Annotated[str, Header()] = ""):
        logins.append(name)
        return name or forbid()

    async def plan(name: Annotated[str, Depends(user)]):
        return "pro" if name == "big" else None

    limit = RateLimit(
        "1/minute", key=Depends(user), tier=Depends(plan), tiers={"pro": {"limit": 2}}
    )

    @app.get("/")
    def handler(decision: Annotated[Decision, Depends(limit)]):
        return decision.remaining

    assert client_of(app).get("/", headers={"name": "big"}).json() == 1
    assert (
        statuses(app, "/", "/", name="big") == statuses(app, "/", "/", name="small") == [200, 429]
    )
    assert statuses(app, "/") == [403]
    assert len(logins) == 6


def test_a_manual_part_combines_with_the_address(app):
    limiter = Limiter([Policy("login", 1, 60, key=["ip", "manual"])])
    app.get("/{user}", **limited(limiter=limiter, key=lambda request: request.path_params["user"]))(
        lambda: 1
    )
    assert statuses(app, "/a", "/b", peer="2001:db8::1") + statuses(app, "/a") == [200] * 3
    assert statuses(app, "/a", peer="2001:db8::2") == [429]
    assert not limiter.peek(("2001:db8::3", "b"))


def test_functions_get_the_frameworks_request_and_a_missing_key_is_the_address(app, caplog):
    async def cost(request):
        return int(request.path_params["n"])

    app.get("/{n}", **limited("5/minute", key=lambda request: request.state.user, cost=cost))(
        lambda: 1
    )
    assert statuses(app, "/3", "/3", "/2", "/-1") == [200, 429, 200, 400]
    assert statuses(app, "/5", peer=B) == [200]
    assert re.search(r"test_fastapi.py:\d+ failed with AttributeError", caplog.text)


@pytest.mark.parametrize(("wide", "shown"), [(9, ["2", "1"]), (1, ["1", "0"])])
def test_under_a_middleware_one_set_of_headers_shows_the_stricter(app, wide, shown):
    app.add_middleware(RateLimitMiddleware, limit=wide)
    app.get("/", **limited("2/minute"))(lambda: 1)
    headers = client_of(app).get("/").headers
    assert (
        headers.get_list("X-RateLimit-Limit") + headers.get_list("X-RateLimit-Remaining") == shown
    )


def test_a_refusal_refunds_the_middleware(app, make):
    app.add_middleware(RateLimitMiddleware, limiter=(limiter := make("3/minute")))
    app.get("/", **limited("1/minute"))(lambda: 1)
    assert statuses(app, *"/////") == [200, 429, 429, 429, 429]
    assert client_of(app).get("/").headers.get_list("X-RateLimit-Limit") == ["1"]
    assert limiter.peek(A).remaining == 2


def test_it_inherits_the_middlewares_proxies_lists_dialect_and_clock(app, clock):
    settings = {"trusted_proxies": [PROXY], "allow": {"ip": [B]}, "headers": "draft-7"}
    app.add_middleware(RateLimitMiddleware, path="/other", clock=clock, **settings)
    app.get("/", **limited("1/minute"))(lambda: 1)
    forwarded = [
        statuses(app, "/", "/", peer=PROXY, **{"X-Forwarded-For": ip}) for ip in (A, B, "10.0.0.1")
    ]
    assert forwarded == [[200, 429], [200, 200], [200, 429]]
    clock.advance(60)
    assert client_of(app).get("/").headers["RateLimit"] == "limit=1, remaining=0, reset=60"


def test_statuses_and_slots_need_no_middleware(app):
    @app.get("/login/{ok}", **limited("1/minute", count=403))
    def login(ok: bool):
        return ok or forbid()

    @app.get("/export", **limited("1/minute", algorithm="concurrency"))
    def export():
        return StreamingResponse(str(statuses(app, "/export")) for _ in range(1))

    assert statuses(app, "/login/1", "/login/1", "/login/0", "/login/1") == [200, 200, 403, 429]
    assert [client_of(app).get("/export").text for _ in range(2)] == ["[429]"] * 2


@pytest.mark.parametrize("wrap", ["inside", "outside", "not at all"])
def test_a_refusal_raised_in_a_handler_is_the_standard_429(app, wrap):
    budget = Limiter("1/hour")

    @app.get("/", **limited("9/minute") if wrap == "not at all" else {})
    async def handler():
        async with budget.reserve("k"):
            return 1

    if wrap == "inside":
        app.add_middleware(RateLimitMiddleware)
    client = client_of(RateLimitMiddleware(app) if wrap == "outside" else app)
    client.get("/")
    refusal = client.get("/")
    assert (refusal.status_code, refusal.json()["policy"]) == (429, "1/hour")
    assert (refusal.headers["Retry-After"], refusal.headers["X-RateLimit-Limit"]) == ("3600", "1")


def test_a_websocket_route(app):
    @app.websocket("/", **limited("1/minute"))
    async def socket(websocket: WebSocket):
        await websocket.accept()

    with client_of(app).websocket_connect("/"), pytest.raises(WebSocketDisconnect) as refused:
        client_of(app).websocket_connect("/").__enter__()
    # An old test client lets no app answer a handshake.
    assert getattr(refused.value, "status_code", None) == 429 or refused.value.code == 1008


def test_openapi_has_the_429_and_no_stray_parameter(app):
    router = APIRouter()
    router.get("/limited")(lambda: 1)
    app.include_router(router, **limited("1/minute", key=lambda request: 1))
    app.get("/free")(lambda: 1)
    paths = app.openapi()["paths"]
    assert "Retry-After" in paths["/limited"]["get"]["responses"]["429"]["headers"]
    assert "parameters" not in paths["/limited"]["get"]
    assert "429" not in paths["/free"]["get"]["responses"]


def test_no_misuse_is_silent(app):
    app.get("/", dependencies=[RateLimit("1/minute")])(lambda: 1)
    assert statuses(app, "/", "/") == [200, 429]
    with pytest.raises(TypeError):
        RateLimit("1/minute")(lambda: 1)
    limiter = Limiter("1/minute")
    for options in [
        {},
        {"rate": "1/dya"},
        {"rate": "1/s", "brust": 1},
        {"limiter": limiter, "policy": "x"},
    ]:
        with pytest.raises(PolicyError):
            RateLimit(**options)


def test_a_worker_resets_a_limit_on_a_route_that_it_has_not_served():
    def worker():
        app, router, limit = FastAPI(), APIRouter(), RateLimit("1/minute", store="shm://one")
        router.get("/limited")(lambda: 1)
        app.include_router(router, dependencies=[Depends(limit)])
        app.get("/free")(lambda: 1)
        return app, limit

    (busy, _), (idle, limit) = worker(), worker()
    assert statuses(busy, "/limited", "/limited") == [200, 429]
    statuses(idle, "/free")
    limit.reset(A)
    assert statuses(busy, "/limited", "/limited") == [200, 429]


def test_the_rate_may_come_from_a_dependency(app):
    def rate(plan: Annotated[str, Header()]):
        return {"free": "1/hour", "pro": "3/hour"}[plan]

    app.get("/", **limited(Depends(rate)))(lambda: 1)
    assert statuses(app, *"//", plan="free") == [200, 429]
    assert statuses(app, *"///", plan="pro") == [200, 200, 429]


def test_a_default_counts_each_inclusion_of_a_router_apart():
    app, router = FastAPI(**limited("1/minute", default=True)), APIRouter()
    router.get("/{n}")(lambda: 1)

    @router.websocket("/socket")
    async def socket(websocket: WebSocket):
        await websocket.accept()

    app.include_router(router, prefix="/a")
    app.include_router(router, prefix="/b")
    app.include_router(router, prefix="/own", **limited("2/minute"))
    assert statuses(app, "/b/1", "/a/1", "/b/2", "/own/1", "/own/1") == [200, 200, 429, 200, 200]
    assert client_of(app).get("/b/1").json()["policy"] == "1/minute GET /b/{n}"
    for path in ("/b/socket", "/a/socket"):
        with client_of(app).websocket_connect(path), pytest.raises(WebSocketDisconnect):
            client_of(app).websocket_connect(path).__enter__()
