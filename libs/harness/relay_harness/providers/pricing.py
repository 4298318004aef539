"""Estimating a cost that the provider did not give."""

from relay_proto.spend import Spend, Usage


def lacks_a_price(spend: Spend) -> bool:
    return spend.cost_usd is None and spend.usage != Usage()


def priced(spend: Spend) -> Spend:
    if not lacks_a_price(spend):
        return spend
    import genai_prices  # Its price list takes half a second and 15 MB to load.

    usage = spend.usage
    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens + usage.cache_read_tokens + usage.cache_creation_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_creation_tokens,
        output_tokens=usage.output_tokens,
    )
    try:
        price = genai_prices.calc_price(tokens, spend.model).total_price
    except (LookupError, ValueError):
        return spend
    return spend.model_copy(update={"cost_usd": float(price), "estimated": True})
