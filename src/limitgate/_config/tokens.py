"""The setting `jwt`: how the tokens behind `claim:` are verified."""

import importlib.util
import os
from typing import Any
from urllib.parse import urlsplit

from limitgate._config import http
from limitgate._config.form import Faults, Field, Form, kind, spelled
from limitgate._config.http import Source
from limitgate._config.key_files import SigningKey, is_pem, key_in_pem, keys_in_set, read_keys_file
from limitgate._config.keywords import Words
from limitgate._config.values import list_of, text
from limitgate._config.variables import check_filled_in
from limitgate._core.errors import PolicyError


def _is_url(place: str) -> bool:
    return place.lower().startswith(("https://", "http://"))


def anchor_paths(written: Any, directory: str) -> None:
    """Make the paths in a file's `jwt` mean the same from any working directory."""
    for entry in written if isinstance(written, list) else [written]:
        for name, value in entry.items() if isinstance(entry, dict) else ():
            is_text = spelled(name) in ("jwks", "publickey") and isinstance(value, str)
            if is_text and "://" not in value and not is_pem(value):
                entry[name] = os.path.join(directory, value.strip())


@kind(type="string")
def _secret(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise PolicyError('this is empty or is not text; write it like "${JWT_SECRET}"')
    if is_pem(value) or value.startswith("ssh-"):
        raise PolicyError('anyone could sign with a public key as the secret; use "public_key"')
    check_filled_in(value)
    return str(value)


@kind(type="string")
def _public_key(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise PolicyError("this is empty or is not text; write a PEM key, or the path of its file")
    # Environment files often hold a key on one line, with its line breaks escaped.
    return value.strip().replace("\\n", "\n") if is_pem(value) else value.strip()


@kind(type="string", examples=["https://login.example.com/.well-known/jwks.json"])
def _jwks(value: object) -> str:
    read = text(value, "https://login.example.com/.well-known/jwks.json")
    try:
        is_valid = bool(urlsplit(read).hostname) if _is_url(read) else "://" not in read
    except ValueError:
        is_valid = False
    if not is_valid:
        raise PolicyError("this is neither a path nor an http or https URL; write one of those")
    return read


@kind(type="string")
def _word(value: object) -> str:
    read = text(value, "https://api.example.com")
    if "*" in read and read != "*":
        raise PolicyError('this is compared whole; list each value, or write "*" to accept any')
    return read


@kind(type="string", pattern="^(header|arg|cookie):.+$", examples=["cookie:session"])
def _place(value: object) -> Source:
    return http.source(value, (), ("header", "arg", "cookie"))


class Jwt(Form):
    example = '{"secret": "${JWT_SECRET}"}'
    holds_secrets = True

    secret: Field[str | None, str | None] = Field(
        _secret, "The shared secret, for HS256, HS384 and HS512.", default=None
    )
    public_key: Field[str | None, str | None] = Field(
        _public_key, "A public key or certificate in PEM, or the path of its file.", default=None
    )
    jwks: Field[str | None, str | None] = Field(
        _jwks, "The URL or the path of a set of keys.", default=None
    )
    audience: Field[Words, tuple[str, ...]] = Field(
        list_of(_word), 'The aud of a token must hold one of these. "*" accepts any.', default=()
    )
    issuer: Field[Words, tuple[str, ...]] = Field(
        list_of(_word), 'The iss of a token must be one of these. "*" accepts any.', default=()
    )
    source: Field[str | None, Source] = Field(
        _place, "Where a request holds its token.", default=Source("header", "authorization")
    )

    @property
    def url(self) -> str | None:
        """Where the keys are fetched from, unless they are on this host."""
        return self.jwks if self.jwks and _is_url(self.jwks) else None

    def cross_check(self, faults: Faults) -> None:
        if faults:
            return
        if sum(each is not None for each in (self.secret, self.public_key, self.jwks)) != 1:
            faults.add("", 'give exactly one of "secret", "public_key" and "jwks"')
        elif not all(map(importlib.util.find_spec, ("jwt", "cryptography"))):
            faults.add("", 'this needs PyJWT and cryptography; install limitgate\'s extra "jwt"')
        elif self.url and not (self.audience or self.issuer):
            problem = (
                "a provider may sign all its customers' tokens with these keys; add your "
                '"audience" or "issuer", or write "audience": "*" if any token will do'
            )
            faults.add("jwks", problem)
        elif self.url is None:
            field = "jwks" if self.jwks else "public_key"
            try:
                self.local_keys()
            except OSError as error:
                faults.add(field, f"cannot read this file: {error.strerror}; check its path")
            except ValueError:
                wanted = "a JWKS with a signing key" if self.jwks else "a public key in PEM"
                faults.add(field, f"this is not {wanted}; get one from the tokens' issuer")

    def local_keys(self) -> list[SigningKey]:
        """The keys, unless they are at a URL."""
        if self.secret:
            return [SigningKey(self.secret.encode(errors="surrogateescape"))]
        if self.jwks:
            return keys_in_set(read_keys_file(self.jwks))
        pem = self.public_key or ""
        return key_in_pem(pem.encode() if is_pem(pem) else read_keys_file(pem))
