"""Queries on the read models of messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from relay_platform.postgres.database import Database
from relay_proto.messages.views import MessagePage, MessageView

_TEXT = """coalesce(m.text, (
    SELECT convert_from(string_agg(data, '' ORDER BY number), 'UTF8') FROM blob_chunks b
    WHERE (b.workspace, b.sha256) = (m.workspace, m.blob)))"""
_ANY_LANGUAGE = 'COLLATE "und-x-icu"'
"""In the C locale, `lower` changes only ASCII."""
_ITS_DELIVERIES = "FROM deliveries d WHERE (d.workspace, d.message_id) = (m.workspace, m.id)"
_DEAD = "d.state = 'failed' AND d.resent_as IS NULL"
_UNREAD = "(d.state = 'unconfirmed' OR d.state = 'queued' AND d.reason IS NULL)"
"""What is queued has a reason only while the brake holds it."""
_OPEN = """m.id IN (SELECT message_id FROM deliveries d
    WHERE d.workspace = $1 AND d.state <> 'confirmed' AND"""
_TESTS = {
    "ids": "m.id = ANY({0})",
    "address": "m.address = {0}",
    "thread": "{0} IN (m.thread, m.id)",
    "search": f"strpos(lower(({_TEXT}) {_ANY_LANGUAGE}), lower({{0}} {_ANY_LANGUAGE})) > 0",
    "unread_by": f"{_OPEN} {_UNREAD} AND d.recipient_id = {{0}})",
    "seen_by": "(m.address ~ '^[#*]' OR m.sender_id = {0}"
    f" OR EXISTS (SELECT {_ITS_DELIVERIES} AND d.recipient_id = {{0}}))",
    "after": "m.position > {0}",
    "before": "m.position < (SELECT position FROM messages WHERE workspace = $1 AND id = {0})",
}


@dataclass(frozen=True)
class Selection:
    workspace: str
    ids: Sequence[str] | None = None
    address: str | None = None
    thread: str | None = None
    search: str | None = None
    unread_by: str | None = None
    seen_by: str | None = None
    """An agent sees the channels, and what it has sent or got."""
    after: int | None = None
    """Without it, the newest are taken."""
    before: str | None = None
    """A message's id."""
    dead: bool = False


async def messages(database: Database, selection: Selection, limit: int) -> MessagePage:
    arguments: list[Any] = [selection.workspace]
    tests = ["m.workspace = $1", *[f"{_OPEN} {_DEAD})"] * selection.dead]
    for field, test in _TESTS.items():
        if (value := getattr(selection, field)) is not None:
            arguments.append(value)
            tests.append(test.format(f"${len(arguments)}"))
    rows = await database.fetch(
        f"SELECT m.id, m.position, sender, address AS to, thread, mode, time, {_TEXT} AS text,"
        f" (SELECT json_agg(d ORDER BY recipient) {_ITS_DELIVERIES}"
        f"  AND {_DEAD if selection.dead else 'true'}) AS deliveries"
        f" FROM messages m WHERE {' AND '.join(tests)}"
        f" ORDER BY m.position {'DESC' if selection.after is None else ''} LIMIT {limit}",
        *arguments,
    )
    rows.sort(key=lambda row: row["position"])
    return MessagePage(
        messages=[
            MessageView(**{**r, "deliveries": from_json(r["deliveries"] or "[]")}) for r in rows
        ],
        cursor=str(rows[-1]["position"] if rows else selection.after or 0),
    )
