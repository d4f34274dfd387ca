"""Real Redis servers on loopback."""

import contextlib
import socket
import tempfile
import threading
from pathlib import Path

import redis

from tests.support.servers import Process, free_port, need, wait_until


class Redis(Process):
    def __init__(self, *options, port=None, config="", password=None):
        self._directory = tempfile.TemporaryDirectory()
        (file := Path(self._directory.name, "redis.conf")).write_text(config)
        port = port or free_port()
        usual = ("--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", self._directory.name)
        login = ("--requirepass", password) if password else ()
        super().__init__(need("redis-server"), file, *usual, *login, *options, port=port)
        self.url = f"redis://127.0.0.1:{port}"
        self.client = redis.Redis("127.0.0.1", port, password=password, protocol=2)

    def do(self, *command):
        """A command's reply as Redis gives it."""
        connection = self.client.connection_pool.get_connection()
        try:
            connection.send_command(*command)
            return connection.read_response()
        finally:
            self.client.connection_pool.release(connection)

    def script_calls(self):
        stats = self.client.info("commandstats")
        calls = [stats.get(f"cmdstat_{name}", {}) for name in ("eval", "evalsha")]
        return sum(each.get("calls", 0) - each.get("failed_calls", 0) for each in calls)

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)
        self._directory.cleanup()


@contextlib.contextmanager
def cluster(shards=3):
    with contextlib.ExitStack() as stack:
        nodes, buses = [], [free_port() for _ in range(shards)]
        for index, bus in enumerate(buses):
            options = ("--cluster-enabled", "yes", "--cluster-port", bus)
            nodes.append(
                node := stack.enter_context(
                    Redis(*options, "--cluster-require-full-coverage", "no")
                )
            )
            first, last = 16_384 * index // shards, 16_384 * (index + 1) // shards - 1
            node.do("CLUSTER", "ADDSLOTSRANGE", first, last)
            node.do("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            node.do("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
            node.id = node.do("CLUSTER", "MYID")

        def is_whole(node):
            info = node.do("CLUSTER", "INFO")
            return b"cluster_state:ok" in info and b"cluster_slots_ok:16384" in info

        wait_until(lambda: all(map(is_whole, nodes)), 60, "the cluster")
        yield nodes


def cluster_url(nodes):
    return "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes)


class Relay:
    """Stands between a client and a Redis that a test chooses, and can lose a reply."""

    def __init__(self, target):
        self.target, self.loses_replies = target, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self.target.port))
                for ends in ((client, server, False), (server, client, True)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while (data := source.recv(65_536)) and not (is_reply and self.loses_replies):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
