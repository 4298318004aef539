import pytest

from relay_harness.providers.pricing import priced
from relay_proto.spend import Spend, Usage

MODEL = "claude-haiku-4-5"
USAGE = Usage(input_tokens=1000, output_tokens=100)


@pytest.mark.parametrize(
    ("kind", "usd_per_million"),
    [("input", 1), ("output", 5), ("cache_read", 0.1), ("cache_creation", 1.25)],
)
def test_each_kind_of_token_of_a_known_model_is_estimated_at_its_own_price(kind, usd_per_million):
    spend = priced(Spend(model=MODEL, usage=Usage(**{f"{kind}_tokens": 1000})))
    assert (spend.cost_usd, spend.estimated) == (pytest.approx(usd_per_million / 1000), True)


@pytest.mark.parametrize("cost", [0, 0.5])
def test_the_providers_own_cost_stands(cost):
    spend = priced(Spend(model=MODEL, usage=USAGE, cost_usd=cost))
    assert (spend.cost_usd, spend.estimated) == (cost, False)


@pytest.mark.parametrize("model", ["no-such-model", "unknown", ""])
def test_the_cost_of_an_unknown_model_stays_unknown(model):
    spend = priced(Spend(model=model, usage=USAGE))
    assert (spend.cost_usd, spend.estimated, spend.usage) == (None, False, USAGE)


def test_a_known_model_with_no_token_count_is_not_free():
    assert priced(Spend(model=MODEL)).cost_usd is None
