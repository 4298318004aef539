"""OpenTelemetry's attributes for generative AI, as of version 1.41 of its conventions.

The conventions are not stable, so the trackers take every such name from this module.
"""

from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from relay_harness.providers.registry import find_vendor
from relay_projector.tracing.spans import Attributes, Span
from relay_proto.spend import UNKNOWN_SPEND, Spend, sum_by_model
from relay_proto.streams import RecordedEvent

INPUT = "gen_ai.input.messages"
OUTPUT = "gen_ai.output.messages"
INSTRUCTIONS = "gen_ai.system_instructions"
CONVERSATION = "gen_ai.conversation.id"
_OPERATION = "gen_ai.operation.name"
_PROVIDER = "gen_ai.provider.name"


def workflow(name: str) -> Attributes:
    """Return the attributes of the span of a run or a Relay."""
    return {_OPERATION: "invoke_workflow", "gen_ai.workflow.name": name}


def agent(
    operation: str, name: str, provider: str, model: str | None, id: str | None = None
) -> Attributes:
    """Return the attributes of a span in which an agent or a prompt step works."""
    vendor = find_vendor(provider)
    return {
        _OPERATION: operation,
        _PROVIDER: vendor.telemetry_name if vendor and vendor.telemetry_name else provider,
        "gen_ai.agent.name": name,
        "gen_ai.agent.id": id,
        "gen_ai.request.model": model,
    }


def with_spend(span: Span, spends: Sequence[Spend], recorded: RecordedEvent) -> Iterator[Span]:
    """Yield a span with its usage, or with a child span for each model if there are several.

    Each token is counted on exactly one span, so that sums over a trace are right.
    """
    spends = sum_by_model(spends) if len(spends) > 1 else spends
    if len(spends) == 1:
        span.attributes |= _usage(spends[0])
    else:
        for number, spend in enumerate(spends):
            attributes = {
                _OPERATION: "chat",
                _PROVIDER: span.attributes.get(_PROVIDER),
                **_usage(spend),
            }
            part = span.child(f"chat {spend.model}", recorded, attributes)
            part.context = part.context.child(number)  # A model's unpriced part is listed apart.
            part.kind = "CLIENT"
            part.start = span.start
            part.end = span.end
            yield part
    yield span


def format_content(attribute: str, text: str) -> str:
    """Wrap text in the JSON shape that the conventions give this attribute, if any."""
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
        "relay.cost.unknown": True if spend.cost_usd is None else None,
    }
