"""The file of a conversation. Only there does Gemini tell the tokens and errors of every turn."""

from datetime import UTC, datetime
from pathlib import Path

from relay_harness.providers.gemini import transcript
from relay_harness.providers.gemini.settings import user_folder
from relay_harness.providers.vendor_cli import Event
from relay_harness.sessions.base import Launch
from relay_harness.sessions.pty.tail import Tail


def find(launch: Launch, conversation: str | None) -> Path | None:
    return transcript.find(user_folder(launch.cwd, launch.env), conversation)


def new_messages(record: Tail | None) -> list[Event]:
    return list(record.read(b'"timestamp"')) if record else []


def timestamp() -> str:
    """Now, as Gemini writes it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
