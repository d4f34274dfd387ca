"""Nothing is lost when one side closes while the other is still busy."""

import contextlib
import functools
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.gates import certificate
from tests.support.servers import fetch

OPEN = {"limit": 10**6}


@contextlib.contextmanager
def hasty_backend(tls=None):
    """Answers /N with N bytes, and closes without reading a body. Gives its port."""

    def answer(connection):
        with tls.wrap_socket(connection, True) if tls else connection as connection:
            size = int(connection.recv(4096).split()[1][1:])
            head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % size
            connection.sendall(head + bytes(size))

    def serve():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=answer, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def read_slowly(port, sizes, wrap=lambda plain: plain, first_wait_s=0, wait_s=0):
    """Asks for each size at once, and gives the sizes that arrive."""

    def read(size):
        with wrap(socket.socket()) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
            client.connect(("127.0.0.1", port))
            client.sendall(b"GET /%d HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n" % size)
            time.sleep(first_wait_s)
            got = 0
            while piece := client.recv(65_536):
                got += piece.count(0)
                time.sleep(wait_s)
        return got

    with ThreadPoolExecutor(len(sizes)) as pool:
        return list(pool.map(read, sizes))


def test_a_slow_reader_gets_all_that_an_https_backend_sent_before_it_closed(start_gate, tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem := certificate(tmp_path))
    sizes = list(range(4_200_000, 7_000_000, 250_000))
    with hasty_backend(tls) as port:
        upstream = f"https://localhost:{port}"
        gate = start_gate(OPEN, upstream=upstream, options=["--upstream-ca", pem], workers=1)
        assert read_slowly(gate.port, sizes, wait_s=0.01) == sizes


def test_a_reader_that_pauses_gets_the_whole_response_over_tls(start_gate, tmp_path):
    """The pause outlasts the gate's linger. Some sizes just overflow Linux's 4 MiB send buffer."""
    trust = ssl.create_default_context(cafile=(pem := certificate(tmp_path)))
    wrap = functools.partial(trust.wrap_socket, server_hostname="localhost")
    sizes = list(range(3_700_000, 4_300_000, 20_000))
    with hasty_backend() as port:
        upstream = f"http://127.0.0.1:{port}"
        gate = start_gate(OPEN, upstream=upstream, options=["--tls-cert", pem], workers=1)
        assert read_slowly(gate.port, sizes, wrap, first_wait_s=7) == sizes


def test_an_early_answer_to_an_upload_arrives(start_gate):
    with hasty_backend() as port:
        gate = start_gate(OPEN, upstream=f"http://127.0.0.1:{port}", workers=1)
        sent = [fetch(gate.port, "/2", "POST", body=bytes(3_000_000)) for _ in range(30)]
    assert {(each.status, each.body) for each in sent} == {(200, bytes(2))}


def test_a_gate_that_stops_leaves_its_successors_socket(start_gate, tmp_path):
    path = tmp_path / "gate.sock"
    old = start_gate(OPEN, options=["--listen", f"unix:{path}"], workers=1)
    path.unlink()
    start_gate(OPEN, options=["--listen", f"unix:{path}"], workers=1)
    old.terminate()
    old.wait()
    assert path.exists()
