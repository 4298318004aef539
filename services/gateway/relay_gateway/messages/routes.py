"""The HTTP routes for messages, dead letters and channels."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Response

from relay_gateway.messages import actions, queries
from relay_gateway.messages.queries import MessageFilter
from relay_gateway.openapi import READS_OWN_WRITES
from relay_gateway.parameters import AgentOrUserCall, Limit, Position, UserCall, WaitSeconds
from relay_proto import http
from relay_proto.agents.values import ChannelName
from relay_proto.errors import InvalidRequest, Lagging
from relay_proto.fields import Label, Name
from relay_proto.messages.commands import CreateChannel
from relay_proto.messages.requests import (
    BatchRequest,
    ChannelRequest,
    ReadRequest,
    ResendRequest,
    SendRequest,
)
from relay_proto.messages.values import NOTICES_SUBSCRIBER, ThreadId
from relay_proto.messages.views import ChannelList, MessagePage, MessageView, SendReceipt, SentBatch
from relay_proto.model import Slug
from relay_proto.streams import Done

message_router = APIRouter(prefix="/v1", tags=["messages"])

_Inbox = Annotated[Name | None, Query(description="What this reader has not confirmed, or `me`.")]


@message_router.post("/messages", status_code=201, response_model=SendReceipt)
async def send_message(body: SendRequest, call: AgentOrUserCall) -> Response:
    """Send a message. Once this has answered, it is stored in each recipient's mailbox."""
    return call.reply(await actions.send_message(call, body), 201)


@message_router.post("/messages/batch", response_model=SentBatch)
async def send_messages(body: BatchRequest, call: AgentOrUserCall) -> Response:
    """Send several messages. Each is stored or refused by itself, and in no set order."""
    response = call.reply(await actions.send_batch(call, body.messages))
    response.headers[http.POSITION] = str(await call.platform.log.head())
    return response


@message_router.get("/messages", openapi_extra=READS_OWN_WRITES)
async def list_messages(
    call: AgentOrUserCall,
    channel: ChannelName | None = None,
    thread: ThreadId | None = None,
    search: Label | None = None,
    inbox: _Inbox = None,
    after: Position = None,
    limit: Limit = 50,
    wait: WaitSeconds = 0,
) -> MessagePage:
    """List messages. With no `after`, these are the newest, but an inbox begins with its oldest."""
    reader = actions.acting_party(call, inbox) if inbox else None
    if reader and reader.is_agent:
        if channel or thread or search:
            raise InvalidRequest("An agent's inbox is read whole. Leave out the other filters.")
        return await actions.fetch_messages(call, limit, wait)
    await call.read_own_writes()
    filters = MessageFilter(
        address=f"#{channel}" if channel else None,
        thread=thread,
        search=search,
        unread_by=reader.id if reader else None,
        after=(after or 0) if reader else after,
    )
    return await queries.list_messages(call, filters, limit, wait)


@message_router.post("/messages/read")
async def confirm_messages(body: ReadRequest, call: AgentOrUserCall) -> Done:
    """Confirm that messages have been read, which takes them out of the reader's inbox."""
    reader = actions.acting_party(call, body.reader)
    await actions.confirm_messages(call, reader, body.message_ids)
    return Done()


@message_router.get("/messages/{message_id}")
async def get_message(
    message_id: Slug, call: AgentOrUserCall, wait: WaitSeconds = 0
) -> MessageView:
    """Get a message. With `wait`, answer once no delivery is queued or injected, or time is up."""
    return await queries.get_message(call, message_id, wait)


@message_router.get("/dead-letters", openapi_extra=READS_OWN_WRITES)
async def list_dead_letters(
    call: UserCall, after: Position = None, limit: Limit = 200
) -> MessagePage:
    """List dead letters, each with the deliveries that have failed and were not sent again."""
    # The router makes an agent's dead letters only once it has heard of the agent's end.
    with suppress(Lagging):
        await call.wait_until_projected(subscriber=NOTICES_SUBSCRIBER)
    await call.read_own_writes()
    return await queries.list_messages(call, MessageFilter(after=after or 0, dead=True), limit)


@message_router.post("/dead-letters/resend", status_code=201, response_model=SendReceipt)
async def resend_dead_letter(body: ResendRequest, call: UserCall) -> Response:
    """Send a dead letter as a new message, to whoever has the recipient's name now."""
    return call.reply(await actions.resend_dead_letter(call, body), 201)


@message_router.put("/people/{name}")
async def add_person(name: Name, call: UserCall) -> Done:
    """Give a person or a program a mailbox. Sending or spawning under that name does so too."""
    await actions.add_person(call, name)
    return Done()


@message_router.get("/channels")
async def list_channels(call: AgentOrUserCall) -> ChannelList:
    """List the channels, with their members."""
    return await actions.list_channels(call)


@message_router.post("/channels", response_model=Done)
async def create_channel(body: ChannelRequest, call: AgentOrUserCall) -> Response:
    """Create a channel."""
    return call.reply(await call.send(CreateChannel(channel=body.name), call.workspace))


@message_router.put("/channels/{channel}/members/{member}", response_model=Done)
async def join_channel(channel: ChannelName, member: Name, call: AgentOrUserCall) -> Response:
    """Add a member to a channel. An agent may add only itself."""
    return call.reply(await actions.set_membership(call, channel, member, joined=True))


@message_router.delete("/channels/{channel}/members/{member}", response_model=Done)
async def leave_channel(channel: ChannelName, member: Name, call: AgentOrUserCall) -> Response:
    """Remove a member from a channel. An agent may remove only itself."""
    return call.reply(await actions.set_membership(call, channel, member, joined=False))
