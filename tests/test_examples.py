from tests.support.servers import ROOT, python


def test_the_short_form_prints_the_same_when_run_again():
    first, second = (python((ROOT / "examples/short_form.py").read_text()) for _ in range(2))
    assert [line[:3] for line in first.splitlines()] == ["200", "429"]
    assert "'X-RateLimit-Reset': '1060'" in first
    assert first == second
