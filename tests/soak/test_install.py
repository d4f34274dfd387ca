"""Installing as a user does, outside the checkout. These need a package index."""

import subprocess
import sys

import pytest

from tests.support.gates import write_policies
from tests.support.servers import ROOT, Process, fetch, free_port


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@pytest.mark.parametrize("source", ["wheel", "git", "git, with no compiler"])
def test_the_base_package_runs_the_middleware_and_the_extra_the_gate(tmp_path, monkeypatch, source):
    for name in ("PYTHONPATH", "LIMITGATE_BUILD"):
        monkeypatch.delenv(name, raising=False)
    url = f"git+file://localhost{ROOT}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, check=True)
        url = next(tmp_path.glob("*.whl")).as_uri()
    run(sys.executable, "-m", "venv", tmp_path / "venv", check=True)
    python, limitgate = (tmp_path / "venv/bin" / name for name in ("python", "limitgate"))
    if "no compiler" in source:
        monkeypatch.setenv("CC", "no-such-compiler")
    run(python, "-m", "pip", "install", "--no-cache-dir", f"limitgate @ {url}", check=True)
    example = run(python, "-c", (ROOT / "examples/short_form.py").read_text(), cwd=tmp_path)
    assert [line[:3] for line in example.stdout.splitlines()] == ["200", "429"]
    assert 'pip install ".[gate]"' in run(limitgate, "--help").stderr

    # The package is installed, so pip only adds what its extras need.
    run(python, "-m", "pip", "install", "limitgate[gate,redis]", check=True)
    build = "interpreted" if "no compiler" in source else "compiled"
    assert run(limitgate, "--version").stdout.endswith(f", {build}\n")
    assert not run(python, "-c", "import limitgate._stores.redis_store", cwd=tmp_path).stderr
    back, front, admin = free_port(), free_port(), free_port()
    options = (f"--upstream=http://127.0.0.1:{back}", f"--listen=:{front}", f"--admin=:{admin}")
    with (
        Process(python, ROOT / "examples/backend.py", f"127.0.0.1:{back}", port=back),
        Process(
            limitgate,
            "serve",
            write_policies(tmp_path / "p.json", {}),
            *options,
            port=admin,
            cwd=tmp_path,
        ),
    ):
        assert [fetch(front).status, fetch(front).status] == [200, 429]
        assert b"<title>limitgate</title>" in fetch(admin).body
