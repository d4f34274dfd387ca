"""One worker of the gate admits, delays and refuses as nginx's limit_req does."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.gates import Gate, write_policies
from tests.support.nginx import nginx
from tests.support.servers import fetch, free_port

# One turn. A machine would have to stall for half of it to change the outcome.
TURN_S = 2
CASES = {
    "/plain": ("", {}, [0]),
    "/nodelay": ("burst=2 nodelay", {"burst": 2}, [0, 0, 0]),
    "/burst": ("burst=2", {"max_wait": 2 * TURN_S}, [0, 1, 2]),
    "/delay": ("burst=4 delay=2", {"burst": 2, "max_wait": 2 * TURN_S}, [0, 0, 0, 1, 2]),
}


def outcome(port, path):
    began = time.monotonic()
    status = fetch(port, path).status
    return status, round((time.monotonic() - began) / TURN_S)


def test_each_form_of_limit_req(tmp_path, backend):
    zones = locations = ""
    for path, (options, _, _) in CASES.items():
        zones += f"limit_req_zone $binary_remote_addr zone={path[1:]}:1m rate=30r/m;"
        locations += (
            f"location {path} {{ limit_req zone={path[1:]} {options}; proxy_pass {backend.url}; }}"
        )
    paced = {"algorithm": "leaky-bucket", "limit": 30, "window": "1m"}
    policies = [paced | fields | {"path": path} for path, (_, fields, _) in CASES.items()]
    file, port = (
        write_policies(tmp_path / "p.json", *policies, refusal={"status": 503}),
        free_port(),
    )
    with (
        nginx(tmp_path, port, f"{zones} server {{ listen 127.0.0.1:{port}; {locations} }}"),
        Gate(file, "--upstream", backend.url, workers=1) as gate,
        ThreadPoolExecutor(56) as pool,
    ):
        sent = {
            (each, path): [pool.submit(outcome, each, path) for _ in range(7)]
            for each in (port, gate.port)
            for path in CASES
        }
        for path, (_, _, turns) in CASES.items():
            theirs, ours = (
                sorted(f.result() for f in sent[each, path]) for each in (port, gate.port)
            )
            assert ours == theirs == [(200, n) for n in turns] + [(503, 0)] * (7 - len(turns))
