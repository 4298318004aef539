"""The files in which Claude keeps a conversation."""

import glob
from pathlib import Path

from relay_harness.providers.claude.settings import config_folder
from relay_harness.providers.claude.turns import TRANSCRIPT_WORDS
from relay_harness.providers.vendor_cli import Event
from relay_harness.sessions.base import Launch
from relay_harness.sessions.pty.tail import Tail


class Transcript:
    """What is added from now on, also by subagents."""

    def __init__(self, path: Path) -> None:
        self._main = Tail(path, from_end=True)
        self._subagents = {file: Tail(file, from_end=True) for file in self._subagent_files()}

    def read(self) -> list[Event]:
        """It blocks. The subagents' come first, so as to count for a turn that has just ended."""
        tails = [self._subagents.setdefault(file, Tail(file)) for file in self._subagent_files()]
        return [entry for tail in (*tails, self._main) for entry in tail.read(*TRANSCRIPT_WORDS)]

    def _subagent_files(self) -> list[Path]:
        return list(self._main.path.with_suffix("").glob("subagents/**/agent-*.jsonl"))


def has_conversation(launch: Launch, id: str) -> bool:
    projects = config_folder(launch.cwd, launch.env) / "projects"
    files = projects.glob(f"*/{glob.escape(id)}.jsonl")
    return any(
        entry.get("type") == "user" for file in files for entry in Tail(file).read(b'"user"')
    )
