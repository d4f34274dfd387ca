"""Requests reach the Redis keys that release 0.1.0 wrote, and its store URLs mean the same."""

import pytest

from limitgate import Limiter, Policy
from limitgate._config.store_urls import RedisUrl
from tests.support.adapters import WsgiAdapter

IPV4, IPV6 = "203.0.113.7", "2001:db8:1:2::3"
HEADERS = {"X-Key": "k1", "Authorization": "Bearer t", "Cookie": "id=c1"}


@pytest.mark.parametrize(
    ("key", "peer", "written"),
    [
        ("ip", IPV4, "2a96363873005d19eca20bc8508214c1"),
        ("ip", IPV6, "f908fe910f9e5b7c033f0952be24ea75"),
        ("global", IPV4, "69217a3079908094e11121d042354a7c"),
        ("path", IPV4, "48d7c63d39d0210c15d04b2f61a5c5be"),
        ("header:X-Key", IPV4, "b613d57d65b0d0d694ce9f72a39495eb"),
        ("header:Authorization", IPV4, "0d01f1e10ff0ee950eac81aa3078c6ae"),
        ("header:Absent", IPV4, "28974caa0c8bf3e1c33ee225d6495a6a"),
        ("arg:user", IPV4, "decfc42429fe128d9a6f44de25028f43"),
        ("cookie:id", IPV4, "f3cc179c5e8170639cad9bb6e9a459d1"),
        (["ip", "arg:user"], IPV4, "53eb1e9aaa18e7a197408665118a50dc"),
    ],
)
def test_each_kind_of_key_has_the_name_that_it_had(shared_redis, key, peer, written):
    """The hashes are those that 0.1.0 left in Redis for this very request."""
    shared_redis.do("FLUSHALL")
    policy = Policy("My API", 9, "1h", key=key)
    limiter = Limiter([policy], store=shared_redis.url, namespace="Shop", store_timeout=10)
    WsgiAdapter(limiter=limiter).send("/Items/7?user=%C3%A9", peer=peer, headers=HEADERS)
    name = f"limitgate:1:Shop:my%20api:fixed-window:{{{written}}}"
    assert shared_redis.client.keys() == [name.encode()]


@pytest.mark.parametrize(
    ("url", "meaning"),
    [
        ("redis://ann:p%40ss@a:1/2", {"addresses": [("a", 1)], "db": 2, "password": "p@ss"}),
        ("redis://a?db=2&username=ann", {"addresses": [("a", 6379)], "db": 2, "username": "ann"}),
        ("redis+unix:///run/r.sock?db=3", {"addresses": [("/run/r.sock", 0)], "db": 3}),
        ("unix:///run/r.sock", {"layout": "unix", "db": 0}),
        (
            "redis+sentinel://:p@a:1,b/main/4?sentinel_password=s",
            {"addresses": [("a", 1), ("b", 26379)], "service": "main", "sentinel_password": "s"},
        ),
        ("redis+cluster://:p@a:1,b", {"layout": "cluster", "addresses": [("a", 1), ("b", 6379)]}),
        ("rediss://a?ssl_ca_certs=/ca", {"checks_hostname": True, "ssl_ca_certs": "/ca"}),
        ("rediss://a?ssl_certfile=/c&ssl_keyfile=/k", {"ssl_certfile": "/c", "ssl_keyfile": "/k"}),
        ("rediss+sentinel://a/main?ssl_cert_reqs=none", {"tls": True, "checks_certificate": False}),
        (
            "rediss+cluster://a?ssl_check_hostname=false",
            {"tls": True, "checks_certificate": True, "checks_hostname": False},
        ),
    ],
)
def test_each_documented_form_of_redis_url(url, meaning):
    read = RedisUrl.read(url)
    found = read.options | vars(read)
    assert {name: found[name] for name in meaning} == meaning
