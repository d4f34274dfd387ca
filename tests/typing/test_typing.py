"""What mypy tells a user: the examples pass, and each deliberate mistake fails on its own line."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import ROOT
from tests.test_docs import PAGES, blocks

pytestmark = pytest.mark.slow

APART = ("README",)
MISTAKES = Path(__file__).with_name("mistakes.py")


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """The errors of one run over everything, with a user's settings instead of the project's."""
    folder = tmp_path_factory.mktemp("typing")
    for page in PAGES:
        code = blocks(page, "python")
        # On these pages, the blocks are separate apps that use the same names.
        for index, program in enumerate(code if page.stem in APART else ["\n".join(code)]):
            (folder / f"{page.stem}_{index}.py").write_text(program)
    options = ["--config-file=", "--check-untyped-defs", "--output=json"]
    cache = f"--cache-dir={ROOT / '.mypy_cache' / 'examples'}"
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, cache, folder, ROOT / "examples", MISTAKES],
        env=os.environ | {"MYPYPATH": str(ROOT / "src")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 1 and not done.stderr, done.stdout + done.stderr
    reports = map(json.loads, done.stdout.splitlines())
    return [report for report in reports if report["severity"] == "error"]


def is_mistake(error):
    return Path(error["file"]).resolve() == MISTAKES.resolve()


def test_the_examples_pass(errors):
    found = ["{file}:{line}: {message}".format(**each) for each in errors if not is_mistake(each)]
    assert not found, "\n".join(found)


def test_each_mistake_fails_and_no_other_line(errors):
    lines = enumerate(MISTAKES.read_text().splitlines(), 1)
    marked = {(n, mark[1]) for n, line in lines if (mark := re.search(r"# error: (.+)", line))}
    assert {(each["line"], each["code"]) for each in errors if is_mistake(each)} == marked
