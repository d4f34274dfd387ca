"""Starts the gate in front of the example backend, and shows 200s turning into a 429."""

import contextlib
import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent


def free_port(wanted):
    try:
        probe = socket.create_server(("127.0.0.1", wanted))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(port, *arguments):
    with subprocess.Popen([sys.executable, *arguments]) as process:
        try:
            while process.poll() is None and not is_listening(port):
                time.sleep(0.05)
            if process.poll() is not None:
                sys.exit(process.returncode)
            yield
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def show(port):
    print("\nThe policy `api` admits 3 requests a minute for each API key:\n")
    for _ in range(5):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/api/items", headers={"X-API-Key": "demo"})
        response = connection.getresponse()
        left, body = response.getheader("X-RateLimit-Remaining"), response.read().decode().strip()
        print(f"  GET /api/items  {response.status}  remaining {left}  {body}")
        connection.close()


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    backend, gate, admin = map(free_port, (8000, 8080, 8081))
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        file = shutil.copy(HERE / "policies.json", directory)
        os.environ["LIMITGATE_RUNTIME_DIR"] = directory  # So each run starts with fresh counters.
        stack.enter_context(running(backend, HERE / "backend.py", f"127.0.0.1:{backend}"))
        addresses = f"--upstream=http://127.0.0.1:{backend} --listen=:{gate} --admin=:{admin}"
        stack.enter_context(running(admin, "-m", "limitgate", "serve", file, *addresses.split()))
        show(gate)
        print(f"""
Things to try:

  curl -i -H 'X-API-Key: mine' http://127.0.0.1:{gate}/api/items
  open http://127.0.0.1:{admin}/ for live charts
  curl http://127.0.0.1:{admin}/metrics
  edit {file}, then: curl -X POST http://127.0.0.1:{admin}/reload
""")
        if sys.stdin.isatty() or "--stay" in sys.argv:
            print("Press Ctrl-C to stop.", flush=True)
            signal.pause()
        print("Stopping, as this is not a terminal. `scripts/demo --stay` keeps the gate running.")


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
