"""Verifying tokens, and keeping the keys up to date from a real server."""

import hmac
import http.server
import json
import socket
import threading
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from limitgate import Limiter, Policy, PolicyError
from limitgate._config.tokens import Jwt
from limitgate._core.view import DescribedRequest
from limitgate._request import signing_keys, tokens
from tests.support.servers import free_port, wait_until
from tests.support.tokens import SECRET, bearer, forged

OLD, NEW = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())


def pem(key):
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(*form).decode()


def key_set(**keys):
    to_jwk = jwt.algorithms.ECAlgorithm.to_jwk
    listed = [to_jwk(key.public_key(), as_dict=True) | {"kid": kid} for kid, key in keys.items()]
    return json.dumps({"keys": listed})


def verifier(**settings):
    if "://" in settings.get("jwks", ""):
        settings["audience"] = "*"
    limiter = Limiter([Policy("p", 1, 60, key="claim:sub")], jwt=settings, store="memory://")
    return limiter._engine.plan().clients.tokens


def subject(checker, headers):
    lines = {name.lower(): [value] for name, value in headers.items()}
    return checker.claims(DescribedRequest("GET", "/", None, lines)).get("sub")


@pytest.mark.parametrize(
    ("algorithm", "make"),
    [
        ("PS256", lambda: rsa.generate_private_key(65537, 2048)),
        ("ES256", lambda: OLD),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate),
    ],
)
def test_a_public_key_verifies_its_own_algorithms_only(algorithm, make):
    key = make()
    checker = verifier(public_key=pem(key).replace("\n", "\\n"))
    assert subject(checker, bearer(key, algorithm, sub="ann")) == "ann"
    assert subject(checker, bearer(NEW, "ES256", sub="ann")) is None
    signed = bearer(sub="ann")["Authorization"][7:].rpartition(".")[0]
    mac = jwt.utils.base64url_encode(hmac.digest(pem(key).encode(), signed.encode(), "sha256"))
    assert subject(checker, {"Authorization": f"Bearer {signed}.{mac.decode()}"}) is None


def test_audience_and_issuer_are_checked_if_they_are_given():
    checker = verifier(secret=SECRET, audience=["api", "app"], issuer="https://id.test")
    good = {"sub": 7, "aud": ["x", "api"], "iss": "https://id.test"}
    assert subject(checker, bearer(**good)) == 7
    for bad in ({"aud": "x"}, {"aud": None}, {"iss": "https://id"}, {"exp": "soon"}):
        assert subject(checker, bearer(**good | bad)) is None
    assert subject(verifier(secret=SECRET), bearer(**good)) == 7


def test_a_remembered_token_begins_and_expires_on_time():
    checker, headers = verifier(secret=SECRET), bearer(sub="ann", nbf=1000, exp=2000)
    for now, expected in ((939, None), (940, "ann"), (2059, "ann"), (2060, None)):
        checker.clock = lambda now=now: now
        assert subject(checker, headers) == expected


def test_only_so_many_tokens_are_remembered_and_no_forged_one(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_REMEMBERED", 5)
    checker = verifier(secret=SECRET)
    assert [subject(checker, bearer(sub=n)) for n in range(9)] == list(range(9))
    remembered = list(checker._signed)
    assert not any(subject(checker, forged(sub=str(n))) for n in range(9))
    assert (list(checker._signed), len(remembered)) == (remembered, 5)


def test_a_token_in_a_cookie():
    token = bearer(sub="ann")["Authorization"][7:]
    assert subject(verifier(secret=SECRET, source="cookie:id"), {"Cookie": f"id={token}"}) == "ann"


@pytest.mark.parametrize(("field", "content"), [("jwks", key_set(a=OLD)), ("public_key", pem(OLD))])
def test_a_file_of_keys_is_found_beside_the_policy_file(tmp_path, field, content):
    (tmp_path / "keys").write_text(content.replace("\n", "\r\n"), "utf-8-sig")
    (file := tmp_path / "p.json").write_text(json.dumps({"policies": [], "jwt": {field: "keys"}}))
    checker = Limiter.from_file(file, store="memory://")._engine.plan().clients.tokens
    assert subject(checker, bearer(OLD, "ES256", sub="ann")) == "ann"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "give exactly one of"),
        ({"secret": SECRET, "jwks": "https://id.test"}, "give exactly one of"),
        ({"secret": pem(OLD)}, 'use "public_key"'),
        ({"public_key": "-----BEGIN PUBLIC KEY-----"}, "not a public key in PEM"),
        ({"jwks": "absent.json"}, "jwks: cannot read this file"),
        ({"jwks": __file__}, "not a JWKS"),
        ({"jwks": "https://id.test"}, 'add your "audience" or "issuer", or write'),
        ({"secret": SECRET, "issuer": "https://id.test/*"}, "issuer: .* list each value"),
        ({"jwks": "ftp://id.test"}, "neither a path nor"),
    ],
)
def test_faults_in_the_setting(settings, message):
    with pytest.raises(PolicyError, match=message):
        Jwt.read(settings)


@pytest.fixture
def issuer():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.fetches += 1
            server.may_answer.wait(30)
            self.send_response(200 if server.keys else 500)
            self.end_headers()
            self.wfile.write(server.keys.encode())

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.fetches, server.may_answer = key_set(old=OLD), 0, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/{time.time()}"
        server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


BY_OLD, BY_NEW = bearer(OLD, "ES256", "old", sub="ann"), bearer(NEW, "ES256", "new", sub="bob")


