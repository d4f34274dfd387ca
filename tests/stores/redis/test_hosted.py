"""What hosted Redis services do, played by real servers, and what they bill for."""

import ssl
import subprocess
import sys
import time

import pytest

from limitgate import Limiter, Policy, StoreUnavailable
from limitgate._gate.options import Backend
from tests.support.adapters import WsgiAdapter
from tests.support.gates import Gate, certificate, write_policies
from tests.support.redis import STRICT, Redis, Relay, cluster, tls_options
from tests.support.servers import free_port, need, wait_until


def test_a_cluster_that_announces_addresses_is_verified_against_the_urls_host(tmp_path):
    pem, ports = certificate(tmp_path), [free_port(), free_port()]
    with cluster(shards=2) as nodes:
        for node, port in zip(nodes, ports, strict=True):
            settings = [str(each).removeprefix("--") for each in tls_options(pem, port)]
            node.do("CONFIG", "SET", *settings, "cluster-announce-port", port)
        for node in nodes:
            wait_until(lambda n=node: {e[2][1] for e in n.do("CLUSTER", "SLOTS")} == set(ports))
        url = f"rediss+cluster://localhost:{ports[0]}?ssl_ca_certs={pem}"
        limiter = Limiter("1/hour", store=url, **STRICT)
        assert [bool(limiter.hit(key % 20)) for key in range(40)] == [True] * 20 + [False] * 20
        assert all(node.do("DBSIZE") for node in nodes)
        with pytest.raises(StoreUnavailable, match="Write the host that its certificate names"):
            Limiter("1/hour", store=url.replace("//localhost", "//127.0.0.1"), **STRICT).hit("k")


def test_a_private_authority_needs_no_key_identifiers(tmp_path, monkeypatch):
    def openssl(words):
        command = [need("openssl"), *words.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (tmp_path / "ext").write_text("subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=none")
    openssl(f"req -x509 {key} -subj /CN=authority -keyout ca.key -out ca.pem")
    openssl(f"req {key} -subj /CN=redis -keyout redis.key -out redis.csr")
    openssl("x509 -req -in redis.csr -CA ca.pem -CAkey ca.key -extfile ext -out redis.crt")
    (pem := tmp_path / "redis.pem").write_bytes(
        (tmp_path / "redis.crt").read_bytes() + (tmp_path / "redis.key").read_bytes()
    )
    if sys.version_info < (3, 13):
        monkeypatch.setattr(ssl, "create_default_context", strict(ssl.create_default_context))
    with Redis(*tls_options(pem, port := free_port())):
        url = f"rediss://127.0.0.1:{port}?ssl_ca_certs={tmp_path}/ca.pem"
        assert Limiter("2/hour", store=url, **STRICT).hit("k").remaining == 1
    assert not Backend.read("https://a", f"{tmp_path}/ca.pem").tls.verify_flags & X509_STRICT
    assert Backend.read("https://a").tls.verify_flags & X509_STRICT


X509_STRICT = ssl.VERIFY_X509_STRICT


def strict(create):
    """As Python 3.13 makes its contexts."""

    def create_strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= X509_STRICT
        return context

    return create_strict


class Enterprise(Relay):
    def _deliver(self, on_the_way, sink):
        for _, data in iter(on_the_way.get, None):
            sink.sendall(data.replace(b"-CROSSSLOT", b"-ERR CROSSSLOT"))


def test_an_endpoint_that_writes_err_before_crossslot_is_routed_by_slot():
    with cluster(shards=1) as [node], Enterprise(node.port) as endpoint:
        policies = [Policy("address", 3, 60), Policy("key", 2, 60, key="header:X-Key")]
        adapter = WsgiAdapter(limiter=Limiter(policies, store=endpoint.url, **STRICT))
        assert adapter.statuses(*"///", headers={"X-Key": "a"}) == [200, 200, 429]


@pytest.mark.slow
def test_an_idle_gate_sends_a_few_bytes_from_one_worker_and_opens_no_connection(tmp_path):
    with Redis() as primary:
        config = f"sentinel monitor shop 127.0.0.1 {primary.port} 1"
        with Redis("--sentinel", config=config) as sentinel:
            url = f"redis+sentinel://127.0.0.1:{sentinel.port}/shop"
            with Gate(write_policies(tmp_path / "p.json", {}, store=url), "--forward-auth"):

                def asking_the_time():
                    return [each for each in primary.client.client_list() if each["cmd"] == "time"]

                wait_until(asking_the_time)
                before = sentinel.connections_so_far(), primary.script_calls()
                time.sleep(2.5)
                assert (sentinel.connections_so_far(), primary.script_calls()) == before
                assert len(asking_the_time()) == 1
