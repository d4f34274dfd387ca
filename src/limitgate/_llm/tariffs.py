"""What tokens cost under one policy."""

from collections.abc import Mapping
from typing import Final

from limitgate._config.patterns import pieces_of
from limitgate._config.prices import Price
from limitgate._core.charges import MAX_COUNT
from limitgate._core.request import Request
from limitgate._llm.calls import Call, call_of
from limitgate._llm.usage import Usage
from limitgate._request.globs import Globs

#: Prices are held as whole billionths of a unit, so that sums are exact.
_SCALE: Final = 10**9
_UNCAPPED_TOKENS: Final = 1024


class Tariff:
    def __init__(self, prices: Mapping[str, Price], size: int) -> None:
        """`size` is the most that the policy admits at once. With no prices, a token costs 1."""
        self._patterns = Globs()
        self._prices = [_scaled(price) for price in prices.values()]
        for position, pattern in enumerate(prices):
            self._patterns.setdefault(pieces_of(pattern), position)
        kinds = zip(*self._prices or [_scaled(Price(1, 1))], strict=True)
        self._highest = Usage(*map(max, kinds))
        self._size = size

    def estimate(self, request: Request) -> int:
        """The policy's cost function: what a request reserves."""
        if (call := call_of(request._view)) is None:
            return 0
        if call.cap:
            return self.cost(call, Usage(call.input, call.cap * call.answers))
        # Under a small limit, the guess alone must not keep every request out.
        guess = min(self.cost(call, Usage(0, _UNCAPPED_TOKENS * call.answers)), self._size // 4)
        return self.cost(call, Usage(call.input, 0)) + guess

    def cost(self, call: Call, usage: Usage) -> int:
        most = 0
        for price in [self._price_of(model) for model in call.models] or [self._highest]:
            most = max(most, sum(map(int.__mul__, usage, price)))
        return min(-(-most // _SCALE), MAX_COUNT)

    def _price_of(self, model: str) -> Usage:
        positions = self._patterns.find(model.strip().casefold())
        return self._prices[min(positions)] if positions else self._highest


def _scaled(price: Price) -> Usage:
    numbers = (getattr(price, kind) for kind in Usage._fields)
    return Usage(*(round((price.input if each is None else each) * _SCALE) for each in numbers))
