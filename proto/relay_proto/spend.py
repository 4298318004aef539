"""Tokens and money."""

from collections.abc import Iterable
from math import fsum
from typing import Annotated, Self

from pydantic import BeforeValidator, FiniteFloat

from relay_proto.jsontext import clean
from relay_proto.model import Model


class Usage(Model):
    """`input_tokens` leaves out those that were read from the cache or written to it."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_creation_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_creation_tokens=self.cache_creation_tokens + other.cache_creation_tokens,
        )


class Spend(Model):
    """What one attempt used of one model."""

    model: Annotated[str, BeforeValidator(lambda name: clean(str(name))[:200])]
    usage: Usage = Usage()
    cost_usd: FiniteFloat | None = None
    """None is unknown, which is not zero."""
    estimated: bool = False
    """The cost comes from a price list, not from the provider."""


UNKNOWN_SPEND = Spend(model="unknown")
"""Of an attempt that was cut off before its provider had said anything, or of a silent turn."""


class Total(Model):
    """A sum of spends."""

    cost_usd: float | None = None
    """The part that is known. None, which `encode` leaves out, when none of the spend is known."""
    cost_estimated: bool = False
    cost_incomplete: bool = False
    """Some of the cost is unknown, so the true figure may be higher."""
    usage: Usage = Usage()

    @classmethod
    def of(cls, spends: Iterable[Spend]) -> Self:
        parts = list(spends)
        known = [spend.cost_usd for spend in parts if spend.cost_usd is not None]
        return cls(
            cost_usd=round(fsum(known), 10) if known or not parts else None,
            cost_estimated=any(spend.estimated for spend in parts),
            cost_incomplete=len(known) < len(parts),
            usage=sum((s.usage for s in parts[1:]), parts[0].usage) if parts else Usage(),
        )


def by_model(spends: Iterable[Spend]) -> list[Spend]:
    """Summed for each model. What has no cost stays apart, so that it can still be priced."""
    groups: dict[tuple[str, bool], list[Spend]] = {}
    for spend in spends:
        groups.setdefault((spend.model, spend.cost_usd is None), []).append(spend)
    totals = ((model, Total.of(group)) for (model, _), group in groups.items())
    return [
        Spend(model=model, usage=t.usage, cost_usd=t.cost_usd, estimated=t.cost_estimated)
        for model, t in totals
    ]
