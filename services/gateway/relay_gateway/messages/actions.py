"""Actions on messages and channels: send, fetch, confirm, resend, join and leave.

The routes, the MCP tools and the console all call these. Commands go to the router, which alone
appends to messages and mailboxes.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from relay_gateway.calls import Call
from relay_gateway.contents import text_content
from relay_gateway.messages.queries import MessageFilter, get_message, list_messages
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
    ListChannels,
    ResendDeadLetter,
    SendMessage,
    SetMembership,
)
from relay_proto.messages.requests import ResendRequest, SendRequest
from relay_proto.messages.values import USER, DeadLetterRef, Party, mailbox_stream
from relay_proto.messages.views import ChannelList, MessagePage, SendReceipt, SentBatch
from relay_proto.streams import Done

POLL_SECONDS = 5
"""How often a waiting fetch asks the router, in case a commit hint was lost."""


def acting_party(call: Call, name: str | None = None) -> Party:
    """Return the party as which the caller sends or reads.

    An agent is always itself. The owner is `user`, or any person or program that `name` gives.
    """
    if name is None or name == ME:
        return call.agent.party if call.agent else Party.person(USER)
    if not call.agent:
        return Party.person(name)
    if name.casefold() != call.agent.state.name.casefold():
        raise Forbidden(f"You are {call.agent.state.name}, and cannot act as {name!r}.")
    return call.agent.party


async def send_message(call: Call, request: SendRequest) -> SendReceipt:
    """Send a message, and return once it is in each recipient's mailbox."""
    if not request.text.strip():
        raise InvalidRequest("The message is empty. Give it a text.")
    command = SendMessage(
        message_id=call.derive_id("message id"),
        sender=acting_party(call, request.sender),
        to=request.to.strip(),
        text=text_content(request.text, "message"),
        thread=request.thread,
        mode=request.mode,
    )
    await call.platform.blobs.put(call.workspace, [command.text])
    return await call.send(command, call.workspace)


async def send_batch(call: Call, requests: Sequence[SendRequest]) -> SentBatch:
    """Send messages concurrently, and return each one's receipt or refusal.

    An outage fails the whole call. Each message has an idempotency key of its own, so a repeat of
    the call sends only the messages that were not stored.
    """
    body_digest = sha256(await call.http_request.body()).digest()

    async def send_one(number: int, request: SendRequest) -> SendReceipt | Problem:
        message_call = Call(call.http_request, call.derive_id(f"message {number}"), body_digest)
        try:
            return await send_message(message_call, request)
        except (Unavailable, IdempotencyConflict):
            raise
        except RelayError as error:
            return error.problem()

    sends = [send_one(number, request) for number, request in enumerate(requests)]
    return SentBatch(results=tuple(await asyncio.gather(*sends)))


async def resend_dead_letter(call: Call, request: ResendRequest) -> SendReceipt:
    """Send a failed delivery again, as a new message."""
    message = await get_message(call, request.message_id)
    has_failed = any(
        delivery.recipient_id == request.recipient_id and delivery.state == "failed"
        for delivery in message.deliveries
    )
    if not has_failed:
        raise NotFound("That is no dead letter. `relay dead-letters` lists them.")
    return await call.send(ResendDeadLetter(letter=DeadLetterRef(**vars(request))), call.workspace)


async def fetch_messages(call: Call, limit: int, wait: float, cursor: int = 0) -> MessagePage:
    """Take messages from the caller's mailbox, waiting up to `wait` seconds for one.

    The router hands them out first, so that no spawner types them as well. Passing the `cursor` of
    the last page confirms that page's messages.
    """
    reader_id = acting_party(call).id
    deadline = time.monotonic() + wait
    fetched = FetchedMessages(message_ids=(), cursor=0)
    with call.gateway.watch.signal(mailbox_stream(call.workspace, reader_id).key) as grown:
        while True:
            with suppress(NotFound):  # The reader has no mailbox yet.
                fetched = await call.send_unkeyed(
                    FetchMessages(party_id=reader_id, limit=limit, cursor=cursor)
                )
            remaining = deadline - time.monotonic()
            if fetched.message_ids or remaining <= 0:
                break
            await wait_for_signal(grown, min(remaining, POLL_SECONDS))
    await call.wait_until_projected()
    ids = fetched.message_ids
    page = await list_messages(call, MessageFilter(ids=ids), limit=len(ids))
    return MessagePage(messages=page.messages, cursor=str(fetched.cursor))


async def confirm_messages(call: Call, reader: Party, ids: Sequence[str]) -> None:
    """Record that a reader has read these messages."""
    if ids:
        with suppress(NotFound):  # The reader has no mailbox yet.
            await call.send_unkeyed(ConfirmMessages(party_id=reader.id, message_ids=tuple(ids)))


async def add_person(call: Call, name: str) -> None:
    """Give a person or a program a mailbox, unless it has one."""
    await call.send_unkeyed(AddPerson(name=name))


async def list_channels(call: Call) -> ChannelList:
    """Ask the router for the workspace's channels and their members."""
    return await call.ask(ListChannels(), call.workspace)


async def set_membership(call: Call, channel: str, member: str, joined: bool) -> Done:
    """Add a member to a channel, or remove one. An owner may move anyone, an agent only itself."""
    if call.agent or member == ME:
        party = acting_party(call, member)
        member = party.id if party.is_agent else party.name
    command = SetMembership(channel=channel, member=member, joined=joined)
    return await call.send(command, call.workspace)
