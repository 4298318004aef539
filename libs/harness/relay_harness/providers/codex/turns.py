"""A turn of Codex, from the notifications of its app-server."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

from relay_harness.providers.codex.reader import RATE_LIMITED, reset_time, usage_of
from relay_harness.providers.environment import zone_of
from relay_harness.providers.vendor_cli import TRACE_CHARACTERS, Event, tool_line
from relay_harness.sessions.base import TurnReport
from relay_harness.sessions.usage_limits import UsageLimit
from relay_proto.spend import Spend

_COUNTS = ("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens")


def with_limit(turn: TurnReport, env: Mapping[str, str]) -> TurnReport:
    """Add the limit that the turn's error tells of, if it tells of one."""
    if not (turn.error and RATE_LIMITED.match(turn.error)):
        return turn
    resets_at = reset_time(turn.error, datetime.now(UTC), zone_of(env))
    return replace(turn, limit=UsageLimit(turn.error, resets_at))


class ServerTurn:
    def __init__(self, id: str, model: str) -> None:
        self.id, self._model = id, model
        self.changes: dict[object, str] = {}
        """By item. A request to approve them names only the item."""
        self._reply: str | None = None
        self.calls: list[Spend] = []

    def read(self, method: str, params: Event) -> str | None:
        """A line for the transcript, if it is worth one."""
        match method, params.get("item", params):
            case "item/completed", {"type": "agentMessage", "text": str(text)}:
                self._reply = text
                return text
            case "item/started", {"type": "commandExecution", "command": str(command)}:
                return f"> {command[:TRACE_CHARACTERS]}"
            case "item/started", {"type": "fileChange", "id": id, "changes": list(changes)}:
                self.changes[id] = "\n".join(str(change.get("path")) for change in changes)
                return tool_line("patch", changes)
            case "item/started", {"type": "mcpToolCall", "server": server, "tool": tool} as call:
                return tool_line(f"{server}.{tool}", call.get("arguments"))
            case "error", {"willRetry": True, "error": {"message": str(message)}}:
                return message
            case "model/rerouted", {"toModel": str(model)}:
                self._model = model
        return None

    def count(self, call: Event) -> None:
        """Each call stays apart, since a long context has a higher price."""
        usage = usage_of(*(call.get(name) or 0 for name in _COUNTS))
        self.calls.append(Spend(model=self._model, usage=usage))

    def report(self, ended: Event) -> TurnReport:
        match ended:
            case {"status": "completed" | "interrupted" as status}:
                return TurnReport(status, reply=self._reply, spend=self.calls)
        error = (ended.get("error") or {}).get("message")
        return TurnReport("failed", reply=self._reply, error=error, spend=self.calls)
