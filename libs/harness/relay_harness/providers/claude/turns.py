"""The turns of a Claude in a terminal, from its hooks and its transcript. It does no I/O."""

import re
from collections import deque
from dataclasses import replace
from datetime import UTC, datetime

from relay_harness.providers.claude.spending import Spending
from relay_harness.providers.vendor_cli import Event
from relay_harness.sessions.base import TurnReport
from relay_harness.sessions.usage_limits import UsageLimit
from relay_proto.spend import Spend

HOOKS = ("SessionStart", "UserPromptSubmit", "Stop", "StopFailure")
TRANSCRIPT_WORDS = (b'"usage"', b"stop_hook_summary")
ON_OVERAGE = 'Claude would go on paying by the token, which needs "allow_overage" in settings.json.'
_AGENT_TASKS = ("subagent", "workflow")
_PASTE_TAG = re.compile(r'\n*</?pasted_content id="\w+">\n*')


def limit_in(info: Event, said: str) -> UsageLimit:
    """Read Claude's `rate_limit_info`. Only a subscription has one."""
    match info:
        case {"status": "rejected", "resetsAt": int(at) | float(at)}:
            return UsageLimit(said, datetime.fromtimestamp(at, UTC))
    return UsageLimit(said)


class Turns:
    """No hook tells of an interrupt, so a turn counts as interrupted until one says otherwise."""

    def __init__(self) -> None:
        self.last_prompt = ""
        self.has_stopped = False
        """The last turn is over, and left no subagent at work."""
        self._turns: deque[TurnReport] = deque()
        self._spending = Spending()
        self._limit_info: Event = {}

    @property
    def spend(self) -> list[Spend]:
        """Of the turns that have not been given out."""
        return self._spending.parts

    @property
    def newest(self) -> TurnReport | None:
        """Of those that have not been given out."""
        return self._turns[-1] if self._turns else None

    def read_hook(self, hook: Event) -> None:
        said, tasks = hook.get("last_assistant_message"), hook.get("background_tasks") or ()
        is_stop = hook.get("hook_event_name") in ("Stop", "StopFailure")
        self.has_stopped = is_stop and not any(task.get("type") in _AGENT_TASKS for task in tasks)
        match hook:
            case {"hook_event_name": "UserPromptSubmit", "prompt": str(prompt)}:
                self.last_prompt = _PASTE_TAG.sub("\n", prompt).strip()
                turn = self._reopen()
                self._turns.append(replace(turn, input=f"{turn.input}\n{self.last_prompt}".strip()))
            case {"hook_event_name": "Stop"}:
                self._turns.append(replace(self._reopen(), status="completed", reply=said))
            case {"hook_event_name": "StopFailure"}:
                error = said or hook.get("error")
                limit = UsageLimit(str(error)) if hook.get("error") == "rate_limit" else None
                self._turns.append(
                    replace(self._reopen(), status="failed", error=error, limit=limit)
                )

    def read_transcript(self, entry: Event) -> list[TurnReport]:
        """Claude writes it late. By its note of the Stop hook, a turn's calls are all there."""
        self._spending.read(entry)
        self._limit_info = entry.get("quotaLimits") or self._limit_info
        statuses = [turn.status for turn in self._turns]
        if entry.get("subtype") == "stop_hook_summary" and "completed" in statuses:
            return self._give_out(statuses.index("completed") + 1)
        return []

    def close(self) -> list[TurnReport]:
        return self._give_out(len(self._turns))

    def _reopen(self) -> TurnReport:
        """The turn under way, which a prompt that was typed meanwhile joins, or else a new one."""
        is_under_way = self.newest and self.newest.status == "interrupted"
        return self._turns.pop() if is_under_way else TurnReport("interrupted", input="")

    def _give_out(self, count: int) -> list[TurnReport]:
        turns = [self._with_reset_time(self._turns.popleft()) for _ in range(count)]
        if turns:
            turns[-1], self._spending = replace(turns[-1], spend=self._spending.parts), Spending()
        return turns

    def _with_reset_time(self, turn: TurnReport) -> TurnReport:
        """The hook tells of a limit, and only the transcript tells when it resets."""
        if not turn.limit:
            return turn
        info, self._limit_info = self._limit_info, {}
        return replace(turn, limit=limit_in(info, turn.limit.said))
