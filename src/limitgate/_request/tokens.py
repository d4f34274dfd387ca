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
from limitgate._core.logs import Notice
from limitgate._core.process import process
from limitgate._core.view import RequestView
from limitgate._request.signing_keys import signing_keys
from limitgate._request.sources import Reader, sent_reader, value_at

MAX_TOKEN_LENGTH: Final = 16_384
MAX_REMEMBERED: Final = 20_000
#: Allows for clocks that differ, and for apps that accept a token a little past its expiry.
LEEWAY_S: Final = 60.0
#: OAuth lists scopes in one string.
_SPACE_SEPARATED: Final = ("scope", "scp")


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
    """A token that was found to be signed when the known keys were `keys`."""

    def __init__(self, claims: dict[str, Any], keys: list[list[SigningKey]]) -> None:
        self.keys = keys
        try:
            self.start = float(claims.get("nbf", -math.inf)) - LEEWAY_S
            self.end = float(claims.get("exp", math.inf)) + LEEWAY_S
        except (TypeError, ValueError, OverflowError):
            self.start = self.end = 0.0
        self.claims = claims


class Tokens:
    def __init__(self, settings: tuple[Jwt, ...]) -> None:
        self._issuers = [(each, signing_keys(each)) for each in settings]
        self.readers = {each.source: sent_reader(each.source) for each in settings}
        self._log_rejection = Notice(
            "A token has a good signature, but counts as missing, as %s. It has iss %.200r and aud "
            "%.200r. If it is your user's, correct the setting.",
            every_s=3600,
        )
        #: Gives the Unix time by which tokens expire.
        self.clock: Callable[[], float] = time.time
        self._signed: OrderedDict[tuple[Source, bytes], _Signed] = OrderedDict()

    def wait_for_keys(self) -> None:
        for _, keys in self._issuers:
            keys.wait()

    def claims(self, request: RequestView) -> dict[str, Any]:
        if request.answers is None:
            request.answers = {}
        claims: dict[str, Any] | None = request.answers.get(id(self))
        if claims is None:
            claims = request.answers[id(self)] = self._first_verified(request)
        return claims

    def finding(self, request: RequestView) -> str:
        """Whether the request's token verifies, in words that quote none of its values."""
        if isinstance(claims := self.claims(request), _NoClaims):
            return f"not verified, as {claims.reason}"
        nested = {name: each for name, each in claims.items() if isinstance(each, dict)}
        names = [*claims, *(f"{name}.{inner}" for name in nested for inner in nested[name])]
        return f"verified, and has {[each for each in names if each not in nested][:40]}"

    def _first_verified(self, request: RequestView) -> dict[str, Any]:
        claims: dict[str, Any] = _ABSENT
        for source, reader in self.readers.items():
            values = reader.sure_values(request)
            if values and len(values[0]) <= MAX_TOKEN_LENGTH and isinstance(claims, _NoClaims):
                claims = self._claims_in(values[0].rpartition(" ")[2], source)  # After any scheme.
        return claims

    def _claims_in(self, token: str, source: Source) -> dict[str, Any]:
        digest = source, hashlib.sha256(token.encode("utf-8", "surrogatepass")).digest()
        keys = [each.current() for _, each in self._issuers]
        signed = self._signed.get(digest)
        if signed is None or signed.keys != keys:
            claims = self._verify(token, source)
            if isinstance(claims, _NoClaims) and not claims.is_signed:
                self._signed.pop(digest, None)
                return claims
            signed = _Signed(claims, keys)
            self._signed[digest] = signed
            if len(self._signed) > MAX_REMEMBERED:
                with contextlib.suppress(KeyError):  # Other threads do the same.
                    self._signed.popitem(last=False)
        return signed.claims if signed.start <= self.clock() < signed.end else _OUT_OF_TIME

    def _verify(self, token: str, source: Source) -> dict[str, Any]:
        import jwt

        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, ValueError, RecursionError):
            return _MALFORMED
        name, outcome = header.get("kid"), _UNKNOWN_KEY
        issuers = [(each, keys) for each, keys in self._issuers if each.source == source]
        for settings, key in [(each, key) for each, keys in issuers for key in keys.keys]:
            if (name and key.name and name != key.name) or header.get("alg") not in key.algorithms:
                continue
            if not isinstance(claims := _decode(token, key, settings), _NoClaims):
                return claims
            outcome = outcome if outcome.is_signed else claims
        if outcome.is_signed:
            sent = jwt.decode(token, options={"verify_signature": False})
            self._log_rejection(outcome.reason, sent.get("iss"), sent.get("aud"))
        for _, keys in () if outcome.is_signed else issuers:
            keys.refresh()  # The issuer may have a new key.
        return outcome


def _decode(token: str, key: SigningKey, settings: Jwt) -> dict[str, Any]:
    import jwt

    audience = () if "*" in settings.audience else settings.audience
    issuers = () if "*" in settings.issuer else settings.issuer
    options: Any = _UNCHECKED | {"verify_aud": bool(audience)}
    try:
        claims = jwt.decode(token, key.key, key.algorithms, options, audience=audience or None)
    except (jwt.InvalidAudienceError, jwt.MissingRequiredClaimError):
        return _WRONG_AUDIENCE
    except (jwt.PyJWTError, ValueError, TypeError, RecursionError):
        return _FORGED
    return claims if not issuers or claims.get("iss") in issuers else _WRONG_ISSUER


def tokens_under(settings: tuple[Jwt, ...]) -> Tokens:
    """Route limits that inherit a middleware's `jwt` share its work."""
    return process.shared((Tokens, *map(id, settings)), lambda: Tokens(settings))


class Claim(Reader):
    """A claim by its whole name, or else by a dotted path into nested claims."""

    def __init__(self, source: Source, tokens: Tokens) -> None:
        Reader.__init__(self, source)
        self._tokens = tokens

    def values(self, request: RequestView) -> list[str]:
        values = self._items(request)
        if self.name in _SPACE_SEPARATED:
            values += [word for each in values if " " in each for word in each.split()]
        return values

    def sure_values(self, request: RequestView) -> list[str]:
        """The issuer vouches for each item of a list."""
        return self.values(request)

    def key(self, request: RequestView) -> str | None:
        values = self._items(request)
        if not (values or isinstance(self._tokens.claims(request), _NoClaims)):
            self.watch.note(False, 100)  # Every user's token should have the key.
        for reader in () if values else self._tokens.readers.values():
            reader.key(request)  # Two tokens are a fault, like any repeated key.
        return ",".join(sorted(values)) or None

    def _items(self, request: RequestView) -> list[str]:
        value = value_at(claims := self._tokens.claims(request), self.name)
        values = []
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str):
                values.append(item)
            elif isinstance(item, int | float):
                values.append(str(item).lower())
        if claims is _WRONG_AUDIENCE or claims is _WRONG_ISSUER:
            self.watch.count()  # Another issuer's tokens may well have the claim.
        if not (values or self.watch.is_found or claims is _ABSENT):
            self.watch.remark = f" (the last token is {self._tokens.finding(request)})"
        return values
