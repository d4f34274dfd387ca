"""The throttles of REST framework and Ninja as adapters.

Their apps word a 429 themselves, in the standard body, from the refusal that caused it.
"""

import math

from django.core.handlers.asgi import ASGIHandler
from django.http import JsonResponse
from django.urls import path, re_path

from tests.support.adapters import asgi_response, http_scope
from tests.support.framework_adapters import METHODS, DjangoViewAdapter

# These need Django's settings, which the import above has made.
# isort: split
from ninja import NinjaAPI
from ninja.errors import Throttled
from rest_framework.views import APIView, exception_handler

import limitgate.drf
import limitgate.ninja


def _worded(throttled):
    decision = throttled.__cause__.decision
    wait = None if math.isinf(decision.retry_after) else math.ceil(decision.retry_after)
    body = {"error": "Too Many Requests", "policy": decision.policy, "retry_after": wait}
    response = JsonResponse(body, status=429)
    response["Content-Length"] = len(response.content)
    return response


def _drf_handler(error, context):
    return _worded(error) if hasattr(error, "wait") else exception_handler(error, context)


class DrfAdapter(DjangoViewAdapter):
    limit = limitgate.drf.Throttle

    def _patterns(self, limits, paths):
        respond = self._view()
        members = {method.lower(): lambda view, request: respond(request) for method in METHODS}
        members |= {"authentication_classes": (), "throttle_classes": limits}
        members["get_exception_handler"] = lambda view: _drf_handler
        return [
            re_path(pattern, type("Limited", (APIView,), members).as_view())
            for pattern in (*(f"^{each[1:]}$" for each in paths), "")
        ]


class NinjaAdapter(DjangoViewAdapter):
    """Its operations are async, so that they wait for the store as only Ninja's hook lets them."""

    limit = limitgate.ninja.Throttle
    server = ASGIHandler

    def _patterns(self, limits, paths):
        respond = self._view()

        async def view(request):
            return respond(request)

        api = NinjaAPI(throttle=list(limits), urls_namespace=f"api-{id(self)}", openapi_url=None)
        api.add_exception_handler(Throttled, lambda request, error: _worded(error))
        for each in (*paths, "/"):
            api.api_operation(METHODS, each)(view)
        views = {f"/{each.pattern}": each.callback for each in reversed(api.urls[0])}
        return [*(path(each[1:], views[each]) for each in paths), re_path("", views["/"])]

    def _send(self, *request):
        with self.context():
            return asgi_response(self.app, http_scope(*request))
