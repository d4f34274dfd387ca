"""The servers of the gate's benchmark. The proxy has one core; wrk and the backend another."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tests.support.gates import Gate, certificate, write_policies
from tests.support.nginx import nginx
from tests.support.servers import fetch, free_port, need

LOAD_CORE, PROXY_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
OPEN = {"name": "open", "path": "/open", "limit": 10**9, "window": 3600}
SHUT = {"name": "shut", "path": "/shut", "limit": 1, "window": 3600}
_MODULES = "".join(
    f"load_module /usr/lib/nginx/modules/{name}_module.so;" for name in ("ndk_http", "ngx_http_lua")
)
_MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}


class Server(NamedTuple):
    port: int
    pids: tuple[int, ...]
    scheme: str = "http"

    def threads(self) -> list[Path]:
        return [each for pid in self.pids for each in Path(f"/proc/{pid}/task").iterdir()]

    def pin(self, core: int) -> None:
        for thread in self.threads():
            os.sched_setaffinity(int(thread.name), {core})

    def cpu_s(self) -> float:
        rows = [(thread / "schedstat").read_text() for thread in self.threads()]
        return sum(int(row.split()[0]) for row in rows) / 1e9


class Load(NamedTuple):
    per_second: float
    p50_us: float
    p99_us: float
    cpu_us: float


class Bench:
    """A backend, and the proxies in front of it. All end with the `stack`."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for size in (100_000, 10_000_000):
            (self.directory / str(size)).write_bytes(bytes(size))
        port = free_port()
        site = f"""server {{ listen 127.0.0.1:{port}; sendfile on;
            location / {{ return 200 "Hello, world"; }}
            client_max_body_size 0;
            location /open/llm/ {{ alias {self.directory}/; error_page 405 =200 $uri;
                types {{ application/json json; }} default_type text/event-stream; }}
            location /open/file/ {{ alias {self.directory}/; }} }}"""
        self.backend = self._nginx(port, site, LOAD_CORE)
        self._certificate = certificate(self.directory)

    def peer(self, tls: bool = False) -> Server:
        port = free_port()
        site = (Path(__file__).parent / "lua-gate.conf").read_text()
        site = site.replace("BACKEND", str(self.backend.port))
        site = site.replace("LISTEN", f"{port} ssl" if tls else str(port))
        if tls:
            site += f"ssl_certificate {self._certificate}; ssl_certificate_key {self._certificate};"
            site += "ssl_protocols TLSv1.3;"
        return _ready(self._nginx(port, site, PROXY_CORE), tls)

    def gate(
        self,
        *options: object,
        policy: dict[str, object] | None = None,
        tls: bool = False,
        workers: int = 1,
        **settings: object,
    ) -> Server:
        """`policy` has changes to the one that admits. Several workers may use every core."""
        file = self.directory / f"{free_port()}.json"
        write_policies(file, OPEN | (policy or {}), SHUT, **settings)
        if "--forward-auth" not in options:
            options += ("--upstream", f"http://127.0.0.1:{self.backend.port}")
        if tls:
            options += ("--tls-cert", self._certificate)
        gate = self._stack.enter_context(Gate(file, *options, workers=workers))
        server = Server(gate.port, tuple(gate.children()))
        if workers == 1:
            server.pin(PROXY_CORE)
        return _ready(server, tls)

    @contextlib.contextmanager
    def gate_on(self, file: Path) -> Iterator[Server]:
        with Gate(file, "--upstream", f"http://127.0.0.1:{self.backend.port}", workers=1) as gate:
            server = Server(gate.port, tuple(gate.children()))
            server.pin(PROXY_CORE)
            yield server

    def _nginx(self, port: int, http: str, core: int) -> Server:
        process = self._stack.enter_context(nginx(self.directory, port, http, _MODULES))
        server = Server(port, (process.pid,))
        server.pin(core)
        return server


def _ready(server: Server, tls: bool) -> Server:
    if tls:
        return server._replace(scheme="https")
    fetch(server.port, "/shut")
    return server


def wrk(
    server: Server, path: str, *options: str, connections: int = 64, refused: bool = False
) -> Load:
    """One second of load. Every answer must be of the expected kind."""
    command = [need("wrk"), "-t1", f"-c{connections}", "-d1s", "--timeout", "10s", "--latency"]
    command += [*options, f"{server.scheme}://127.0.0.1:{server.port}{path}"]
    before = server.cpu_s()
    report = subprocess.run(
        ["taskset", "-c", str(LOAD_CORE), *command], capture_output=True, text=True, check=True
    ).stdout
    count = int(re.search(r"(\d+) requests in", report)[1])
    failed = re.search(r"Non-2xx or 3xx responses: (\d+)", report)
    assert int(failed[1] if failed else 0) == (count if refused else 0), report
    assert "Socket errors" not in report, report
    latencies = (re.search(rf" {share}%\s+([\d.]+)(\w+)", report) for share in (50, 99))
    return Load(
        float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1]),
        *(float(match[1]) * _MICROSECONDS[match[2]] for match in latencies),
        (server.cpu_s() - before) / count * 1e6,
    )
