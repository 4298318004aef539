"""The Prometheus counters that services share, and the response to a scrape.

No label names a workspace, or has more values as the log grows.
"""

from collections.abc import Iterable

import prometheus_client
from prometheus_client import Counter
from starlette.responses import Response

from relay_proto.spend import Spend

MAX_MODELS = 50
"""Providers choose the models' names, so all models past this many share the label `other`."""

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

EVENTS = Counter("relay_events", "Events that this process has appended.", ["type"])
CONFLICTS = Counter("relay_append_conflicts", "Commands that were decided again.")
TOKENS = Counter("relay_tokens", "Tokens that models have used.", ["model", "kind"])
COST = Counter("relay_cost_usd", "The known cost of those tokens, in US dollars.", ["model"])
UNPRICED = Counter("relay_unpriced_spends", "Uses of a model whose cost is unknown.", ["model"])

_labelled_models: set[str] = set()


def count_spend(spends: Iterable[Spend]) -> None:
    """Add the tokens and the cost of each spend to the counters."""
    for spend in spends:
        if len(_labelled_models) < MAX_MODELS:
            _labelled_models.add(spend.model)
        model = spend.model if spend.model in _labelled_models else "other"
        # A provider may report anything, and a counter refuses to go down.
        for kind, count in vars(spend.usage).items():
            TOKENS.labels(model, kind.removesuffix("_tokens")).inc(max(count, 0))
        if spend.cost_usd is None:
            UNPRICED.labels(model).inc()
        else:
            COST.labels(model).inc(max(spend.cost_usd, 0))


def metrics_response(gauges: bytes = b"") -> Response:
    """Build the response to a scrape: this process's metrics, followed by `gauges`."""
    text = prometheus_client.generate_latest() + gauges
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)
