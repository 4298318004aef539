"""The files in which Gemini records its conversations, a JSON object on each line."""

from collections.abc import Iterable
from contextlib import suppress
from glob import escape
from pathlib import Path

from relay_harness.providers.gemini.reader import usage_of
from relay_harness.providers.vendor_cli import Event, parse_event
from relay_proto.spend import Spend, by_model


def find(user_folder: Path, session: str | None) -> Path | None:
    if not session:
        return None
    for path in user_folder.glob(f"tmp/*/chats/session-*-{escape(session[:8])}.jsonl"):
        with suppress(OSError), path.open("rb") as file:
            if (parse_event(file.readline()) or {}).get("sessionId") == session:
                return path
    return None


def spend(user_folder: Path, session: str | None) -> list[Spend]:
    """Of the calls that were answered in this session, without those that it took over."""
    path = find(user_folder, session)
    if not path:
        return []
    with suppress(OSError), path.open("rb") as file:
        return spend_in(filter(None, map(parse_event, file)))
    return []


def spend_in(records: Iterable[Event], started: str = "") -> list[Spend]:
    calls: dict[str, Spend] = {}  # A message is written again whenever it changes.
    for record in records:
        match record:
            case {"startTime": str(at)}:
                started = max(started, at)
            case {"id": id, "timestamp": str(at), "model": str(model), "tokens": dict(n)}:
                if at >= started:
                    usage = usage_of(n["input"], n["cached"], n["total"])
                    calls[id] = Spend(model=model, usage=usage)
    return by_model(calls.values())
