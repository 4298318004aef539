"""Follows the turns of a Claude that runs in a terminal, for `terminal.py`.

Claude's hooks say when a turn begins and ends. Its transcript, a file of JSON lines that it writes
a little later, has the tokens.
"""

import glob
import re
from collections import deque
from dataclasses import replace
from pathlib import Path

from relay_harness.providers.claude.agent import usage_limit_from
from relay_harness.providers.claude.reader import SpendCounter
from relay_harness.providers.claude.settings import config_folder
from relay_harness.providers.vendor_cli import JsonObject
from relay_harness.sessions.base import TurnReport, UsageLimit
from relay_harness.sessions.launch import LaunchSpec
from relay_harness.sessions.pty.cli_events import JsonLinesTail
from relay_proto.spend import Spend

HOOK_EVENTS = ("SessionStart", "UserPromptSubmit", "Stop", "StopFailure")
_ENTRY_MARKERS = (b'"usage"', b"stop_hook_summary")
_AGENT_TASKS = ("subagent", "workflow")
_PASTE_TAG = re.compile(r'\n*</?pasted_content id="\w+">\n*')


class ClaudeTranscriptTail:
    """Reads what is appended to a conversation's transcript, and to those of its subagents."""

    def __init__(self, path: Path) -> None:
        self._main = JsonLinesTail(path, from_end=True)
        self._subagents = {
            file: JsonLinesTail(file, from_end=True) for file in self._subagent_files()
        }

    def read(self) -> list[JsonObject]:
        """Return the new entries. This blocks.

        The subagents' entries come first, so that they count for a turn that has just ended.
        """
        tails = [
            self._subagents.setdefault(file, JsonLinesTail(file)) for file in self._subagent_files()
        ]
        return [entry for tail in (*tails, self._main) for entry in tail.read(*_ENTRY_MARKERS)]

    def _subagent_files(self) -> list[Path]:
        return list(self._main.path.with_suffix("").glob("subagents/**/agent-*.jsonl"))


def has_conversation(launch: LaunchSpec, id: str) -> bool:
    """Return whether Claude has a transcript of the conversation, with a prompt in it."""
    projects = config_folder(launch.cwd, launch.env) / "projects"
    files = projects.glob(f"*/{glob.escape(id)}.jsonl")
    return any(
        entry.get("type") == "user"
        for file in files
        for entry in JsonLinesTail(file).read(b'"user"')
    )


class ClaudeTurnTracker:
    """Builds turn reports from hooks and transcript entries. It does no I/O.

    No hook reports an interrupt, so a turn counts as interrupted until a hook says otherwise.
    """

    def __init__(self) -> None:
        self.last_prompt = ""
        self.has_stopped = False
        """The last turn is over, and left no subagent at work."""
        self._turns: deque[TurnReport] = deque()
        self._spending = SpendCounter()
        self._limit_info: JsonObject = {}

    @property
    def spend(self) -> list[Spend]:
        """The spend of the turns that have not been reported."""
        return self._spending.parts

    @property
    def newest(self) -> TurnReport | None:
        """The newest turn that has not been reported."""
        return self._turns[-1] if self._turns else None

    def read_hook(self, hook: JsonObject) -> None:
        """Begin or end a turn, as the hook's payload says."""
        reply = hook.get("last_assistant_message")
        tasks = hook.get("background_tasks") or ()
        is_stop = hook.get("hook_event_name") in ("Stop", "StopFailure")
        self.has_stopped = is_stop and not any(task.get("type") in _AGENT_TASKS for task in tasks)
        match hook:
            case {"hook_event_name": "UserPromptSubmit", "prompt": str(prompt)}:
                self.last_prompt = _PASTE_TAG.sub("\n", prompt).strip()
                turn = self._pop_open_turn()
                self._turns.append(replace(turn, input=f"{turn.input}\n{self.last_prompt}".strip()))
            case {"hook_event_name": "Stop"}:
                self._turns.append(replace(self._pop_open_turn(), status="completed", reply=reply))
            case {"hook_event_name": "StopFailure"}:
                error = reply or hook.get("error")
                limit = UsageLimit(str(error)) if hook.get("error") == "rate_limit" else None
                self._turns.append(
                    replace(self._pop_open_turn(), status="failed", error=error, limit=limit)
                )

    def read_transcript(self, entry: JsonObject) -> list[TurnReport]:
        """Count an entry's tokens, and return the turns that are now complete.

        Claude writes the transcript late. Once it notes the Stop hook, all calls of that turn are
        there.
        """
        self._spending.read(entry)
        self._limit_info = entry.get("quotaLimits") or self._limit_info
        statuses = [turn.status for turn in self._turns]
        if entry.get("subtype") == "stop_hook_summary" and "completed" in statuses:
            return self._pop_turns(statuses.index("completed") + 1)
        return []

    def close(self) -> list[TurnReport]:
        """Return all the turns that have not been reported, finished or not."""
        return self._pop_turns(len(self._turns))

    def _pop_open_turn(self) -> TurnReport:
        """Take the turn under way, which a prompt typed meanwhile joins, or make a new one."""
        is_under_way = self.newest and self.newest.status == "interrupted"
        return self._turns.pop() if is_under_way else TurnReport("interrupted", input="")

    def _pop_turns(self, count: int) -> list[TurnReport]:
        turns = [self._with_reset_time(self._turns.popleft()) for _ in range(count)]
        if turns:
            turns[-1] = replace(turns[-1], spend=self._spending.parts)
            self._spending = SpendCounter()
        return turns

    def _with_reset_time(self, turn: TurnReport) -> TurnReport:
        """Add the reset time to a turn's limit. Only the transcript has that time."""
        if not turn.limit:
            return turn
        info = self._limit_info
        self._limit_info = {}
        return replace(turn, limit=usage_limit_from(info, turn.limit.said))
