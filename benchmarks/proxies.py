"""The servers of the gate's benchmark. The proxy has one core; wrk and the backend another."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tests.support.gates import Gate, write_policies
from tests.support.nginx import nginx
from tests.support.servers import fetch, free_port, need

LOAD_CORE, PROXY_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
POLICIES = [
    {"name": "open", "path": "/open", "limit": 10**9, "window": 3600},
    {"name": "shut", "path": "/shut", "limit": 1, "window": 3600},
]
_MODULES = "".join(
    f"load_module /usr/lib/nginx/modules/{name}_module.so;" for name in ("ndk_http", "ngx_http_lua")
)
_MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}


class Server(NamedTuple):
    port: int
    pid: int

    def cpu_s(self) -> float:
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0]) / 1e9


class Load(NamedTuple):
    per_second: float
    p50_us: float
    p99_us: float
    cpu_us: float


@contextlib.contextmanager
def _nginx(directory: Path, port: int, http: str, core: int) -> Iterator[Server]:
    with nginx(directory, port, http, _MODULES) as process:
        os.sched_setaffinity(process.pid, {core})
        yield Server(port, process.pid)


@contextlib.contextmanager
def servers() -> Iterator[dict[str, Server]]:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for size in (0, 100_000, 10_000_000):
            (directory / str(size)).write_bytes(bytes(size))
        back, front = free_port(), free_port()
        site = f"""server {{ listen 127.0.0.1:{back}; sendfile on;
            location / {{ return 200 "Hello, world"; }}
            location /open/file/ {{ alias {directory}/; }} }}"""
        lua = (Path(__file__).parent / "lua-gate.conf").read_text()
        lua = lua.replace("BACKEND", str(back)).replace("LISTEN", str(front))
        started = {
            "backend": stack.enter_context(_nginx(directory, back, site, LOAD_CORE)),
            "peer": stack.enter_context(_nginx(directory, front, lua, PROXY_CORE)),
        }
        for name, options in {
            "ours": ("--upstream", f"http://127.0.0.1:{back}"),
            "judge": ("--forward-auth",),
        }.items():
            file = write_policies(directory / f"{name}.json", *POLICIES)
            gate = stack.enter_context(Gate(file, *options, workers=1))
            [worker] = gate.children()
            os.sched_setaffinity(worker, {PROXY_CORE})
            started[name] = Server(gate.port, worker)
        for name in ("ours", "peer"):
            fetch(started[name].port, "/shut")
        yield started


def wrk(
    server: Server, path: str, *options: str, connections: int = 64, refused: bool = False
) -> Load:
    """One second of load. Every answer must be of the expected kind."""
    command = [need("wrk"), "-t1", f"-c{connections}", "-d1s", "--timeout", "10s", "--latency"]
    command += [*options, f"http://127.0.0.1:{server.port}{path}"]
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
