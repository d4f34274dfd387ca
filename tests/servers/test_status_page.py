import hashlib
import socket

import pytest

from tests.support.gates import write_policies
from tests.support.servers import fetch, free_port


@pytest.fixture
def expect():
    return pytest.importorskip("playwright.sync_api").expect


def test_the_page_follows_the_gate_and_shows_names_as_text(start_gate, tab, expect):
    name = "<img src=x onerror=alert(1)>"
    gate = start_gate({"name": name, "limit": 3}, capacity=2)
    requested, errors = [], []
    tab.on("request", lambda request: requested.append(request.url))
    tab.on("pageerror", errors.append)
    tab.goto(url := f"http://127.0.0.1:{gate.admin}/")
    expect(tab.locator("h2")).to_have_text(name)
    expect(tab.locator(".terms")).to_have_text("3 per 1 h, fixed-window, by ip")
    expect(tab.locator("#host")).to_have_text(f"on {socket.gethostname()}")
    expect(tab.locator("#backends tbody td").nth(1)).to_have_text("up")
    expect(tab.locator("#redis")).to_be_hidden()
    gate.statuses(*"/" * 8)
    expect(tab.locator("span.limited")).to_contain_text("5 in all")
    expect(tab.locator("main tbody tr")).to_contain_text("127.0.0.1 5 ")
    assert (
        min(
            float(point.split(",")[1])
            for point in tab.get_attribute("polyline.limited", "points").split()
        )
        < 50
    )
    for number in (2, 3):
        gate.statuses("/", source=f"127.0.0.{number}")
    write_policies(gate.file, {"name": "new"}, capacity=2)
    gate.reload()
    expect(tab.locator("h2")).to_have_text("new")
    tiles = [
        tab.inner_text(tile).split()[0]
        for tile in ("#table", "#evictions", "#policies", "#workers")
    ]
    assert tiles == ["100%", "1", hashlib.sha256(gate.file.read_bytes()).hexdigest()[:12], "3"]
    gate.terminate()
    expect(tab.locator("#state")).to_contain_text("does not answer")
    assert set(requested) == {url, f"{url}status.json"}
    assert not errors


def test_on_redis_and_a_narrow_screen_and_only_for_this_host(start_gate, tab, shared_redis, expect):
    shared_redis.do("FLUSHALL")
    policy, monitor = {"name": "n" * 60, "key": "header:X-Key"}, free_port()
    policy |= {"window": "1 year", "calendar": "Europe/Berlin"}
    options = ["--monitor", f"127.0.0.1:{monitor}"]
    gate = start_gate(policy, options=options, store=shared_redis.url, store_timeout=10)
    gate.statuses(*"///", headers={"X-Key": "secret"}, source="127.0.0.9")
    tab.set_viewport_size({"width": 320, "height": 640})
    tab.goto(f"http://127.0.0.1:{gate.admin}/")
    expect(tab.locator("#redis")).to_contain_text("healthy")
    expect(tab.locator("#table")).to_be_hidden()
    expect(tab.locator(".terms")).to_have_text("1 per year in Europe/Berlin, by header:x-key")
    [key, *rest] = tab.inner_text("main tbody td").split()
    assert (key[:3], rest) == ("fp:", ["seen", "from", "127.0.0.9"])
    assert tab.evaluate("document.documentElement.scrollWidth") <= 320
    assert [fetch(monitor, path).status for path in ("/", "/status.json")] == [404, 404]
    for path in ("/health", "/ready", "/metrics"):
        text = fetch(monitor, path).body.decode()
        assert not [each for each in (key, "127.0.0.9", "secret") if each in text]
