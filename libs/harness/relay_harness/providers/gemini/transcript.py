"""The files in which Gemini records its conversations, a JSON object on each line."""

from contextlib import suppress
from glob import escape
from pathlib import Path

from relay_harness.providers.gemini.reader import usage_of
from relay_harness.providers.vendor_cli import parse_event
from relay_proto.spend import Spend, Usage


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
    started = ""
    calls: dict[str, tuple[str, Usage]] = {}  # A message is written again whenever it changes.
    with suppress(OSError), path.open("rb") as file:
        for line in file:
            match parse_event(line):
                case {"startTime": str(started)}:
                    pass
                case {"id": id, "timestamp": str(at), "model": str(model), "tokens": dict(n)}:
                    if at >= started:
                        calls[id] = model, usage_of(n["input"], n["cached"], n["total"])
    by_model: dict[str, Usage] = {}
    for model, usage in calls.values():
        by_model[model] = by_model.get(model, Usage()) + usage
    return [Spend(model=model, usage=usage) for model, usage in by_model.items()]
