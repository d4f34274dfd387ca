"""The metrics in other libraries, and the recipes that need a server or a second process."""

import asyncio
import importlib.metadata
import re
import runpy
import subprocess
import sys
import uuid

import pytest
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client import CollectorRegistry, generate_latest, multiprocess

import limitgate
from limitgate import Limiter
from limitgate._http import versions
from limitgate.prometheus import Collector
from tests.support.servers import ROOT, python


def recipe(word):
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/recipes.md").read_text())
    [block] = [each for each in blocks if word in each]
    return block


def test_a_registry_has_the_sum_over_the_workers_once(tmp_path):
    name = f'a "{uuid.uuid4().hex}"'
    make = f"Limiter('3/hour', name={name!r}, store='shm://one')"
    python(
        f"from limitgate import Limiter\nimport os\nkept = {make}\nprint(kept.hit(1), kept.hit(1))"
    )
    limiter = Limiter("3/hour", name=name, store="shm://one")
    assert [limiter.hit(1).allowed for _ in "ab"] == [True, False]
    registry = CollectorRegistry(auto_describe=True)
    multiprocess.MultiProcessCollector(registry, tmp_path)
    registry.register(Collector())
    for outcome, count in {"allowed": 3, "limited": 1}.items():
        labels = {"policy": name, "outcome": outcome}
        assert registry.get_sample_value("limitgate_requests_total", labels) == count
        assert limitgate.snapshot().requests[name][outcome] == count
    assert generate_latest(registry).count(b"# TYPE limitgate_requests_total counter") == 1


WORKER = """
import sys
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from limitgate import Limiter
metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
limiter = Limiter("9/hour", name="api", store="shm://one")
{recipe}
for _ in sys.stdin:
    limiter.hit("k")
    data = reader.get_metrics_data()
    found = data.resource_metrics[0].scope_metrics[0].metrics[0].data.data_points if data else []
    print(sum(point.value for point in found), flush=True)
"""


def test_one_worker_reports_to_opentelemetry_and_another_takes_over(tmp_path):
    def start():
        command = [sys.executable, "-c", WORKER.format(recipe=recipe("opentelemetry"))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=tmp_path, text=True, bufsize=1, **pipes)

    def report(worker):
        worker.stdin.write("\n")
        return int(worker.stdout.readline())

    with start() as second:
        with start() as first:
            assert [report(each) for each in (first, second, first)] == [1, 0, 3]
        assert report(second) == 4


def test_the_aiohttp_recipe():
    from aiohttp import web

    exec(recipe("aiohttp"), names := {})

    async def view(request):
        if "spend" in request.query:
            Limiter("1/hour").reserve("k", cost=2).__enter__()
        return web.Response(text="a")

    async def ask():
        names["service"].router.add_get("/", view)
        async with TestClient(TestServer(names["service"])) as client:
            return [await client.get(each) for each in ("/?spend", *"/" * 100)]

    sent = asyncio.run(ask())
    assert [each.status for each in sent] == [429, *[200] * 99, 429]
    assert "Retry-After" not in sent[0].headers
    assert 0 < int(sent[-1].headers["Retry-After"]) <= 60


@pytest.mark.parametrize(
    ("module", "package"),
    [
        ("django", "django"),
        ("drf", "djangorestframework"),
        ("fastapi", "fastapi"),
        ("flask", "flask"),
        ("ninja", "django-ninja"),
    ],
)
def test_an_older_framework_is_refused_at_import(monkeypatch, module, package):
    version = importlib.metadata.version
    source = importlib.import_module(f"limitgate.{module}").__file__
    monkeypatch.setattr(
        importlib.metadata, "version", lambda n: "0.106.0" if n == package else version(n)
    )
    with pytest.raises(ImportError, match=rf'needs "{package}>=.*0\.106\.0 is installed'):
        runpy.run_path(source)


def test_the_oldest_versions_are_those_that_are_stated_and_tested():
    page = (ROOT / "docs/frameworks.md").read_text()
    pins = "".join(each.read_text() for each in (ROOT / "tests/apps/oldest").iterdir())
    for package, (oldest, _) in versions.SUPPORTED.items():
        assert f"| `{package}` | {oldest} |" in page
        assert f"{package}=={oldest}" in pins


IMPORTS = """
import sys, django.conf, django.test
django.conf.settings.configure(INSTALLED_APPS=["django.contrib.contenttypes"])
django.setup()
import django.core.management, fastapi.openapi.utils, flask, ninja, rest_framework.views
sys.argv[1:] = ["test"]

def members():
    names = ("django", "fastapi", "flask", "ninja", "rest_framework", "starlette", "werkzeug")
    modules = [each for name, each in sys.modules.items() if name.partition(".")[0] in names]
    classes = [each for module in modules for each in vars(module).values() if type(each) is type]
    found = {(each, name): it for each in modules + classes for name, it in vars(each).items()}
    return {key: value for key, value in found.items() if type(value) is type(members)}

before = members()
import limitgate.asgi, limitgate.django, limitgate.drf, limitgate.fastapi, limitgate.flask
import limitgate.ninja, limitgate.wsgi
print([key for key, value in members().items() if before.get(key, value) is not value])
"""


def test_importing_patches_no_framework():
    assert python(IMPORTS) == "[]"
