"""The tokens and the money that models use, for attempts and for agents' turns, and their sums."""

from collections.abc import Iterable
from math import fsum
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, FiniteFloat

from relay_proto.jsontext import clean
from relay_proto.model import Model


class Usage(Model):
    """Counts of tokens. Add two with `+`."""

    input_tokens: int = 0
    """Input tokens, without those that were read from the cache or written to it."""
    output_tokens: int = 0
    """Tokens that the model wrote."""
    cache_read_tokens: int = 0
    """Input tokens that were read from the vendor's prompt cache."""
    cache_creation_tokens: int = 0
    """Input tokens that were written to the vendor's prompt cache."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_creation_tokens=self.cache_creation_tokens + other.cache_creation_tokens,
        )


class Spend(Model):
    """What one attempt or turn used of one model."""

    model: Annotated[str, BeforeValidator(lambda name: clean(str(name))[:200])]
    """The model's name, as the provider reported it."""
    usage: Usage = Usage()
    """The tokens."""
    cost_usd: FiniteFloat | None = None
    """The cost in US dollars. None means unknown, which is not zero."""
    estimated: bool = False
    """The cost comes from a price list, not from the provider."""
    # Left out when 0, so that a replay builds the rows of older events exactly as they were stored.
    cache_1h_tokens: int = Field(default=0, exclude_if=lambda tokens: not tokens)
    """How many of `usage.cache_creation_tokens` are kept for an hour, which costs more."""


UNKNOWN_SPEND = Spend(model="unknown")
"""The spend of an attempt or a turn that ended before its vendor had reported any usage."""
OVER_BUDGET = "over-budget"
"""The `reason` of an attempt that Relay stopped, because a budget was overspent."""


class SpendTotal(Model):
    """A sum of spends."""

    cost_usd: float | None = None
    """The known part of the cost, in US dollars. It is None, or left out, if no part is known."""
    cost_estimated: bool = False
    """Some of the cost comes from a price list, and not from the provider."""
    cost_incomplete: bool = False
    """Some of the cost is unknown, so the true figure may be higher."""
    usage: Usage = Usage()
    """The tokens of all models together."""

    @classmethod
    def of(cls, spends: Iterable[Spend]) -> Self:
        """Sum some spends."""
        parts = list(spends)
        known = [spend.cost_usd for spend in parts if spend.cost_usd is not None]
        usage = parts[0].usage if parts else Usage()
        for spend in parts[1:]:
            usage += spend.usage
        return cls(
            cost_usd=round(fsum(known), 10) if known or not parts else None,
            cost_estimated=any(spend.estimated for spend in parts),
            cost_incomplete=len(known) < len(parts),
            usage=usage,
        )


def sum_by_model(spends: Iterable[Spend]) -> list[Spend]:
    """Sum the spends of each model. Those with no cost stay apart, so they can still be priced."""
    groups: dict[tuple[str, bool], list[Spend]] = {}
    for spend in spends:
        groups.setdefault((spend.model, spend.cost_usd is None), []).append(spend)
    return [_sum_as_spend(model, group) for (model, _), group in groups.items()]


def known_usd(spends: Iterable[Spend]) -> float:
    """Sum the costs that are known."""
    return fsum(spend.cost_usd or 0 for spend in spends)


def subtract_spend(total: Iterable[Spend], counted: Iterable[Spend]) -> list[Spend]:
    """Subtract, model by model, what has been counted already from a later total."""
    earlier = {(spend.model, spend.cost_usd is None): spend for spend in sum_by_model(counted)}
    rest = []
    for spend in sum_by_model(total):
        if (part := earlier.get((spend.model, spend.cost_usd is None))) is None:
            rest.append(spend)
            continue
        usage = Usage(
            **{kind: max(tokens - getattr(part.usage, kind), 0) for kind, tokens in spend.usage}
        )
        cost = None if spend.cost_usd is None else spend.cost_usd - (part.cost_usd or 0)
        if cost or usage != Usage():
            rest.append(
                Spend(model=spend.model, usage=usage, cost_usd=cost, estimated=spend.estimated)
            )
    return rest


def _sum_as_spend(model: str, spends: list[Spend]) -> Spend:
    total = SpendTotal.of(spends)
    return Spend(
        model=model,
        usage=total.usage,
        cost_usd=total.cost_usd,
        estimated=total.cost_estimated,
        cache_1h_tokens=sum(spend.cache_1h_tokens for spend in spends),
    )
