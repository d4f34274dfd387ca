from playwright.sync_api import expect

from tests.support.gates import write_policies


def test_the_page_follows_the_gate_and_shows_names_as_text(start_gate, page):
    name = "<img src=x onerror=alert(1)>"
    gate = start_gate({"name": name, "limit": 3}, capacity=2)
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(url := f"http://127.0.0.1:{gate.admin}/")
    expect(page.locator("h2")).to_have_text(name)
    expect(page.locator("#store")).to_contain_text("healthy")
    gate.statuses(*"/" * 8)
    expect(page.locator("span.limited")).to_contain_text("5 in all")
    assert (
        min(
            float(point.split(",")[1])
            for point in page.get_attribute("polyline.limited", "points").split()
        )
        < 50
    )
    for number in (2, 3):
        gate.statuses("/", source=f"127.0.0.{number}")
    write_policies(gate.file, {"name": "new"}, capacity=2)
    gate.reload()
    expect(page.locator("h2")).to_have_text("new")
    tiles = [
        page.inner_text(tile).split()[0]
        for tile in ("#table", "#evictions", "#version", "#workers")
    ]
    assert tiles == ["100%", "1", "2", "3"]
    gate.terminate()
    expect(page.locator("#state")).to_contain_text("does not answer")
    assert set(requested) == {url, f"{url}status.json"}
    assert not errors
