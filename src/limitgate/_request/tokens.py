"""The claims of a request's JSON Web Token. A token that does not verify has none.

Only tokens with a good signature are remembered, so forged ones push nobody's out.
"""

import contextlib
import hashlib
import math
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Final

from limitgate._config.http import Source
from limitgate._config.key_files import SigningKey
from limitgate._config.tokens import Jwt
from limitgate._core.process import process
from limitgate._core.view import RequestView
from limitgate._request.signing_keys import signing_keys
from limitgate._request.sources import Reader, sent_reader

MAX_TOKEN_LENGTH: Final = 16_384
MAX_REMEMBERED: Final = 20_000
#: Allows for clocks that differ, and for apps that accept a token a little past its expiry.
LEEWAY_S: Final = 60.0


class _NoClaims(dict[str, Any]):
    """Stands for the claims of a token that does not verify, and says why it does not."""

    def __init__(self, reason: str, *, is_signed: bool = False) -> None:
        self.reason = reason
        self.is_signed = is_signed


_ABSENT: Final = _NoClaims("there is none, or it is repeated or too long")
_MALFORMED: Final = _NoClaims("it is not a JSON Web Token")
_UNKNOWN_KEY: Final = _NoClaims("no known key fits its kid and alg")
_FORGED: Final = _NoClaims("its signature is wrong")
_WRONG_AUDIENCE: Final = _NoClaims("its aud is not in jwt.audience", is_signed=True)
_WRONG_ISSUER: Final = _NoClaims("its iss is not in jwt.issuer", is_signed=True)
_OUT_OF_TIME: Final = _NoClaims("it has expired, or its nbf is still to come", is_signed=True)
# Times are checked on each use, and what the other claims hold is the app's business.
_UNCHECKED = {f"verify_{name}": False for name in ("exp", "nbf", "iat", "sub", "jti", "iss")}


class _Signed:
    """A token that one of `keys` has signed."""

    def __init__(self, claims: dict[str, Any], keys: list[SigningKey]) -> None:
        self.keys = keys
        try:
            self.start = float(claims.get("nbf", -math.inf)) - LEEWAY_S
            self.end = float(claims.get("exp", math.inf)) + LEEWAY_S
        except (TypeError, ValueError, OverflowError):
            self.start = self.end = 0.0
        self.claims = claims


class Tokens:
    def __init__(self, settings: Jwt) -> None:
        self._settings = settings
        self.reader = sent_reader(settings.source)
        self.keys = signing_keys(settings)
        #: Gives the Unix time by which tokens expire.
        self.clock: Callable[[], float] = time.time
        self._signed: OrderedDict[bytes, _Signed] = OrderedDict()

    def claims(self, request: RequestView) -> dict[str, Any]:
        if request.answers is None:
            request.answers = {}
        claims: dict[str, Any] | None = request.answers.get(id(self))
        if claims is None:
            claims = request.answers[id(self)] = self._claims_in(self._token(request))
        return claims

    def finding(self, request: RequestView) -> str:
        """Whether the request's token verifies, in words that quote nothing of it."""
        claims = self.claims(request)
        return f"not verified, as {claims.reason}" if isinstance(claims, _NoClaims) else "verified"

    def _token(self, request: RequestView) -> str:
        values = self.reader.sure_values(request)
        if not values or len(values[0]) > MAX_TOKEN_LENGTH:
            return ""
        return values[0][values[0].rfind(" ") + 1 :]  # What stands before it is a scheme.

    def _claims_in(self, token: str) -> dict[str, Any]:
        if not token:
            return _ABSENT
        digest = hashlib.sha256(token.encode("utf-8", "surrogatepass")).digest()
        keys = self.keys.current()
        signed = self._signed.get(digest)
        if signed is None or signed.keys is not keys:
            claims = self._verify(token, keys)
            if isinstance(claims, _NoClaims) and not claims.is_signed:
                self._signed.pop(digest, None)
                return claims
            signed = _Signed(claims, keys)
            self._signed[digest] = signed
            if len(self._signed) > MAX_REMEMBERED:
                with contextlib.suppress(KeyError):  # Other threads do the same.
                    self._signed.popitem(last=False)
        return signed.claims if signed.start <= self.clock() < signed.end else _OUT_OF_TIME

    def _verify(self, token: str, keys: list[SigningKey]) -> dict[str, Any]:
        import jwt

        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, ValueError, RecursionError):
            return _MALFORMED
        name, audience, issuers = header.get("kid"), self._settings.audience, self._settings.issuer
        options: Any = _UNCHECKED | {"verify_aud": bool(audience)}
        outcome = _UNKNOWN_KEY
        for key in keys:
            if (name and key.name and name != key.name) or header.get("alg") not in key.algorithms:
                continue
            try:
                claims = jwt.decode(
                    token, key.key, key.algorithms, options, audience=audience or None
                )
            except (jwt.InvalidAudienceError, jwt.MissingRequiredClaimError):
                return _WRONG_AUDIENCE
            except (jwt.PyJWTError, ValueError, TypeError, RecursionError):
                outcome = _FORGED
            else:
                return claims if not issuers or claims.get("iss") in issuers else _WRONG_ISSUER
        self.keys.refresh()  # The issuer may have a new key.
        return outcome


def tokens_under(settings: Jwt) -> Tokens:
    """Route limits that inherit a middleware's `jwt` share its work."""
    return process.shared((Tokens, id(settings)), lambda: Tokens(settings))


class Claim(Reader):
    """A claim by its whole name, or else by a dotted path into nested claims."""

    def __init__(self, source: Source, tokens: Tokens) -> None:
        Reader.__init__(self, source)
        self._tokens = tokens
        self._steps = source.name.split(".")

    def values(self, request: RequestView) -> list[str]:
        claims = self._tokens.claims(request)
        value: Any = claims.get(self.name)
        if value is None:
            value = claims
            for step in self._steps:
                value = value.get(step) if isinstance(value, dict) else None
        values = []
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str):
                values.append(item)
            elif isinstance(item, int | float):
                values.append(str(item).lower())
        return values

    def sure_values(self, request: RequestView) -> list[str]:
        """The issuer vouches for each item of a list."""
        return self.values(request)

    def key(self, request: RequestView) -> str | None:
        values = self.values(request)
        if not values:
            self._tokens.reader.key(request)  # Two tokens are a fault, like any repeated key.
        return ",".join(sorted(values)) or None
