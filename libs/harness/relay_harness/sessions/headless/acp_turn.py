"""What an ACP agent says during one prompt, as lines for the transcript and a report."""

from relay_harness.providers.vendor_cli import TRACE_CHARACTERS, JsonObject
from relay_harness.sessions.base import TurnReport
from relay_proto.spend import Spend, Usage

SIGNS_OF_WORK = ("user_message_chunk", "agent_message_chunk", "agent_thought_chunk", "tool_call")
STOPPED_EARLY = {
    "max_tokens": "The agent ran out of tokens.",
    "max_turn_requests": "The agent reached its limit of model calls.",
    "refusal": "The agent refused to go on.",
}


class AcpTurn:
    def __init__(self) -> None:
        self.is_cancelled = False
        self._reply = ""
        """Since the last tool call."""
        self._unshown = ""
        self._calls: dict[str, dict[str, object]] = {}

    def call(self, update: JsonObject) -> JsonObject:
        """A tool call's title and name so far. An update holds only the fields that changed."""
        id = update.get("toolCallId")
        known = self._calls.setdefault(id, {}) if isinstance(id, str) else {}
        known |= {field: update[field] for field in ("title", "name") if update.get(field)}
        return known

    def read(self, update: JsonObject) -> list[str]:
        call = self.call(update)
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._reply += text
                *lines, self._unshown = (self._unshown + text).split("\n")
                return lines
            case {"sessionUpdate": "tool_call"}:
                self._reply = ""
                return [*self.rest(), f"> {title_of(call)[:TRACE_CHARACTERS]}"]
            case {"sessionUpdate": "tool_call_update", "status": "failed"}:
                return ["> The call failed."]
        return []

    def rest(self) -> list[str]:
        """The line that has had no end."""
        line, self._unshown = self._unshown, ""
        return [line] if line else []

    def answered(self, response: JsonObject) -> TurnReport:
        reason, reply = str(response.get("stopReason")), self._reply or None
        if reason == "cancelled" or (self.is_cancelled and not reply):
            return TurnReport("interrupted", reply=reply)
        if reason in STOPPED_EARLY:
            return self.failed(STOPPED_EARLY[reason])
        return TurnReport(reply=reply)

    def failed(self, error: str) -> TurnReport:
        return TurnReport("failed", reply=self._reply or None, error=error)


def title_of(call: JsonObject) -> str:
    return str(call.get("title") or call.get("name") or "a tool")


def spend_of(
    model: str, response: JsonObject, cost_usd: float | None, total_has_thoughts: bool = True
) -> list[Spend]:
    usage = _usage(response.get("usage"), total_has_thoughts)
    if usage == Usage() and not cost_usd:
        return []
    return [Spend(model=model, usage=usage, cost_usd=cost_usd or None)]


def _usage(given: object, total_has_thoughts: bool) -> Usage:
    """Input may hold the cached tokens, and output the thoughts. The total shows which do."""
    fields = given if isinstance(given, dict) else {}
    names = ("input", "output", "thought", "cachedRead", "cachedWrite", "total")
    counts = (fields.get(f"{name}Tokens") for name in names)
    input, output, thought, read, written, total = (n if type(n) is int else 0 for n in counts)
    cached = read + written
    counted_twice = input + output + thought * total_has_thoughts + cached - total
    if total_has_thoughts and counted_twice in (thought, thought + cached) and thought <= output:
        output, counted_twice = output - thought, counted_twice - thought
    if counted_twice > 0:
        input = max(input - cached, 0)
    return Usage(
        input_tokens=input,
        output_tokens=output + thought,
        cache_read_tokens=read,
        cache_creation_tokens=written,
    )
