"""What a process counts, for Prometheus. No label grows with the log, or names a workspace."""

from collections.abc import Iterable

import prometheus_client
from prometheus_client import Counter
from starlette.responses import Response

from relay_proto.spend import Spend

MAX_MODELS = 50
"""Providers name the models, so those past this many share one label."""

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

EVENTS = Counter("relay_events", "Events that this process has appended.", ["type"])
CONFLICTS = Counter("relay_append_conflicts", "Commands that were decided again.")
TOKENS = Counter("relay_tokens", "Tokens that models have used.", ["model", "kind"])
COST = Counter("relay_cost_usd", "The known cost of those tokens, in US dollars.", ["model"])
UNPRICED = Counter("relay_unpriced_spends", "Uses of a model whose cost is unknown.", ["model"])

_models: set[str] = set()


def count_spend(spends: Iterable[Spend]) -> None:
    for spend in spends:
        if len(_models) < MAX_MODELS:
            _models.add(spend.model)
        model = spend.model if spend.model in _models else "other"
        # A provider may report anything, and a counter refuses to go down.
        for kind, count in vars(spend.usage).items():
            TOKENS.labels(model, kind.removesuffix("_tokens")).inc(max(count, 0))
        if spend.cost_usd is None:
            UNPRICED.labels(model).inc()
        else:
            COST.labels(model).inc(max(spend.cost_usd, 0))


def metrics_response(more: bytes = b"") -> Response:
    text = prometheus_client.generate_latest() + more
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)
