"""Takes every public class and function through what Python programmers do to one.

Run as a program, it prints each trial and its outcome, which must be equal in both builds.
"""

import asyncio
import copy
import enum
import faulthandler
import importlib
import inspect
import logging
import pickle
import re
import typing
import warnings
import weakref
from unittest import mock

import django
from django.conf import settings
from django.http import HttpResponse
from django.test import RequestFactory
from starlette.requests import Request

import limitgate
from limitgate import Limiter, Policy, testing

MODULES = ("", ".asgi", ".wsgi", ".fastapi", ".flask", ".django", ".drf", ".ninja")
MODULES += (".prometheus", ".testing")
THROTTLES = {"UNAUTHENTICATED_USER": None, "DEFAULT_THROTTLE_RATES": {"anon": "5/m", "user": "5/m"}}
urlpatterns = []
SPECIAL = ("__init__", "__call__", "__enter__", "__exit__", "__aenter__", "__aexit__", "__repr__")


class Text(enum.StrEnum):
    P = "p"


class Number(enum.IntEnum):
    ONE = 1


class Mapping(dict):
    pass


#: Wrong types, extremes, and subclasses of the right types, which compiled code may refuse.
ODD_VALUES = [None, object(), -1, 10**30, 1.5, float("nan"), True, "", "\ud800", b"p", (), ["p"]]
ODD_VALUES += [{1: 1}, Text.P, Number.ONE, Mapping(p=1), [Text.P], {Text.P: Text.P}]


def wsgi_app(environ, start_response):
    start_response("200 OK", [])
    return [b"ok"]


async def asgi_app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


async def ignore(*_):
    return {"type": "http.request"}


def limiter():
    return Limiter(Policy("p", 5, 60), clock=testing.FakeClock(1_800_000_000), capacity=8)


def arguments_for(name):
    """Right values, by the names of parameters."""
    is_asgi = ".asgi." in name
    rate = {"rate": "5/minute", "policies": "5/minute", "app": asgi_app if is_asgi else wsgi_app}
    scope = {"type": "http", "method": "GET", "path": "/", "headers": [], "query_string": b""}
    request = Request(scope) if ".fastapi." in name else RequestFactory().get("/")
    request.__dict__.update(user=None, auth=None)
    return rate | {
        "request": request,
        "connection": request,
        "scope": scope,
        **dict.fromkeys(("view", "target", "get_response"), lambda request: HttpResponse()),
        "key": "k",
        "name": "p",
        "cost": 1,
        "length": 60,
        "by": 1,
        "moment": 1,
        "allowed": False,
        "policy": "p",
        "limit": 5,
        "window": 60,
        "remaining": 0,
        "reset_at": 1.0,
        "retry_after": 1.0,
        "faults": "wrong",
        "path": "/missing.json",
        "decision": limitgate.Decision(False, "p", 5, 0, 1.0, 1.0),
        "environ": {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "REMOTE_ADDR": "192.0.2.1"},
        "start_response": lambda *_: None,
        "receive": ignore,
        "send": ignore,
    }


def call(function, right, **odd):
    """With right values for the other parameters that need one."""
    given = {}
    for name, each in inspect.signature(function).parameters.items():
        if name in odd or (each.default is each.empty and "VAR" not in each.kind.name):
            given[name] = odd.get(name, right.get(name))
        elif name == "rate":
            given[name] = right[name]
    result = function(**given)
    return LOOP.run_until_complete(result) if inspect.iscoroutine(result) else result


def instance_of(kind, name):
    if kind is Limiter:
        return limiter()
    if kind is limitgate.Hold:
        return limiter().reserve("k").__enter__()
    return call(kind, arguments_for(name))


def outcome(trial):
    try:
        result = trial()
    except Exception as error:
        return f"raises {type(error).__name__}"
    is_plain = isinstance(result, bool | str | bytes | inspect.Signature | None)
    text = ascii(result) if is_plain else type(result).__name__
    # The metrics go on to list whichever limiters are yet to be collected.
    return re.sub(r"0x[0-9a-f]+|id='[0-9]+'|# TYPE.*", "", text)


def survives_pickle(subject):
    """Which of these `pickle` raises depends on what it meets first."""
    try:
        return type(pickle.loads(pickle.dumps(subject))) is type(subject)
    except (AttributeError, TypeError, pickle.PicklingError):
        return False


