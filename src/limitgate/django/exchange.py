"""One adapter's part in a Django request: it sees the response, and may answer for the view."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.core.signals import got_request_exception
from django.dispatch import receiver
from django.http import Http404, HttpResponse

from limitgate._core.decision import Decision
from limitgate._http.answers import Worded, choose_answer
from limitgate._http.context import CONTEXT, NO_RESPONSE, Raw, open_context, open_context_in
from limitgate._http.guard import Cause
from limitgate._http.headers import TEXT, content_length
from limitgate._http.responses import lacking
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
        if guard.terms.is_for_logins:
            guard.refund(context)


def answer(cause: Cause, is_own: bool, request: Any, worded: Worded | None = None) -> Any:
    """The response in place of the view's. See `Guard.reply` for `is_own`."""
    raw, view = raw_of(request), view_of(request)
    reply, custom = choose_answer(cause, is_own, raw, view, "django", TEXT, worded)
    if custom is None:
        return HttpResponse(reply.body, status=reply.status, headers=dict(reply.headers))
    for name, value in lacking(reply.headers, list(custom.items()), TEXT):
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
            context = open_context(raw, TEXT)
        self.context = context

    def __enter__(self) -> "Exchange":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._complete(error)
        self.context.settle()

    async def __aenter__(self) -> "Exchange":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._complete(error)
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
        theirs, goes_on = list(response.items()), context.holds_slots and response.streaming
        for name, value in context.complete(response.status_code, theirs, not goes_on):
            if (name, value) not in theirs:
                is_added_to = name == "Access-Control-Expose-Headers" and name in response
                response[name] = f"{response[name]}, {value}" if is_added_to else value
        if goes_on:
            self._end_with_the_stream(response)

    def _end_with_the_stream(self, response: Any) -> None:
        request = vars(self._request).get("_request", self._request)  # REST framework's wraps it.
        content, file = response.streaming_content, getattr(response, "file_to_stream", None)
        self.context.unsent = content_length(response.items())
        chunks: Iterator[bytes] | AsyncIterator[bytes]
        body = Body(self.context, content)
        if response.is_async:
            chunks = self._async_chunks(content)
        elif "scope" in attributes_of(request) and not body.is_short():
            chunks = self._buffered_chunks(content)
        else:
            chunks, file = body, None if body.is_short() else file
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
                self.context.count_down(len(chunk))
                await self._settle()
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
    if request is None or "META" not in attributes_of(request):
        return
    context = raw_of(request).get(CONTEXT)
    if context is not None and not context.is_open:
        context.end(500)
        context.settle()
