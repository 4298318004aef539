"""Estimates the cost of tokens for which a provider gave no exact cost.

The user's own prices come first, and then the price list of `genai_prices`. Budgets and the
recorded costs of steps and agents all use these estimates.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Annotated

from pydantic import Field

from relay_proto.fields import InputModel
from relay_proto.spend import Spend, Usage, sum_by_model

UsdPerMillion = Annotated[float, Field(ge=0, le=1e6, strict=True)]

_CLAUDE = re.compile(r"claude-([a-z]*)")
_DEFAULT_CLAUDE_FAMILY = "opus"


class Price(InputModel):
    """What a model costs, in US dollars for a million tokens."""

    input: UsdPerMillion
    output: UsdPerMillion
    cache_read: UsdPerMillion | None = None
    """By default, the price of input."""
    cache_write: UsdPerMillion | None = None
    """By default, the price of input."""
    cache_write_1h: UsdPerMillion | None = None
    """By default, the price of other writes to the cache."""

    def cost_usd(self, spend: Spend) -> float:
        """Return what the spend's tokens cost at this price."""
        usage = spend.usage
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        write_1h = write if self.cache_write_1h is None else self.cache_write_1h
        return (
            usage.input_tokens * self.input
            + usage.output_tokens * self.output
            + usage.cache_read_tokens * read
            + (usage.cache_creation_tokens - spend.cache_1h_tokens) * write
            + spend.cache_1h_tokens * write_1h
        ) / 1e6


Prices = Mapping[str, Price]
"""Prices by the model's name, as its provider reports that name."""
NO_PRICES: Prices = MappingProxyType({})


class CostSettings(InputModel):
    """The user's settings on cost, on the host where a model is called."""

    prices: dict[str, Price] = {}
    allow_overage: bool = False
    """Let a subscription go on past its limit, paying by the token."""


def needs_price(spend: Spend) -> bool:
    """Return whether the spend has tokens but no cost."""
    return spend.cost_usd is None and spend.usage != Usage()


def with_cost(spend: Spend, prices: Prices = NO_PRICES) -> Spend:
    """Return the spend with an estimated cost, unless it has its provider's exact cost.

    Pass one model call at a time: some models charge more for a call with a long context.
    """
    if spend.model in prices and (needs_price(spend) or spend.estimated):
        cost: float | None = prices[spend.model].cost_usd(spend)
    elif needs_price(spend):
        cost = _listed_cost(spend)
    else:
        return spend
    return spend if cost is None else spend.model_copy(update={"cost_usd": cost, "estimated": True})


def cost_by_model(calls: Iterable[Spend], prices: Prices = NO_PRICES) -> tuple[Spend, ...]:
    """Price each model call by itself, and then sum the calls for each model."""
    return tuple(sum_by_model(with_cost(call, prices) for call in calls))


def load_price_list() -> None:
    """Load the list ahead of time, so that the first usage report is priced without delay."""
    from genai_prices.data_snapshot import get_snapshot

    get_snapshot()


@lru_cache(maxsize=4096)
def _listed_cost(spend: Spend) -> float | None:
    """Return the cost by the price list. Cached, since an attempt asks at each usage report."""
    import genai_prices  # Imported late: the price list takes half a second and 15 MB to load.

    usage = spend.usage
    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens + usage.cache_read_tokens + usage.cache_creation_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_creation_tokens,
        cache_write_1h_tokens=spend.cache_1h_tokens,
        output_tokens=usage.output_tokens,
    )
    for model in filter(None, (spend.model, _newest_listed_relative(spend.model))):
        try:
            return float(genai_prices.calc_price(tokens, model).total_price)
        except (LookupError, ValueError):
            continue
    return None


def _newest_listed_relative(model: str) -> str | None:
    """Name the newest listed Claude model of the same family, or None for any other vendor's.

    Claude Code reports the true cost when a turn ends. This stands in until then, so that a model
    which is newer than the price list can still be held to a budget.
    """
    from genai_prices.data_snapshot import get_snapshot

    if not (named := _CLAUDE.search(model)):
        return None
    [anthropic] = (vendor for vendor in get_snapshot().providers if vendor.id == "anthropic")
    model_ids = [listed_model.id for listed_model in anthropic.models]
    for family in (named[1], _DEFAULT_CLAUDE_FAMILY):
        if listed := [id for id in model_ids if id.startswith(f"claude-{family}-")]:
            return max(listed, key=lambda id: [int(number) for number in re.findall(r"\d+", id)])
    return None
