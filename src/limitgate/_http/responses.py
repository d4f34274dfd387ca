"""The responses that limitgate writes itself."""

import html
import json
from http import HTTPStatus
from json.encoder import encode_basestring

from limitgate._config.refusal import Refusal
from limitgate._config.schema import Settings
from limitgate._core.charges import NEVER, Verdict
from limitgate._core.errors import BodyRefused, Denied, StoreUnavailable
from limitgate._core.view import RequestView
from limitgate._http import openai
from limitgate._http.headers import Lines, RateHeaders, Style, seconds_up

_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Reply:
    def __init__(self, status: int, headers: Lines, body: bytes) -> None:
        self.status = status
        self.headers = headers
        self.body = body


def lacking(ours: Lines, theirs: Lines, style: Style) -> Lines:
    """The lines of our refusal that the app's own response takes over."""
    names = {name.lower() for name, _ in theirs}
    names |= {style.json_type[0].lower(), style.content_length.lower()}
    return [line for line in ours if line[0].lower() not in names]


def refusal_lines(wording: RateHeaders, verdict: Verdict, style: Style) -> Lines:
    """A refusal's figures, and when to try again."""
    if not verdict.rule.window_us:  # Fair share has no figures.
        return [(style.retry_after, style.number(seconds_up(verdict.wait_us)))]
    lines = wording.of(verdict, style)
    if verdict.wait_us < NEVER:
        lines.append((style.retry_after, style.number(seconds_up(verdict.wait_us))))
    if wording.has_openai:
        lines = openai.added_to(lines, [verdict], style, wording.is_exposed)
        lines += openai.retry_advice(verdict, style)
    return lines


class Responder:
    """Builds replies under one version of the settings, as JSON or as text."""

    def __init__(self, settings: Settings, as_text: bool) -> None:
        self._as_text = as_text and "openai" not in settings.headers
        self._refusal = settings.refusal
        self._origins = frozenset(settings.cors_origins)
        self.rate_headers = RateHeaders(settings.headers, exposed=bool(self._origins))

    def refusal(self, request: RequestView, verdict: Verdict, style: Style) -> Reply:
        if self._origins and request.is_preflight() and self._allowed_origin(request):
            headers = self.rate_headers.of(verdict, style) if verdict.rule.window_us else []
            headers.append(style.no_store)
            return Reply(204, headers + self._preflight_headers(request, style), b"")
        headers = refusal_lines(self.rate_headers, verdict, style)
        seconds = seconds_up(verdict.wait_us) if verdict.wait_us < NEVER else -1
        refusal: Refusal | None = verdict.rule.refusal or self._refusal
        status = 429 if refusal is None or refusal.status is None else refusal.status
        if refusal is not None and refusal.body is not None:
            media_type = refusal.content_type or "text/plain; charset=utf-8"
            body = _filled(refusal.body, media_type.lower(), verdict, seconds)
            content_type = style.line("Content-Type", media_type)
            return self._reply(request, status, headers, body, style, content_type)
        phrase = _PHRASES[status]
        if self.rate_headers.has_openai:
            body = openai.refusal(verdict)
        elif not self._as_text:
            name = encode_basestring(verdict.rule.name)
            wait = "null" if seconds < 0 else f"{seconds}"
            body = f'{{"error": "{phrase}", "policy": {name}, "retry_after": {wait}}}'.encode()
        else:
            body = phrase.encode()
        return self._reply(request, status, headers, body, style)

    def fault(self, request: RequestView, error: Exception, style: Style) -> Reply:
        """The answer to `Denied`, `StoreUnavailable` or `BadRequest`."""
        if isinstance(error, BodyRefused):
            return self.error(request, error.status, str(error), style)
        if isinstance(error, Denied):
            return self.error(request, 403, "", style)
        if not isinstance(error, StoreUnavailable):
            return self.error(request, 400, str(error), style)
        reply = self.error(request, 503, "", style)
        reply.headers += [style.line("Retry-After", "1"), *self.rate_headers.exposure(style)]
        return reply

    def error(self, request: RequestView, status: int, detail: str, style: Style) -> Reply:
        fields = {"error": HTTPStatus(status).phrase} | ({"detail": detail} if detail else {})
        if self.rate_headers.has_openai:
            kind = "server_error" if status >= 500 else "invalid_request_error"
            body = openai.error(": ".join(fields.values()), kind).decode()
        else:
            body = ": ".join(fields.values()) if self._as_text else json.dumps(fields)
        return self._reply(request, status, [], body.encode(), style)

    def _reply(
        self,
        request: RequestView,
        status: int,
        headers: Lines,
        body: bytes,
        style: Style,
        content_type: tuple[object, object] | None = None,
    ) -> Reply:
        headers.append(style.no_store)
        headers.append(content_type or (style.text_type if self._as_text else style.json_type))
        headers.append((style.content_length, style.number(len(body))))
        if self._origins:
            headers += self._cors_headers(request, style)
        return Reply(status, headers, b"" if request.method == "HEAD" else body)

    def _allowed_origin(self, request: RequestView) -> str | None:
        origin = request.header("origin")
        if origin in self._origins:
            return origin
        return "*" if origin is not None and "*" in self._origins else None

    def _cors_headers(self, request: RequestView, style: Style) -> Lines:
        headers = [style.line("Vary", "Origin")]
        if origin := self._allowed_origin(request):
            headers.append(style.line("Access-Control-Allow-Origin", origin))
            if origin != "*":
                headers.append(style.line("Access-Control-Allow-Credentials", "true"))
        return headers

    def _preflight_headers(self, request: RequestView, style: Style) -> Lines:
        """Lets the request follow. The app had no say, so a browser must not remember this."""
        headers = [*self._cors_headers(request, style), style.line("Access-Control-Max-Age", "0")]
        for asked, allowed in (("method", "Methods"), ("headers", "Headers")):
            value = request.header(f"access-control-request-{asked}")
            if value and value.isascii() and value.isprintable():
                headers.append(style.line(f"Access-Control-Allow-{allowed}", value))
        return headers


def _filled(body: str, media_type: str, verdict: Verdict, seconds: int) -> bytes:
    """A user's body with its placeholders filled in, so that a policy's name stays text."""
    name, never = verdict.rule.name, ""
    if "json" in media_type:
        name, never = json.dumps(name)[1:-1], "null"
    elif "html" in media_type or "xml" in media_type:
        name = html.escape(name)
    body = body.replace("{retry_after}", never if seconds < 0 else str(seconds))
    return body.replace("{limit}", str(verdict.rule.size)).replace("{policy}", name).encode()
