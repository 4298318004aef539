"""Queries on the read models of messages and their deliveries.

Every query is limited to what the caller may see: an agent sees the channels, and the messages that
it has sent or received.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from relay_gateway.calls import Call
from relay_platform.outages import stopping_error
from relay_proto.errors import NotFound
from relay_proto.messages.values import message_stream
from relay_proto.messages.views import MessagePage, MessageView

MIN_POLL_SECONDS = 0.02
MAX_POLL_SECONDS = 0.25

# In these fragments, `m` is the table of messages, `d` that of deliveries, and $1 the workspace.
_TEXT = """coalesce(m.text, (
    SELECT convert_from(string_agg(data, '' ORDER BY number), 'UTF8') FROM blob_chunks b
    WHERE (b.workspace, b.sha256) = (m.workspace, m.blob)))"""
_UNICODE = 'COLLATE "und-x-icu"'
"""In the C locale, `lower` changes only ASCII."""
_FROM_DELIVERIES = "FROM deliveries d WHERE (d.workspace, d.message_id) = (m.workspace, m.id)"
_IS_DEAD = "d.state = 'failed' AND d.resent_as IS NULL"
_IS_UNREAD = "(d.state = 'unconfirmed' OR d.state = 'queued' AND d.reason IS NULL)"
"""A queued delivery has a reason only while the loop throttle holds it."""


def _has_open_delivery(condition: str) -> str:
    return (
        "m.id IN (SELECT message_id FROM deliveries d"
        f" WHERE d.workspace = $1 AND d.state <> 'confirmed' AND {condition})"
    )


# The condition for each field of `MessageFilter`, and for `seen_by`. `{0}` stands for its value.
_CONDITIONS = {
    "ids": "m.id = ANY({0})",
    "address": "m.address = {0}",
    "thread": "{0} IN (m.thread, m.id)",
    "search": f"strpos(lower(({_TEXT}) {_UNICODE}), lower({{0}} {_UNICODE})) > 0",
    "unread_by": _has_open_delivery(f"{_IS_UNREAD} AND d.recipient_id = {{0}}"),
    "seen_by": "(m.address ~ '^[#*]' OR m.sender_id = {0}"
    f" OR EXISTS (SELECT {_FROM_DELIVERIES} AND d.recipient_id = {{0}}))",
    "after": "m.position > {0}",
    "before": "m.position < (SELECT position FROM messages WHERE workspace = $1 AND id = {0})",
}


@dataclass(frozen=True)
class MessageFilter:
    """Which messages of the caller's workspace to list. A field that is None matches all."""

    ids: Sequence[str] | None = None
    address: str | None = None
    """A name, a `#channel` or `*`."""
    thread: str | None = None
    search: str | None = None
    unread_by: str | None = None
    """The id of a party that has not confirmed the message."""
    after: int | None = None
    """A position in the log. With none, the newest messages are taken."""
    before: str | None = None
    """The id of a message."""
    dead: bool = False
    """Only dead letters, each with only its failed deliveries."""


async def list_messages(
    call: Call,
    filters: MessageFilter,
    limit: int,
    wait: float = 0,
    is_enough: Callable[[MessagePage], bool] = lambda page: bool(page.messages),
) -> MessagePage:
    """Return a page of messages, oldest first, waiting up to `wait` seconds until `is_enough`.

    The read models give no sign when they grow, so a wait polls, less and less often.
    """
    began = time.monotonic()
    while True:
        page = await _select(call, filters, limit)
        waited = time.monotonic() - began
        if is_enough(page) or waited >= wait:
            return page
        if call.platform.draining:
            raise stopping_error()
        await asyncio.sleep(min(MIN_POLL_SECONDS + waited / 10, MAX_POLL_SECONDS))


async def get_message(call: Call, message_id: str, wait: float = 0) -> MessageView:
    """Return one message, waiting up to `wait` seconds until no delivery is queued or injected."""
    stream = message_stream(call.workspace, message_id)
    if events := await call.platform.log.read_stream(stream.key, 0, 1):
        await call.wait_until_projected(events[0].position)
        page = await list_messages(call, MessageFilter(ids=[message_id]), 1, wait, _is_settled)
        if page.messages:
            return page.messages[0]
    raise NotFound(f"There is no message {message_id!r}. `relay messages` lists them.")


def _is_settled(page: MessagePage) -> bool:
    return all(message.settled for message in page.messages)


async def _select(call: Call, filters: MessageFilter, limit: int) -> MessagePage:
    values = vars(filters) | {"seen_by": call.agent.stream.id if call.agent else None}
    arguments: list[Any] = [call.workspace]
    conditions = ["m.workspace = $1"]
    if filters.dead:
        conditions.append(_has_open_delivery(_IS_DEAD))
    for name, condition in _CONDITIONS.items():
        if values[name] is not None:
            arguments.append(values[name])
            conditions.append(condition.format(f"${len(arguments)}"))
    delivery_condition = _IS_DEAD if filters.dead else "true"
    direction = "DESC" if filters.after is None else "ASC"
    rows = await call.platform.database.fetch(
        f"SELECT m.id, m.position, sender, address AS to, thread, mode, time, {_TEXT} AS text,"
        f" (SELECT json_agg(d ORDER BY recipient) {_FROM_DELIVERIES}"
        f"  AND {delivery_condition}) AS deliveries"
        f" FROM messages m WHERE {' AND '.join(conditions)}"
        f" ORDER BY m.position {direction} LIMIT {limit}",
        *arguments,
    )
    rows.sort(key=lambda row: row["position"])
    messages = [
        MessageView(**{**row, "deliveries": from_json(row["deliveries"] or "[]")}) for row in rows
    ]
    cursor = rows[-1]["position"] if rows else (filters.after or 0)
    return MessagePage(messages=messages, cursor=str(cursor))
