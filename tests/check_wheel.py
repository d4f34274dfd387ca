"""Runs the README's examples on an installed wheel, in an empty directory.

`scripts/wheel` and cibuildwheel run this. It needs the gate extra, FastAPI, Flask and httpx.
With `--bundle`, it also needs PyInstaller and the redis extra, and runs a program that it bundles.
"""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parent.parent
README = (ROOT / "README.md").read_text()
LIMITGATE = Path(sys.executable).with_name("limitgate")
COUNT = "print([client.get('/search').status_code for _ in range(101)].count(429))"


BUNDLED = """
import logging, sys
import limitgate, limitgate.asgi, limitgate.wsgi
sys.modules["uvicorn"] = sys  # Under uvicorn, a server needs a second Python if it can have one.
logging.basicConfig(level=logging.ERROR, stream=sys.stdout)
for store in None, f"redis://127.0.0.1:{sys.argv[1]}":
    limiter = limitgate.Limiter("1/hour", name="bundled", store=store)
    print(limiter.hit("k").allowed, limiter.hit("k").allowed)
print(limitgate._core.native.IS_COMPILED)
"""


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", README)


def run(*command):
    return subprocess.check_output(command, text=True).strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(*command, port):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield
        finally:
            server.terminate()


def check_the_apps():
    fastapi, flask = blocks("python")[:2]
    client = "from starlette.testclient import TestClient\nclient = TestClient(app)\n"
    assert run(sys.executable, "-c", fastapi + client + COUNT) == "96"
    assert run(sys.executable, "-c", f"{flask}client = app.test_client()\n{COUNT}") == "1"


def check_the_gate_and_the_commands():
    Path("policies.json").write_text(blocks("json")[0])
    back, front, admin = free_port(), free_port(), free_port()
    backend = sys.executable, ROOT / "examples/backend.py", f"127.0.0.1:{back}"
    gate = LIMITGATE, "serve", "policies.json", f"--upstream=http://127.0.0.1:{back}"
    ports = f"--listen=127.0.0.1:{front}", f"--admin=127.0.0.1:{admin}"
    with (
        serving(*backend, port=back),
        serving(*gate, *ports, port=admin),
        httpx.Client(trust_env=False, timeout=30) as client,
    ):
        logins = [client.post(f"http://127.0.0.1:{front}/login").status_code for _ in range(6)]
        assert logins == [200] * 5 + [429], logins
        assert "<title>limitgate</title>" in client.get(f"http://127.0.0.1:{admin}/").text
        for line in "".join(blocks("sh")).splitlines():
            if line.startswith("limitgate ") and " serve " not in line:
                assert run(LIMITGATE, *shlex.split(line, comments=True)[1:])


def check_a_bundle():
    Path("bundled.py").write_text(BUNDLED)
    run(sys.executable, "-m", "PyInstaller", "--log-level=ERROR", "bundled.py")
    printed = run("dist/bundled/bundled", str(free_port()))  # Its Redis is down.
    assert printed.split() == ["True", "False", "True", "False", "True"], printed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["LIMITGATE_RUNTIME_DIR"] = directory
        os.environ.pop("PYTHONPATH", None)
        assert run(LIMITGATE, "--version").endswith(", compiled")
        check_the_apps()
        check_the_gate_and_the_commands()
        if "--bundle" in sys.argv:
            check_a_bundle()
    print("The wheel is compiled, and runs the README's examples.")
