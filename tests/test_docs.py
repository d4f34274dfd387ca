"""Every example runs, in today's docs and in those of release 0.2.0. Every link leads somewhere."""

import json
import os
import re
import shlex
import sys

import pytest

from limitgate._config.files import parse
from tests.support.gates import LIMITGATE, Gate, cli
from tests.support.servers import ROOT, Process, fetch, free_port, python, wait_until

PAGES = [ROOT / "README.md", ROOT / "DESIGN.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED = ROOT / "tests" / "released" / "0.2.0" / "docs"
READMES = [PAGES[0], RELEASED / "README.md"]
LOG_LINE = '203.0.113.7 - - [17/May/2015:10:05:03 +0000] "GET / HTTP/1.1" 200 2\n'


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [shlex.split(line)[1:] for line in lines if line.startswith("limitgate ")]


def having(find):
    pages = filter(find, [*PAGES, *sorted(RELEASED.iterdir())])
    return pytest.mark.parametrize(
        "page", list(pages), ids=lambda page: "0.2.0-" * (page.parent == RELEASED) + page.name
    )


readmes = having(READMES.__contains__)


@pytest.fixture
def file(tmp_path, page):
    """The policy file of the page's README."""
    (tmp_path / "access.log").write_text(LOG_LINE)
    (file := tmp_path / "policies.json").write_text(
        blocks(READMES[page.parent == RELEASED], "json")[0]
    )
    return file


@having(lambda page: blocks(page, "python"))
def test_python_examples(page, file):
    code = "\n".join(blocks(page, "python"))
    assert python(f"{code}\nprint('done')", cwd=file.parent).endswith("done")


@readmes
def test_the_readmes_apps_do_what_it_says(page):
    fastapi, flask = blocks(page, "python")
    count = "print([client.get('/search').status_code for _ in range(101)].count(429))"
    client = "from starlette.testclient import TestClient\nclient = TestClient(app)\n"
    assert python(fastapi + client + count) == "96"
    assert python(f"{flask}client = app.test_client()\n{count}") == "1"


@pytest.mark.parametrize("name", ["fastapi", "flask", "django"])
def test_a_frameworks_start_can_be_copied_whole(name, tmp_path):
    def run(*command):
        with Process(sys.executable, "-m", *command, cwd=tmp_path) as process:
            assert process.wait(120) == 0, process.output()
            return process.output()

    if name == "django":
        run("django", "startproject", "mysite", ".")
    for block in blocks(ROOT / "docs" / f"{name}.md", "py"):
        if named := re.match(r"# (\S+\.py)\n", block):
            with (tmp_path / named[1]).open("a" if "settings" in named[1] else "w") as file:
                file.write(block)
    if name == "django":
        assert "Ran 2 tests" in run("django", "test", "--settings=mysite.settings")
    else:
        assert "2 passed" in run("pytest", "-q", "-p", "no:cacheprovider")


@having(lambda page: blocks(page, "(?:json|toml)"))
def test_policy_files(page, monkeypatch):
    monkeypatch.setenv("PARTNER_KEY", "a key")
    for syntax in ("json", "toml"):
        for block in blocks(page, syntax):
            assert parse(block.encode(), f"example.{syntax}").policies


@pytest.mark.slow
@having(commands)
def test_commands(page, file):
    with Gate(file, "--forward-auth", workers=1):
        for command in commands(page):
            if command[0] != "serve":
                done = cli(*command, cwd=file.parent)
                assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr
                continue
            ports = ("--listen", f":{free_port()}", "--admin", "off")
            with Process(*LIMITGATE, *command, *ports, cwd=file.parent) as gate:
                wait_until(lambda: "Listening" in gate.output())


@readmes
def test_the_readmes_support_task(page, file):
    explain, show, reset, _, reload = commands(page)[-5:]
    asked = {"Method": "GET", "Uri": "/api/items", "For": "203.0.113.7"}
    headers = {f"X-Forwarded-{name}": value for name, value in asked.items()} | {
        "X-API-Key": "their-key"
    }

    def run(command):
        return cli(*command, cwd=file.parent).stdout

    with Gate(file, "--forward-auth") as gate:
        assert gate.statuses(*"/" * 101, headers=headers)[-2:] == [200, 429]
        assert "Refused with 429 by api" in run(explain)
        assert ["api", "100", "100", "0"] in [line.split()[:4] for line in run(show).splitlines()]
        assert run(reset) == "Cleared api: 100 used.\n"
        edited = json.loads(file.read_text())
        edited["policies"][1]["limit"] = 200
        file.write_text(json.dumps(edited))
        run(reload)
        assert fetch(gate.port, headers=headers)["X-RateLimit-Remaining"] == "199"


@pytest.mark.slow
@readmes
def test_the_readmes_incident_on_two_hosts(page, file, shared_redis, tmp_path):
    top, ban, show, lift = commands(page)[1:5]
    shared_redis.do("FLUSHALL")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"store_timeout": 10}))
    one, two = ({"LIMITGATE_RUNTIME_DIR": str(tmp_path / name)} for name in ("one", "two"))

    def start(host):
        return Gate(file, "--forward-auth", env=host | {"LIMITGATE_STORE": shared_redis.url})

    def run(command, host):
        return cli(*command, cwd=file.parent, env=os.environ | host).stdout

    def ask(gate, method="GET", path="/", client="203.0.113.7"):
        asked = {"Method": method, "Uri": path, "For": client}
        return fetch(gate.port, headers={f"X-Forwarded-{name}": asked[name] for name in asked})

    with start(one) as first, start(two) as second:
        for client in ["203.0.113.7"] * 30 + ["198.51.100.4"] * 6:
            ask(first, "POST", "/login", client)
        listed = [line.split()[:3] for line in run(top, one).splitlines()[2:]]
        assert listed == [["login", "203.0.113.7", "25"], ["login", "198.51.100.4", "1"]]
        assert ask(second).status == 200
        assert "every host that shares this Redis" in run(ban, one)
        for gate in (first, second):
            assert (ask(gate).status, ask(gate, client="198.51.100.4").status) == (429, 200)
            assert 3400 < int(ask(gate)["Retry-After"]) <= 3600
        assert run(show, two).count("banned for") == 3
        run(lift, two)
        wait_until(lambda: [ask(gate).status for gate in (first, second)] == [200, 200])
        assert ask(second, "POST", "/login").status == {"reset": 200, "unban": 429}[lift[0]]


def test_the_reference_is_what_the_source_says():
    script = (
        f"import runpy\nprint(runpy.run_path({str(ROOT / 'scripts/reference.py')!r})['page']())"
    )
    written = (ROOT / "docs/reference.md").read_text().strip()
    assert python(script) == written, "run: python scripts/reference.py"


@having(PAGES.__contains__)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]
