import pytest

from relay_harness.providers.pricing import Price, cost_by_model, with_cost
from relay_proto.spend import Spend, Usage, subtract_spend

MODEL = "claude-haiku-4-5"
USAGE = Usage(input_tokens=1000, output_tokens=100)


@pytest.mark.parametrize(
    ("kind", "usd_per_million"),
    [("input", 1), ("output", 5), ("cache_read", 0.1), ("cache_creation", 1.25)],
)
def test_each_kind_of_token_of_a_known_model_is_estimated_at_its_own_price(kind, usd_per_million):
    spend = with_cost(Spend(model=MODEL, usage=Usage(**{f"{kind}_tokens": 1000})))
    assert (spend.cost_usd, spend.estimated) == (pytest.approx(usd_per_million / 1000), True)


@pytest.mark.parametrize("cost", [0, 0.5])
def test_the_providers_own_cost_stands(cost):
    spend = with_cost(Spend(model=MODEL, usage=USAGE, cost_usd=cost))
    assert (spend.cost_usd, spend.estimated) == (cost, False)


@pytest.mark.parametrize("model", ["no-such-model", "unknown", ""])
def test_the_cost_of_an_unknown_model_stays_unknown(model):
    spend = with_cost(Spend(model=model, usage=USAGE))
    assert (spend.cost_usd, spend.estimated, spend.usage) == (None, False, USAGE)


def test_a_known_model_with_no_token_count_is_not_free():
    assert with_cost(Spend(model=MODEL)).cost_usd is None


@pytest.mark.parametrize(
    ("model", "relative"),
    [
        ("claude-opus-99", "claude-opus-5-6"),
        ("claude-opus-5-6[1m]", "claude-opus-5-6"),
        ("us.anthropic.claude-haiku-99-v1:0", "claude-haiku-5-5"),
        ("claude-ballad-1", "claude-opus-5-6"),
    ],
)
def test_a_claude_model_that_is_newer_than_the_list_is_priced_as_its_relative(model, relative):
    cost = with_cost(Spend(model=relative, usage=USAGE)).cost_usd
    assert with_cost(Spend(model=model, usage=USAGE)).cost_usd == cost > 0


@pytest.mark.parametrize(
    ("cache", "usd"),
    [({}, 2 + 10 + 2 + 2 * 2), ({"cache_read": 0, "cache_write": 3, "cache_write_1h": 4}, 19)],
)
def test_the_users_price_covers_each_kind_of_token(cache, usd):
    million = {f"{kind}_tokens": 10**6 for kind in ("input", "output", "cache_read")}
    usage = Usage(**million, cache_creation_tokens=2 * 10**6)
    spend = Spend(model="ours", usage=usage, cache_1h_tokens=10**6)
    assert with_cost(spend, {"ours": Price(input=2, output=10, **cache)}).cost_usd == usd


@pytest.mark.parametrize(
    ("given", "usd"),
    [({}, 0.001), ({"cost_usd": 5, "estimated": True}, 0.001), ({"cost_usd": 5}, 5)],
)
def test_the_users_price_outranks_the_list_and_a_guess_but_not_an_exact_figure(given, usd):
    prices = {MODEL: Price(input=1, output=0)}
    assert with_cost(Spend(model=MODEL, usage=USAGE, **given), prices).cost_usd == usd


def test_many_short_calls_are_not_priced_as_one_with_a_long_context():
    call = Spend(model="gemini-2.5-pro", usage=Usage(input_tokens=150_000))
    [total] = cost_by_model([call, call])
    assert total.cost_usd == pytest.approx(2 * with_cost(call).cost_usd)


def test_what_has_been_counted_is_taken_from_a_later_total():
    first, other = Spend(model="a", usage=USAGE, cost_usd=0.25), Spend(model="b", usage=USAGE)
    assert subtract_spend([first, first, other], [first]) == [first, other]
    assert subtract_spend([first, other], [other, first]) == []
