"""Turns what an ACP agent says during one prompt into lines to show, and a report of the turn.

`AcpSession` makes one `AcpTurn` for each prompt.
"""

from relay_harness.providers.vendor_cli import TRACE_CHARACTERS, JsonObject
from relay_harness.sessions.base import TurnReport
from relay_proto.spend import Spend, Usage

SIGNS_OF_WORK = ("user_message_chunk", "agent_message_chunk", "agent_thought_chunk", "tool_call")
"""The kinds of update that show that the agent has taken a prompt."""
STOPPED_EARLY = {
    "max_tokens": "The agent ran out of tokens.",
    "max_turn_requests": "The agent reached its limit of model calls.",
    "refusal": "The agent refused to go on.",
}


class AcpTurn:
    """The reply and the tool calls of one turn, so far."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._reply = ""
        """What the agent has said since its last tool call."""
        self._partial_line = ""
        self._calls: dict[str, dict[str, object]] = {}

    def call(self, update: JsonObject) -> JsonObject:
        """Return a tool call's title and name so far. An update holds only what has changed."""
        id = update.get("toolCallId")
        known = self._calls.setdefault(id, {}) if isinstance(id, str) else {}
        known |= {field: update[field] for field in ("title", "name") if update.get(field)}
        return known

    def read(self, update: JsonObject) -> list[str]:
        """Take in one `session/update`, and return the lines to show for it."""
        call = self.call(update)
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._reply += text
                *lines, self._partial_line = (self._partial_line + text).split("\n")
                return lines
            case {"sessionUpdate": "tool_call"}:
                self._reply = ""
                return [*self.flush(), f"> {title_of(call)[:TRACE_CHARACTERS]}"]
            case {"sessionUpdate": "tool_call_update", "status": "failed"}:
                return ["> The call failed."]
        return []

    def flush(self) -> list[str]:
        """Return the last line, if it has not been shown for lack of a line break."""
        line = self._partial_line
        self._partial_line = ""
        return [line] if line else []

    def report_of_response(self, response: JsonObject) -> TurnReport:
        """Build the report of a turn from the response to its prompt."""
        reason = str(response.get("stopReason"))
        reply = self._reply or None
        if reason == "cancelled" or (self.is_cancelled and not reply):
            return TurnReport("interrupted", reply=reply)
        if reason in STOPPED_EARLY:
            return self.report_of_error(STOPPED_EARLY[reason])
        return TurnReport(reply=reply)

    def report_of_error(self, error: str) -> TurnReport:
        """Build the report of a turn that failed."""
        return TurnReport("failed", reply=self._reply or None, error=error)


def title_of(call: JsonObject) -> str:
    """Return what to call a tool call on the screen."""
    return str(call.get("title") or call.get("name") or "a tool")


def spend_of(
    model: str, response: JsonObject, cost_usd: float | None, total_has_thoughts: bool = True
) -> list[Spend]:
    """Return a turn's spend from the response to its prompt, or nothing if it reports none."""
    usage = _usage(response.get("usage"), total_has_thoughts)
    if usage == Usage() and not cost_usd:
        return []
    return [Spend(model=model, usage=usage, cost_usd=cost_usd or None)]


def _usage(given: object, total_has_thoughts: bool) -> Usage:
    """Read ACP's token counts, so that no token is counted twice.

    Some agents count cached tokens as input too, and thoughts as output too. The total shows which.
    """
    fields = given if isinstance(given, dict) else {}
    names = ("input", "output", "thought", "cachedRead", "cachedWrite", "total")
    counts = (fields.get(f"{name}Tokens") for name in names)
    input, output, thought, read, written, total = (
        count if type(count) is int else 0 for count in counts
    )
    cached = read + written
    thought_in_total = thought if total_has_thoughts else 0
    counted_twice = input + output + thought_in_total + cached - total
    if total_has_thoughts and counted_twice in (thought, thought + cached) and thought <= output:
        output = output - thought
        counted_twice = counted_twice - thought
    if counted_twice > 0:
        input = max(input - cached, 0)
    return Usage(
        input_tokens=input,
        output_tokens=output + thought,
        cache_read_tokens=read,
        cache_creation_tokens=written,
    )
