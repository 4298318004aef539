"""Sending and reading, as whoever the call is from."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import starmap

from relay_gateway.calls import Call
from relay_gateway.contents import text_content
from relay_gateway.messages.queries import Selection, messages
from relay_platform.outages import stopping_error
from relay_platform.tasks import wait_for_signal
from relay_proto.agents.values import ME
from relay_proto.errors import (
    Forbidden,
    IdempotencyConflict,
    InvalidRequest,
    NotFound,
    Problem,
    RelayError,
    Unavailable,
)
from relay_proto.messages.commands import (
    AddPerson,
    ConfirmMessages,
    FetchedMessages,
    FetchMessages,
    SendMessage,
    SetMembership,
)
from relay_proto.messages.requests import SendRequest
from relay_proto.messages.values import USER, Party, mailbox_stream
from relay_proto.messages.views import MessagePage, SendReceipt, SentBatch
from relay_proto.streams import Done

LONGEST_PAUSE_SECONDS = 0.25
FETCH_AGAIN_SECONDS = 5


def caller(call: Call, named: str | None = None) -> Party:
    """An agent is always itself. The owner is `user`, or any person or program that it names."""
    if not call.agent:
        return Party.person(USER if named in (None, ME) else str(named))
    if named not in (None, ME) and str(named).casefold() != call.agent.state.name.casefold():
        raise Forbidden(f"You are {call.agent.state.name}, and cannot act as {named!r}.")
    return call.agent.party


async def send(call: Call, request: SendRequest) -> SendReceipt:
    if not request.text.strip():
        raise InvalidRequest("The message is empty. Give it a text.")
    command = SendMessage(
        message_id=call.derived_id("message id"),
        sender=caller(call, request.sender),
        to=request.to.strip(),
        text=text_content(request.text, "message"),
        thread=request.thread,
        mode=request.mode,
    )
    await call.platform.blobs.put(call.workspace, [command.text])
    return await call.send(command, call.workspace)


async def send_each(call: Call, requests: Sequence[SendRequest]) -> SentBatch:
    """An outage fails the whole call. Its repeat sends only those that were not stored."""
    content = sha256(await call.request.body()).digest()

    async def send_one(number: int, request: SendRequest) -> SendReceipt | Problem:
        part = Call(call.request, call.derived_id(f"message {number}"), content)
        try:
            return await send(part, request)
        except RelayError as refusal:
            if isinstance(refusal, Unavailable | IdempotencyConflict):
                raise
            return refusal.problem()

    return SentBatch(results=tuple(await asyncio.gather(*starmap(send_one, enumerate(requests)))))


async def add_person(call: Call, name: str) -> None:
    await call.send_aside(AddPerson(name=name))


async def mark_read(call: Call, reader: Party, ids: Sequence[str]) -> None:
    command = ConfirmMessages(party_id=reader.id, message_ids=tuple(ids))
    with suppress(NotFound):
        if ids:
            await call.send_aside(command)


async def fetch(call: Call, limit: int, wait: float, cursor: int = 0) -> MessagePage:
    """The caller's mail. The router hands it out first, so that no spawner types it as well."""
    reader, deadline = caller(call).id, time.monotonic() + wait
    fetched = FetchedMessages(message_ids=(), cursor=0)
    with call.gateway.watch.signal(mailbox_stream(call.workspace, reader).key) as grown:
        while True:
            with suppress(NotFound):
                fetched = await call.send_aside(
                    FetchMessages(party_id=reader, limit=limit, cursor=cursor)
                )
            if fetched.message_ids or (left := deadline - time.monotonic()) <= 0:
                break
            await wait_for_signal(grown, min(left, FETCH_AGAIN_SECONDS))
    await call.until_projected()
    ids = fetched.message_ids
    page = await select(call, Selection(call.workspace, ids=ids), len(ids))
    return MessagePage(messages=page.messages, cursor=str(fetched.cursor))


async def set_membership(call: Call, channel: str, member: str, joined: bool) -> Done:
    """The owner may move anyone, and an agent only itself."""
    if call.agent or member == ME:
        party = caller(call, member)
        member = party.id if party.is_agent else party.name
    command = SetMembership(channel=channel, member=member, joined=joined)
    return await call.send(command, call.workspace)


async def select(
    call: Call,
    selection: Selection,
    limit: int,
    wait: float = 0,
    enough: Callable[[MessagePage], bool] = lambda page: bool(page.messages),
) -> MessagePage:
    """The read models give no sign when they grow, so a wait asks again, less and less often."""
    visible = replace(selection, seen_by=call.agent.stream.id if call.agent else None)
    began = time.monotonic()
    while True:
        page = await messages(call.platform.database, visible, limit)
        if enough(page) or (waited := time.monotonic() - began) >= wait:
            return page
        if call.platform.draining:
            raise stopping_error()
        await asyncio.sleep(min(0.02 + waited / 10, LONGEST_PAUSE_SECONDS))
