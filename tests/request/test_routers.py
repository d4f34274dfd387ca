"""Generated spellings of paths, against the real routers of Starlette, Flask and Django.

Whenever a router picks a handler, the policy for that route applies, under the key of the parameter
that the handler gets, and no other route's exception does.
"""

import random
from urllib.parse import quote, unquote

import pytest
from django.urls import Resolver404, URLResolver, path
from django.urls.resolvers import RegexPattern
from flask import Flask
from starlette.routing import Match, Route
from werkzeug.exceptions import HTTPException

from limitgate import Limiter, Policy
from limitgate._core.errors import BadRequest
from limitgate._engine.plan import Overrides
from limitgate.asgi.messages import read_scope
from limitgate.wsgi.environ import read_environ
from tests.support.adapters import http_scope, wsgi_environ

# For each route, its policy's pattern and its own path in Starlette's syntax.
ROUTES = {
    "login": ("/login", "/login"),
    "export": ("/orgs/{p}/export", "/orgs/{p}/export"),
    "org": ("/orgs/{p}", "/orgs/{p}"),
    "keys": ("/users/{p}/keys", "/users/{p:int}/keys"),
    "style": ("/static/*.css", "/static/{file}.css"),
    "health": ("/health", "/health"),
}
SAMPLES = ["/login", "/orgs/acme/export", "/orgs/straße", "/users/7/keys", "/static/a.css"]
SAMPLES += ["/health", "/health/../login", "/orgs/acme/export/../../b"]
INSERTS = ["/", "/.", "/..", ";x", "\\", "%2F", "%5C", "%25", "%0A", "%00", "%20", "%3F", "%23"]
INSERTS += [".json", "0", "%D9%A0", "%FF", "%C4%B0", "+", "."]


def spellings():
    generator = random.Random(18)
    for _ in range(15_000):
        parts = [quote(each) for each in generator.choice(SAMPLES)]
        for _ in range(generator.randrange(4)):
            at, choice = generator.randrange(1, len(parts) + 1), generator.random()
            if choice < 0.6 or at == len(parts):
                parts.insert(at, generator.choice(INSERTS))
            elif len(parts[at]) == 1:
                parts[at] = f"%{ord(parts[at]):02x}" if choice < 0.9 else parts[at].upper()
        yield "".join(parts)


def angled(route):
    return route.replace("{p:int}", "<int:p>").replace("{", "<").replace("}", ">")


def starlette_router():
    routes = [Route(own, print, name=name) for name, (_, own) in ROUTES.items()]

    def route(target):
        for each in routes:
            match, child = each.matches(scope := http_scope(target))
            if match == Match.FULL:
                return read_scope(scope), each.name, child["path_params"]

    return route


def flask_router():
    app = Flask(__name__, static_folder=None)
    for name, (_, own) in ROUTES.items():
        app.add_url_rule(angled(own), name, print)

    def route(target):
        try:
            found = app.url_map.bind_to_environ(environ := wsgi_environ(target)).match()
        except HTTPException:
            return None
        return read_environ(environ), *found

    return route


def django_router():
    urls = [path(angled(own)[1:], print, name=name) for name, (_, own) in ROUTES.items()]
    resolver = URLResolver(RegexPattern("^/"), tuple(urls))

    def route(target):
        try:
            found = resolver.resolve(unquote(target))
        except Resolver404:
            return None
        return read_scope(http_scope(target)), found.url_name, found.kwargs

    return route


@pytest.mark.parametrize("router", [starlette_router, flask_router, django_router])
def test_the_policy_of_the_route_that_runs_applies(router):
    policies = [
        Policy(name, 1, 60, path=pattern, key="param:p" if "{p}" in pattern else "ip")
        for name, (pattern, _) in ROUTES.items()
    ]
    policies[1] = policies[1].changed(replaces=("org",))
    policies.append(Policy("rest", 1, 60, unless={"path": "/static/*.css"}))
    plan = Limiter(policies, exempt="/health", store="memory://")._engine.plan()
    route, reached = router(), set()
    for target in spellings():
        if (found := route(target)) is None or found[1] == "health":
            continue
        request, name, parameters = found
        try:
            charges = plan.charges(plan.match(request), request, Overrides())
        except BadRequest:
            continue
        keys = {charge.rule.name: charge.key for charge in charges}
        assert name in keys, target
        assert "rest" in keys or name == "style", target
        if "p" in parameters:
            assert keys[name] == plan.select(name).limits[0].key.encode(parameters["p"]), target
        reached.add((name, target))
    assert {name for name, _ in reached} == set(ROUTES) - {"health"}
    assert len(reached) > 500
