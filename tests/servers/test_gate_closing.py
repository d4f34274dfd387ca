"""Nothing is lost when one side closes while the other is still busy."""

import contextlib
import socket
import ssl
import threading
import time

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


def test_a_reader_that_pauses_gets_the_whole_response_over_tls(start_gate, tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem := certificate(tmp_path))
    trust = ssl.create_default_context(cafile=pem)
    with hasty_backend(tls) as port, contextlib.ExitStack() as stack:
        options = ["--upstream-ca", pem, "--tls-cert", pem]
        gate = start_gate(OPEN, upstream=f"https://localhost:{port}", options=options, workers=1)
        readers = {}
        for size in range(2_000_000, 6_000_000, 200_000):  # Some end inside the gate's buffers.
            client = stack.enter_context(
                trust.wrap_socket(socket.socket(), False, True, True, "localhost")
            )
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
            client.connect(("127.0.0.1", gate.port))
            client.sendall(b"GET /%d HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n" % size)
            readers[size] = stack.enter_context(client.makefile("rb"))
        time.sleep(6.5)  # Longer than the gate lingers on a connection that it has finished with.
        got = [len(reader.read().partition(b"\r\n\r\n")[2]) for reader in readers.values()]
        assert got == list(readers)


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
