"""One door's part in a Django request: it sees the response, and answers in place of the view."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.core.signals import got_request_exception
from django.dispatch import receiver
from django.http import Http404, HttpResponse

from limitgate._core.decision import Decision
from limitgate._http.context import CONTEXT, NO_RESPONSE, Context, Raw, open_context_in
from limitgate._http.guard import ANSWERABLE, Cause, guard_to_answer
from limitgate._http.headers import TEXT, content_length
from limitgate.asgi.messages import count_down
from limitgate.django import streams
from limitgate.wsgi.bodies import Body
from limitgate.wsgi.environ import DECISION, WsgiRequest

_STATUSES = {Http404: 404, PermissionDenied: 403, BadRequest: 400, SuspiciousOperation: 400}


def attributes_of(request: Any) -> dict[str, Any]:
    """Those of Django's request, which REST framework's wraps.

    Ninja's test client gives a `Mock`, on which `getattr` would find whatever it looked for.
    """
    found: dict[str, Any] = request.__dict__
    return found["_request"].__dict__ if "_request" in found else found


def view_of(request: Any) -> WsgiRequest:
    """`META` is shaped like an environ under ASGI too."""
    attributes = attributes_of(request)
    meta, path = attributes["META"], attributes.get("path_info", "")
    if "scope" in attributes and (sent := attributes["scope"].get("raw_path")):
        meta["RAW_URI"] = sent.decode("latin-1")
    path = path if path.startswith("/") else f"/{path}"
    view = WsgiRequest.__new__(WsgiRequest)
    view.fill(meta, request.method or "GET", path, meta.get("REMOTE_ADDR"))
    return view


def raw_of(request: Any) -> Raw:
    """Where an ASGI or WSGI middleware around Django would have left its context."""
    attributes = attributes_of(request)
    raw: Raw = attributes.get("scope") or attributes["META"]
    return raw


def show(request: Any, decision: Decision | None) -> None:
    if decision is not None:
        attributes = attributes_of(request)
        attributes["rate_limit"] = attributes["META"][DECISION] = decision


def refund_logins(request: Any) -> None:
    context = raw_of(request).get(CONTEXT)
    for guard in () if context is None else context.routes:
        if guard.is_for_logins:
            guard.refund(context)


def answer(
    cause: Cause, is_own: bool, request: Any, worded: Callable[[], Any] | None = None
) -> Any:
    """`worded` gives the response of the app's handler for 429. See `Guard.reply` for `is_own`."""
    guard, view = guard_to_answer(raw_of(request), cause), view_of(request)
    reply = guard.reply(view, cause, TEXT, is_own)
    custom = guard.custom_response(view, cause, reply, "django")
    if custom is None and worded is not None and guard.leaves_to_app(cause, reply):
        custom = worded()
    if custom is None:
        return HttpResponse(reply.body, status=reply.status, headers=dict(reply.headers))
    for name, value in reply.lacking_in(list(custom.items()), TEXT):
        custom[name] = value
    return custom


class Exchange:
    """A `with` block around the rest of a request. Give it the response, and it completes that."""

    __slots__ = ("_completes", "_request", "context", "response")

    def __init__(self, request: Any) -> None:
        self._request = request
        self.response: Any = None
        context = open_context_in(raw := raw_of(request))
        self._completes = context is None
        if context is None:
            context = raw[CONTEXT] = Context(TEXT)
        self.context = context

    def __enter__(self) -> "Exchange":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if self._completes and getattr(self.response, "streaming", False):
                self._watch_stream()
        finally:
            self._complete(error)
            self.context.settle()

    async def __aenter__(self) -> "Exchange":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if self._completes and getattr(self.response, "streaming", False):
                await sync_to_async(self._watch_stream)()
        finally:
            self._complete(error)
            await self._settle()

    def _watch_stream(self) -> None:
        if "scope" in attributes_of(self._request):
            return streams.watch(self.response, self)
        stream, self.response = self.response, None
        try:
            streams.start(stream)
            self.response = stream
        except ANSWERABLE as raised:
            self.response = answer(raised, False, self._request)
            self.response._resource_closers += stream._resource_closers

    async def answer_for_stream(self, raised: Exception) -> Any:
        response = answer(raised, False, self._request)
        self.context.end(response.status_code)
        await self._settle()
        return response

    async def note_sending(self, message: Any) -> None:
        if not self.context.holds_slots:
            return
        if message["type"] == "http.response.start":
            self.context.unsent = content_length(message["headers"])
        else:
            count_down(self.context, message)
            await self._settle()

    async def _settle(self) -> None:
        for settling in self.context.start_settling():
            await settling

    def _complete(self, error: BaseException | None) -> None:
        context, response = self.context, self.response
        if not self._completes:
            return
        context.is_open = False
        if not hasattr(response, "headers"):
            # Django makes the response later. The charge stands until its status is known.
            context.end(_status_for(error))
            return
        # Django's own accessors check and encode every line, which costs as much as the limit.
        stored = response.headers._store
        theirs, goes_on = list(stored.values()), context.holds_slots and response.streaming
        for line in context.complete(response.status_code, theirs, not goes_on):
            if line not in theirs:
                name = line[0].lower()
                if name == "access-control-expose-headers" and name in stored:
                    line = line[0], f"{stored[name][1]}, {line[1]}"
                stored[name] = line
        if goes_on:
            self._end_with_the_stream(response)

    def _end_with_the_stream(self, response: Any) -> None:
        request = vars(self._request).get("_request", self._request)  # REST framework's wraps it.
        content, file = response.streaming_content, getattr(response, "file_to_stream", None)
        chunks: Iterator[bytes] | AsyncIterator[bytes]
        if response.is_async:
            chunks = self._async_chunks(content)
        elif "scope" in attributes_of(request):
            chunks = self._buffered_chunks(content)
        else:
            self.context.unsent = content_length(response.items())
            chunks = body = Body(self.context, content)
            file = None if body.is_short() else file
        response.streaming_content, response.file_to_stream = chunks, file
        # Django closes the request with whichever response it sends, and a middleware may replace
        # this one. A `Body` closes what it wraps, and then ends the request.
        request.close = Body(self.context, request).close

    def _buffered_chunks(self, content: Iterator[bytes]) -> Iterator[bytes]:
        """Under ASGI, Django reads all of these before it sends any, so their end is no sign."""
        try:
            yield from content
        except Exception:
            Body(self.context).close()
            raise

    async def _async_chunks(self, content: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in content:
                yield chunk
        finally:
            self.context.end(NO_RESPONSE)
            await self._settle()


def _status_for(error: BaseException | None) -> int:
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status
    given = getattr(error, "status_code", None)
    return given if isinstance(given, int) else NO_RESPONSE


@receiver(got_request_exception)
def _count_as_500(request: Any = None, **_: Any) -> None:
    """No middleware has answered for a view's exception, so Django will answer 500."""
    context = (
        None
        if request is None or "META" not in attributes_of(request)
        else raw_of(request).get(CONTEXT)
    )
    if context is not None and not context.is_open:
        context.end(500)
        context.settle()
