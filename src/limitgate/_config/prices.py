"""A policy's `cost`, and the `prices` of tokens."""

import math

from limitgate._config import patterns
from limitgate._config.form import Field, Form, Kind, kind, spelled
from limitgate._config.quoting import shown
from limitgate._config.values import by_name, whole_number
from limitgate._core.errors import PolicyError

#: The `cost` of a policy that charges what a language model reports.
TOKENS = "tokens"
_MAX_PRICE = 10**9


@kind(type="number", minimum=0, maximum=_MAX_PRICE)
def _price(value: object) -> float:
    try:
        price = float(str(value))
    except ValueError:
        price = math.nan
    if not (price == 0 or 1e-9 <= price <= _MAX_PRICE):
        raise PolicyError(f"{shown(value)} is not a price; write a number of units, such as 2.5")
    return price


class Price(Form):
    """The units that one token costs."""

    example = '{"input": 2.5, "output": 10}'

    input: Field[float, float] = Field(_price, "For a token of the prompt.")
    output: Field[float, float] = Field(_price, "For a token that the model writes.")
    cached: Field[float | None, float | None] = Field(
        _price, "For one that is read from a cache; by default, as input.", default=None
    )
    cache_write: Field[float | None, float | None] = Field(
        _price, "For one that is written to a cache; by default, as input.", default=None
    )


_by_model = by_name(Kind(Price.read, Price.schema()), f'{{"gpt-*": {Price.example}}}')


@kind(**_by_model.schema or {})
def by_model(value: object) -> dict[str, Price]:
    return {patterns.wildcards.read(name): price for name, price in _by_model.read(value).items()}


def cost_up_to(most: int) -> Kind[int | str]:
    number = whole_number(0, most)

    @kind(anyOf=[number.schema, {"enum": [TOKENS]}])
    def cost(value: object) -> int | str:
        if not isinstance(value, str) or not value.strip().isalpha():
            return number.read(value)
        if spelled(value) != TOKENS:
            raise PolicyError(f'{shown(value)} is not a cost; write a whole number, or "tokens"')
        return TOKENS

    return cost