def on_a_function(function):
    yield "signature", lambda: inspect.signature(function)
    yield "source", lambda: bool(inspect.getsource(function))
    yield "hints", lambda: " ".join(typing.get_type_hints(function))
    yield "doc", lambda: inspect.getdoc(function)
    yield "is a function", lambda: inspect.isfunction(function) or inspect.ismethod(function)
    yield "is async", lambda: inspect.iscoroutinefunction(function)
    yield "autospec", lambda: mock.create_autospec(function)
    yield "pickle", lambda: survives_pickle(function)


def with_odd_values(get, right):
    yield "right values", lambda: call(get(), right)
    try:
        parameters = inspect.signature(get()).parameters
    except Exception:
        return
    for name, each in parameters.items():
        # An odd timeout may be a long one.
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) and name != "timeout":
            for at, value in enumerate(ODD_VALUES):
                odd = {name: copy.copy(value)}
                yield f"{name}=ODD_VALUES[{at}]", lambda odd=odd: call(get(), right, **odd)


def patched(target, name, use, **options):
    with mock.patch.object(target, name, **options) as stand_in:
        use()
    return stand_in.called


def on_a_method(kind, name, make, right):
    def on(instance):
        return call(getattr(instance, name), right)

    def overridden():
        instance = make()
        instance.__class__ = type("Sub", (kind,), {name: lambda *_, **__: "mine", "__slots__": ()})
        return on(instance)

    yield from on_a_function(getattr(kind, name))
    yield from with_odd_values(lambda: getattr(make(), name), right)
    yield "before __init__", lambda: on(kind.__new__(kind))
    yield "on None", lambda: call(getattr(kind, name), right)
    yield "on a copy", lambda: on(copy.copy(make()))
    yield "on a deep copy", lambda: on(copy.deepcopy(make()))
    yield "on an autospec", lambda: on(mock.create_autospec(kind, instance=True))
    yield "overridden", overridden
    yield "patched", lambda: patched(kind, name, lambda: on(make()), autospec=True)
    yield "patched on an instance", lambda: patched(it := make(), name, lambda: on(it))


def on_a_class(kind, name):
    def make():
        return instance_of(kind, name)

    def assign(attribute, value):
        setattr(instance := make(), attribute, value)
        return call(instance if callable(instance) else instance.__repr__, right)

    right = arguments_for(name)
    yield "signature", lambda: inspect.signature(kind)
    yield "signature of an instance", lambda: inspect.signature(make())
    yield "source", lambda: bool(inspect.getsource(kind))
    yield "subclass", lambda: call(type("Sub", (kind,), {}), right)
    yield "mix in", lambda: type("Sub", (kind, dict), {})
    yield "pickle", lambda: survives_pickle(make())
    yield "weak reference", lambda: weakref.ref(make())
    yield "hash", lambda: hash(make())
    yield "vars", lambda: " ".join(vars(make()))
    yield "members", lambda: inspect.getmembers(make())
    yield "members before __init__", lambda: inspect.getmembers(kind.__new__(kind))
    yield "new attribute", lambda: assign("mine", 1)
    yield from with_odd_values(lambda: kind, right)
    for member in dir(kind):
        owner = next((each for each in kind.__mro__ if member in vars(each)), object)
        if owner.__module__.startswith("limitgate") and (member[0] != "_" or member in SPECIAL):
            if callable(getattr(kind, member)):
                for title, trial in on_a_method(kind, member, make, right):
                    yield f"{member}: {title}", trial
            else:
                yield f"{member} = None", lambda member=member: assign(member, None)


def trials():
    for module in map(importlib.import_module, (f"limitgate{each}" for each in MODULES)):
        for short in module.__all__:
            name, subject = f"{module.__name__}.{short}", getattr(module, short)
            if inspect.isclass(subject):
                found = on_a_class(subject, name)
            else:
                odd = with_odd_values(lambda subject=subject: subject, arguments_for(name))
                found = [*on_a_function(subject), *odd]
            yield from ((f"{name}: {title}", trial) for title, trial in found)


if __name__ == "__main__":
    faulthandler.enable()
    logging.disable()
    warnings.simplefilter("ignore")
    LOOP = asyncio.new_event_loop()
    testing.isolate()
    settings.configure(ROOT_URLCONF=__name__, LIMITGATE={"limit": 5}, REST_FRAMEWORK=THROTTLES)
    django.setup()
    for title, trial in trials():
        print(title, "->", outcome(trial), flush=True)
