"""OpenTelemetry's GenAI conventions, as of 1.41. They are not stable, so they are all here."""

from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from relay_harness.providers.registry import find_vendor
from relay_projector.tracing.spans import Attributes, Span
from relay_proto.spend import UNKNOWN_SPEND, Spend, sum_by_model
from relay_proto.streams import RecordedEvent

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
INSTRUCTIONS = "gen_ai.system_instructions"
CONVERSATION = "gen_ai.conversation.id"
_OPERATION, _PROVIDER = "gen_ai.operation.name", "gen_ai.provider.name"


def workflow(name: str) -> Attributes:
    return {_OPERATION: "invoke_workflow", "gen_ai.workflow.name": name}


def agent(
    operation: str, name: str, provider: str, model: str | None, id: str | None = None
) -> Attributes:
    vendor = find_vendor(provider)
    return {
        _OPERATION: operation,
        _PROVIDER: vendor.telemetry_name if vendor and vendor.telemetry_name else provider,
        "gen_ai.agent.name": name,
        "gen_ai.agent.id": id,
        "gen_ai.request.model": model,
    }


def with_spend(span: Span, spends: Sequence[Spend], recorded: RecordedEvent) -> Iterator[Span]:
    """Each token is on one span, so sums are right: on this one, or on a child for each model."""
    spends = sum_by_model(spends) if len(spends) > 1 else spends
    if len(spends) == 1:
        span.attributes |= _usage(spends[0])
    else:
        for number, spend in enumerate(spends):
            facts = {_OPERATION: "chat", _PROVIDER: span.attributes.get(_PROVIDER), **_usage(spend)}
            part = span.child(f"chat {spend.model}", recorded, facts)
            part.context = part.context.child(number)  # A model's unpriced part is listed apart.
            part.kind, part.start, part.end = "CLIENT", span.start, span.end
            yield part
    yield span


def worded(attribute: str, text: str) -> str:
    """Text in the shape that the attribute has."""
    parts = [{"type": "text", "content": text}]
    shapes = {
        INSTRUCTIONS: parts,
        INPUT: [{"role": "user", "parts": parts}],
        OUTPUT: [{"role": "assistant", "parts": parts, "finish_reason": "stop"}],
    }
    return to_json(shapes[attribute]).decode() if attribute in shapes else text


def _usage(spend: Spend) -> Attributes:
    if spend == UNKNOWN_SPEND:
        return {"relay.cost.unknown": True}
    usage = spend.usage
    cached = usage.cache_read_tokens + usage.cache_creation_tokens
    return {
        "gen_ai.response.model": spend.model,
        "gen_ai.usage.input_tokens": usage.input_tokens + cached,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_creation_tokens or None,
        "gen_ai.usage.cost": spend.cost_usd,
        "relay.cost.estimated": spend.estimated or None,
        "relay.cost.unknown": spend.cost_usd is None or None,
    }
