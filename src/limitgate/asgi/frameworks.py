"""Frameworks that would answer 500 for a refusal before it came out to a middleware.

Each is known by its attributes and gets an exception handler, unless the app has one of its own.
"""

import contextlib
import functools
from types import SimpleNamespace
from typing import Any

from limitgate._core.errors import HandledError
from limitgate._http.guard import Guard
from limitgate._http.headers import as_text
from limitgate._http.layers import layers
from limitgate._http.middlewares import guard_from
from limitgate._http.versions import advise
from limitgate.asgi.answers import Worded, answer, close_code, code_for
from limitgate.asgi.messages import App, Message, Scope
from limitgate.wsgi.frameworks import error_handler, hook_into_falcon, is_falcon, too_many_requests


def hook_into(app: object) -> None:
    for layer in layers(app):
        if hasattr(layer, "exception_handlers") and hasattr(layer, "middleware_stack"):
            advise("starlette")
            layer.exception_handlers.setdefault(HandledError, _starlette_handler)
        elif hasattr(layer, "asgi_router"):
            _hook_into_litestar(layer)
        elif hasattr(layer, "error_handler_spec"):
            _hook_into_quart(layer)
        elif is_falcon(layer):
            hook_into_falcon(layer, _falcon_handler)
        elif hasattr(layer, "error_handler") and hasattr(layer, "signal_router"):
            _hook_into_sanic(layer)
        if isinstance(routes := getattr(layer, "routes", None), list):
            for mount in (route for route in routes if hasattr(route, "routes")):
                hook_into(getattr(mount, "app", None))
            return


def guard_for(app: object, *arguments: Any) -> Guard:
    """Litestar builds a middleware anew for each route. Equal ones in an app share a guard."""
    if (litestar := _litestar_around(app)) is None:
        return guard_from("asgi", *arguments)
    _hook_into_litestar(litestar)
    made: list[tuple[object, Guard]] = litestar.state.setdefault("_limitgate_guards", [])
    if (guard := next((each for given, each in made if given == arguments), None)) is None:
        made.append((arguments, guard := guard_from("asgi", *arguments)))
    return guard


def _litestar_around(app: object) -> Any:
    """The Litestar app that `app` is one route of, if it is."""
    *_, route = layers(app)
    for handler in getattr(route, "route_handlers", [getattr(route, "route_handler", None)]):
        if hasattr(handler, "ownership_layers"):
            return handler.ownership_layers[0]
    return None


def is_built_by_starlette(app: object) -> bool:
    """Whether a middleware around `app` is in the stack that Starlette builds at its first call."""
    return any(type(layer).__name__ == "ExceptionMiddleware" for layer in layers(app))


async def _starlette_handler(connection: Any, raised: Exception) -> App:
    if connection.scope["type"] == "websocket":
        raise raised  # Older versions send no response that a handler gives for a WebSocket.
    return functools.partial(answer, raised, False)


def _hook_into_litestar(app: Any) -> None:
    advise("litestar")
    app.exception_handlers.setdefault(HandledError, _litestar_handler)
    if isinstance(unlogged := getattr(app.logging_config, "disable_stack_trace", None), set):
        unlogged.update(HandledError.__subclasses__())


def _litestar_handler(request: Any, raised: Exception) -> Any:
    async def worded() -> Any:
        from litestar.exceptions import TooManyRequestsException

        handlers = request.route_handler.resolve_exception_handlers()
        if (handler := handlers.get(429) or handlers.get(TooManyRequestsException)) is None:
            return None
        error = TooManyRequestsException(str(raised))
        error.__cause__ = raised
        return handler(request, error).to_asgi_response(app=None, request=request)

    app = functools.partial(answer, raised, False, worded=worded)
    return SimpleNamespace(to_asgi_response=lambda *_, **__: app)


def _hook_into_quart(app: Any) -> None:
    advise("quart")
    handle = app.handle_user_exception

    async def handle_user_exception(*arguments: Any) -> Any:
        error = arguments[-1]  # From 0.23 on, Quart passes the request's context before it.
        return await (
            _quart_response(app, error) if isinstance(error, HandledError) else handle(*arguments)
        )

    app.handle_user_exception = handle_user_exception


async def _quart_response(app: Any, raised: Exception) -> Any:
    import quart

    asked: Any = quart.request if quart.has_request_context() else quart.websocket
    if (own := error_handler(app, asked.blueprints, None, type(raised))) is not None:
        return await app.ensure_async(own)(raised)
    if (code := close_code(raised, asked.scope)) is not None:
        return await asked.close(code)

    async def worded() -> Any:
        error = too_many_requests(raised)
        if (handler := error_handler(app, asked.blueprints, 429, type(error))) is None:
            return None
        response = await app.make_response(await app.ensure_async(handler)(error))
        body = await response.get_data() if isinstance(response, quart.Response) else response.data
        lines = [(name.lower().encode(), value.encode()) for name, value in response.headers]

        async def send_response(scope: Scope, receive: Any, send: Any) -> None:
            status = response.status_code
            await send({"type": "http.response.start", "status": status, "headers": lines})
            await send({"type": "http.response.body", "body": body})

        return send_response

    return await _collected(raised, asked.scope, worded)


async def _falcon_handler(
    req: Any, resp: Any, raised: Exception, params: object, ws: Any = None
) -> None:
    if ws is not None:
        return await ws.close(code_for(raised))  # type: ignore[no-any-return]
    resp.data, resp.status, lines = await _collected(raised, req.scope)
    resp.set_headers(lines)


def _hook_into_sanic(app: Any) -> None:
    from sanic.exceptions import ServerError

    advise("sanic")
    with contextlib.suppress(ServerError):  # Another middleware of ours has added it.
        app.error_handler.add(HandledError, _sanic_handler)


async def _sanic_handler(request: Any, raised: Exception) -> Any:
    from sanic import HTTPResponse

    body, status, lines = await _collected(raised, request.transport.scope)
    return HTTPResponse(body, status, dict(lines))


async def _collected(
    raised: Exception, scope: Scope, worded: Worded | None = None
) -> tuple[bytes, int, list[tuple[str, str]]]:
    """The body, status and headers of an answer, for a framework that must send it itself."""
    sent: list[Message] = []

    async def receive() -> Message:
        return {"type": "http.request"}

    async def send(message: Message) -> None:
        sent.append(message)

    await answer(raised, False, {**scope, "type": "http"}, receive, send, worded)
    lines = [(as_text(name), as_text(value)) for name, value in sent[0]["headers"]]
    return b"".join(each.get("body", b"") for each in sent[1:]), sent[0]["status"], lines
