"""Reading the keys that verify tokens, from PEM or a JWKS."""

from typing import Any

MAX_KEYS_BYTES = 1 << 20
_HMAC = ("HS256", "HS384", "HS512")
_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_BY_CURVE = {
    "secp256r1": "ES256",
    "secp384r1": "ES384",
    "secp521r1": "ES512",
    "secp256k1": "ES256K",
}


class SigningKey:
    """A key, and the only algorithms that a token may name to be checked with it."""

    def __init__(self, key: Any, name: str | None = None) -> None:
        self.key = key
        #: Its `kid`.
        self.name = name
        self.algorithms = list(_algorithms_for(key))


def _algorithms_for(key: Any) -> tuple[str, ...]:
    from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

    if isinstance(key, bytes):
        return _HMAC
    if isinstance(key, rsa.RSAPublicKey):
        return _RSA
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _BY_CURVE:
        return (_BY_CURVE[key.curve.name],)
    return ("EdDSA",) if isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey) else ()


def is_pem(text: str) -> bool:
    return "-----BEGIN" in text


def key_in_pem(pem: bytes) -> list[SigningKey]:
    """Raises `ValueError` for anything but a public key or a certificate that can sign."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    if b"CERTIFICATE" in pem:
        return _usable([SigningKey(x509.load_pem_x509_certificate(pem).public_key())])
    return _usable([SigningKey(load_pem_public_key(pem))])


def keys_in_set(document: bytes) -> list[SigningKey]:
    """Raises `ValueError` for anything but a JWKS with a signing key."""
    import jwt

    try:
        found = jwt.PyJWKSet.from_json(document.decode("utf-8-sig")).keys
    except (jwt.PyJWTError, AttributeError, TypeError, LookupError, RecursionError) as error:
        raise ValueError("it is not a set of keys") from error
    signing = [each for each in found if each.public_key_use in (None, "sig")]
    return _usable([SigningKey(each.key, each.key_id) for each in signing])


def _usable(keys: list[SigningKey]) -> list[SigningKey]:
    if not (usable := [each for each in keys if each.algorithms]):
        raise ValueError("it holds no key that verifies signatures")
    return usable


def read_keys_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(MAX_KEYS_BYTES)