def test_keys_are_there_from_the_start_and_unknown_ones_cause_no_flood_of_fetches(issuer):
    checker = verifier(jwks=issuer.url)
    assert subject(checker, BY_OLD) == "ann"
    assert not any(subject(checker, BY_NEW) for _ in range(50))
    assert subject(verifier(jwks=issuer.url), BY_OLD) == "ann"
    assert issuer.fetches == 1


def test_rotation_is_followed_and_no_request_waits_for_it(issuer, monkeypatch):
    checker = verifier(jwks=issuer.url)
    assert subject(checker, BY_OLD) == "ann"
    issuer.keys = key_set(new=NEW)
    issuer.may_answer.clear()
    with monkeypatch.context() as later:
        later.setattr(signing_keys, "RETRY_S", 0)
        assert subject(checker, BY_NEW) is None
    wait_until(lambda: issuer.fetches == 2)
    assert subject(checker, BY_OLD) == "ann"
    issuer.may_answer.set()
    wait_until(lambda: subject(checker, BY_NEW) == "bob")
    assert subject(checker, BY_OLD) is None


@pytest.mark.parametrize("answer", ["", "<html>", "[]", '{"keys": []}'])
def test_a_failed_fetch_keeps_the_known_keys_and_is_tried_again(
    issuer, monkeypatch, caplog, answer
):
    monkeypatch.setattr(signing_keys, "REFRESH_S", 0)
    monkeypatch.setattr(signing_keys, "RETRY_S", 0.05)
    checker = verifier(jwks=issuer.url)
    issuer.keys = answer
    wait_until(lambda: subject(checker, BY_OLD) and "could not be loaded" in caplog.text)
    assert (subject(checker, BY_OLD), issuer.url in caplog.text) == ("ann", False)
    issuer.keys = key_set(new=NEW)
    wait_until(lambda: subject(checker, BY_OLD) is None)


def test_a_limiter_starts_while_its_issuer_is_down(issuer, monkeypatch):
    issuer.keys = ""
    checker = verifier(jwks=issuer.url)
    assert subject(checker, BY_OLD) is None
    issuer.keys = key_set(old=OLD)
    monkeypatch.setattr(signing_keys, "RETRY_S", 0.05)
    wait_until(lambda: subject(checker, BY_OLD) == "ann")


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({}, "there is none"),
        ({"Authorization": "Bearer abc"}, "it is not a JSON Web Token"),
        (BY_OLD, "no known key fits"),
        (forged(), "its signature is wrong"),
        (bearer(iss="id"), "its aud is not"),
        (bearer(aud="api", iss="other"), "its iss is not"),
        (bearer(aud="api", iss="id", exp=1), "it has expired"),
        (bearer(aud="api", iss="id"), None),
    ],
)
def test_a_token_that_does_not_verify_has_a_reason(headers, reason):
    checker = verifier(secret=SECRET, audience="api", issuer="id")
    lines = {name.lower(): [value] for name, value in headers.items()}
    for _ in ("checked", "remembered"):
        finding = checker.finding(DescribedRequest("GET", "/", None, lines))
        assert finding.startswith(f"not verified, as {reason}" if reason else "verified")


def test_a_failed_fetch_is_logged_with_its_cause(issuer, caplog):
    issuer.keys = ""
    verifier(jwks=issuer.url + "a")
    issuer.keys = "<html>"
    verifier(jwks=issuer.url + "b")
    verifier(jwks=f"http://127.0.0.1:{free_port()}/keys")
    for cause in ("HTTP status 500", "no signing key is there", "Connection refused"):
        assert f"could not be loaded ({cause})" in caplog.text


def test_each_issuer_has_its_own_keys_and_place(tmp_path):
    (tmp_path / "a.json").write_text(key_set(old=OLD))
    issuers = [
        {"jwks": "a.json", "issuer": "a"},
        {"public_key": pem(NEW), "issuer": "b"},
        {"secret": SECRET, "source": "cookie:id"},
    ]
    (file := tmp_path / "p.json").write_text(json.dumps({"policies": [], "jwt": issuers}))
    checker = Limiter.from_file(file, store="memory://")._engine.plan().clients.tokens
    for _ in ("checked", "remembered"):
        for key, name in (OLD, "a"), (NEW, "b"):
            found = [subject(checker, bearer(key, "ES256", sub=7, iss=each)) for each in "ab"]
            assert found == [7 if each == name else None for each in "ab"]
        cookie = {"Cookie": f"id={bearer(sub=8)['Authorization'][7:]}"}
        assert (subject(checker, cookie | forged()), subject(checker, bearer(sub=8))) == (8, None)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_key_server_that_drips_gets_one_load_at_a_time_and_is_cut_off(monkeypatch, caplog, start):
    monkeypatch.setattr(signing_keys, "RETRY_S", 0)
    monkeypatch.setattr(signing_keys, "TIMEOUT_S", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/keys"
        keys = signing_keys.SigningKeys(Jwt.read({"jwks": url, "audience": "*"}))
        loads = []
        monkeypatch.setattr(
            keys, "_start_loading", lambda: loads.append("TimeoutError" in caplog.text)
        )
        with server.accept()[0] as connection, pytest.raises(OSError):
            connection.sendall(start)
            for _ in range(3000):
                keys.refresh()
                connection.sendall(b" ")
                time.sleep(0.01)
    wait_until(lambda: "could not be loaded (TimeoutError)" in caplog.text)
    assert all(loads)
