import re
import subprocess
import sys

from tests.support.servers import ROOT, python


def test_the_short_form_prints_the_same_when_run_again():
    first, second = (python((ROOT / "examples/short_form.py").read_text()) for _ in range(2))
    assert [line[:3] for line in first.splitlines()] == ["200", "429"]
    assert "'X-RateLimit-Reset': '1060'" in first
    assert first == second


def test_the_demo_shows_200s_turning_into_a_429():
    command = [sys.executable, ROOT / "examples/demo.py"]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    assert re.findall(r"GET /api/items +(\d+)", done.stdout) == ["200", "200", "200", "429", "429"]
