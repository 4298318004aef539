"""The file in which Codex keeps a conversation, and the turns in it."""

import glob
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from relay_harness.providers.codex.reader import usage_of
from relay_harness.providers.vendor_cli import Event
from relay_harness.sessions.base import TurnReport
from relay_proto.spend import Spend

WORDS = (b'"task_', b'"turn_aborted"', b'"UserMessage"', b'"token_usage_record"')
_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_ID_CHARACTERS = 36


def find(home: Path, id: str) -> Path | None:
    """By the id, or its start. The file is made when the first turn begins."""
    return next(home.glob(f"sessions/*/*/*/rollout-*-{glob.escape(id)}*.jsonl"), None)


def id_of(rollout: Path) -> str:
    return rollout.stem[-_ID_CHARACTERS:]


class Turns:
    """It does no I/O. What was written before `since` is the past of a resumed conversation."""

    def __init__(self, since: datetime) -> None:
        self._since = since.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.last_prompt = ""
        self.open: TurnReport | None = None

    def read(self, entry: Event) -> TurnReport | None:
        """The turn that `entry` ends."""
        turn = self.open
        payload = entry.get("payload") or {}
        match payload:
            case {"type": "task_started"} if str(entry.get("timestamp")) >= self._since:
                self.open = TurnReport("interrupted", input="")
                return turn
            case {"item": {"type": "UserMessage", "content": list(parts)}} if turn:
                self.last_prompt = "".join(part.get("text", "") for part in parts)
                self.open = replace(turn, input=f"{turn.input}\n{self.last_prompt}".strip())
            case {"model": str(model), "usage": dict(counts)} if turn:
                call = Spend(model=model, usage=usage_of(*(counts.get(n) or 0 for n in _COUNTS)))
                self.open = replace(turn, spend=(*turn.spend, call))
            case {"type": "task_complete", "error": {"message": str(error)}} if turn:
                self.open = replace(turn, status="failed", error=error)
                return self.close()
            case {"type": "task_complete"} if turn:
                reply = payload.get("last_agent_message")
                self.open = replace(turn, status="completed", reply=reply)
                return self.close()
            case {"type": "turn_aborted"}:
                return self.close()
        return None

    def close(self) -> TurnReport | None:
        turn, self.open = self.open, None
        return turn
