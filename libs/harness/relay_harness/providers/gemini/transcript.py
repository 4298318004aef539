"""Reads the files in which Gemini records its conversations, a JSON object on each line.

Only there does Gemini report the tokens of each call as it goes, and the tokens and errors of a
turn that fails. Prompt steps and both agent sessions use this module.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from glob import escape
from pathlib import Path

from relay_harness.providers.gemini.reader import usage_from_counts
from relay_harness.providers.vendor_cli import JsonObject, parse_json_object
from relay_harness.sessions.pty.cli_events import JsonLinesTail
from relay_proto.spend import Spend


def find_transcript(user_folder: Path, session: str | None) -> Path | None:
    """Return the transcript of a conversation, or None if Gemini does not have it."""
    if not session:
        return None
    for path in user_folder.glob(f"tmp/*/chats/session-*-{escape(session[:8])}.jsonl"):
        with suppress(OSError), path.open("rb") as file:
            if (parse_json_object(file.readline()) or {}).get("sessionId") == session:
                return path
    return None


def undo_abort(user_folder: Path, session: str | None) -> None:
    """Restore the last turn of a Gemini that Relay has ended, so that a retry can go on from it.

    On TERM, Gemini rewinds its conversation to before the prompt, although its edits stay.
    """
    if not (path := find_transcript(user_folder, session)):
        return
    with suppress(OSError), path.open("r+b") as file:
        rewound_at: int | None = None
        offset = 0
        for line in file:
            if line.startswith(b'{"$rewindTo"') and rewound_at is None:
                rewound_at = offset
            elif line.startswith(b'{"id"'):
                rewound_at = None
            offset += len(line)
        if rewound_at is not None:
            file.truncate(rewound_at)


def spend_in(entries: Iterable[JsonObject], started: str = "") -> list[Spend]:
    """Return the model calls in the entries, from the timestamp `started` on."""
    calls = _ModelCalls(started)
    calls.read(entries)
    return calls.spend


class _ModelCalls:
    """Collects the model calls of a transcript, except those of a resumed conversation's past."""

    def __init__(self, started: str = "") -> None:
        self._started = started
        self._by_id: dict[str, Spend] = {}  # A message is written again whenever it changes.

    @property
    def spend(self) -> list[Spend]:
        return list(self._by_id.values())

    def read(self, entries: Iterable[JsonObject]) -> None:
        for entry in entries:
            match entry:
                case {"startTime": str(at)}:
                    self._started = max(self._started, at)
                case {"id": id, "timestamp": str(at), "model": str(model), "tokens": dict(counts)}:
                    if at >= self._started:
                        usage = usage_from_counts(
                            counts["input"], counts["cached"], counts["total"]
                        )
                        self._by_id[id] = Spend(model=model, usage=usage)


class GeminiSpendTail:
    """Follows the calls of a running Gemini, which prints its tokens only with its result."""

    def __init__(self, user_folder: Path) -> None:
        self._user_folder = user_folder
        self._tail: JsonLinesTail | None = None
        self._calls = _ModelCalls()

    def spend(self, session: str | None) -> list[Spend]:
        """Return the conversation's calls so far. This blocks."""
        if not self._tail and (path := find_transcript(self._user_folder, session)):
            self._tail = JsonLinesTail(path)
        if self._tail:
            self._calls.read(self._tail.read(b'"startTime"', b'"tokens"'))
        return self._calls.spend


def read_new_entries(tail: JsonLinesTail | None) -> list[JsonObject]:
    """Return the messages that were appended since the last read, if there is a transcript."""
    return list(tail.read(b'"timestamp"')) if tail else []


def timestamp_now() -> str:
    """Return the current time as Gemini writes it, so that the two compare as text."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
