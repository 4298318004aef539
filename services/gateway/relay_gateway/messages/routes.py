"""Messages, dead letters and channels."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Response

from relay_gateway.calls import Called, CalledByAnyone
from relay_gateway.messages import actions
from relay_gateway.messages.queries import Selection
from relay_gateway.openapi import READS_OWN_WRITES
from relay_gateway.parameters import Limit, Patience, Position
from relay_proto import http
from relay_proto.agents.values import ChannelName
from relay_proto.errors import InvalidRequest, Lagging, NotFound
from relay_proto.fields import Label, Name
from relay_proto.messages.commands import CreateChannel, ListChannels, ResendDeadLetter
from relay_proto.messages.requests import (
    BatchRequest,
    ChannelRequest,
    ReadRequest,
    ResendRequest,
    SendRequest,
)
from relay_proto.messages.values import NOTICES_SUBSCRIBER, DeadLetterRef, ThreadId, message_stream
from relay_proto.messages.views import ChannelList, MessagePage, MessageView, SendReceipt, SentBatch
from relay_proto.model import Slug
from relay_proto.streams import Done

router = APIRouter(prefix="/v1", tags=["messages"])

Inbox = Annotated[Name | None, Query(description="What this reader has not confirmed, or `me`.")]


@router.post("/messages", status_code=201, response_model=SendReceipt)
async def send_message(body: SendRequest, call: CalledByAnyone) -> Response:
    """Once this has answered, it is stored, in each recipient's mailbox."""
    return call.reply(await actions.send(call, body), 201)


@router.post("/messages/batch", response_model=SentBatch)
async def send_messages(body: BatchRequest, call: CalledByAnyone) -> Response:
    """Each is stored or refused by itself, and in no set order."""
    answer = call.reply(await actions.send_each(call, body.messages))
    answer.headers[http.POSITION] = str(await call.platform.log.head())
    return answer


@router.get("/messages", openapi_extra=READS_OWN_WRITES)
async def list_messages(
    call: CalledByAnyone,
    channel: ChannelName | None = None,
    thread: ThreadId | None = None,
    search: Label | None = None,
    inbox: Inbox = None,
    after: Position = None,
    limit: Limit = 50,
    wait: Patience = 0,
) -> MessagePage:
    """With no `after`, the newest; but an inbox begins with its oldest."""
    if inbox and actions.caller(call, inbox).is_agent:
        if channel or thread or search:
            raise InvalidRequest("An agent's inbox is read whole. Leave out the other filters.")
        return await actions.fetch(call, limit, wait)
    await call.read_own_writes()
    selection = Selection(
        call.workspace,
        address=channel and f"#{channel}",
        thread=thread,
        search=search,
        unread_by=inbox and actions.caller(call, inbox).id,
        after=after or 0 if inbox else after,
    )
    return await actions.select(call, selection, limit, wait)


@router.post("/messages/read")
async def confirm_messages(body: ReadRequest, call: CalledByAnyone) -> Done:
    reader = actions.caller(call, body.reader)
    await actions.mark_read(call, reader, body.message_ids)
    return Done()


@router.get("/messages/{message_id}")
async def get_message(message_id: Slug, call: CalledByAnyone, wait: Patience = 0) -> MessageView:
    """With `wait`, it answers once no delivery is queued or injected, or the time is up."""
    stream = message_stream(call.workspace, message_id)
    for sent in await call.platform.log.read_stream(stream.key, 0, 1):
        await call.until_projected(sent.position)
        selection = Selection(call.workspace, ids=[message_id])
        page = await actions.select(
            call, selection, 1, wait, lambda p: all(m.settled for m in p.messages)
        )
        if page.messages:
            return page.messages[0]
    raise NotFound(f"There is no message {message_id!r}. `relay messages` lists them.")


@router.get("/dead-letters", openapi_extra=READS_OWN_WRITES)
async def list_dead_letters(
    call: Called, after: Position = None, limit: Limit = 200
) -> MessagePage:
    """Each with the deliveries that have failed, and have not been sent again."""
    with suppress(Lagging):  # The router makes them, once it has heard of an agent's end.
        await call.until_projected(subscriber=NOTICES_SUBSCRIBER)
    await call.read_own_writes()
    return await actions.select(call, Selection(call.workspace, after=after or 0, dead=True), limit)


@router.post("/dead-letters/resend", status_code=201, response_model=SendReceipt)
async def resend_dead_letter(body: ResendRequest, call: Called) -> Response:
    """As a new message, to whoever has the recipient's name now."""
    message = await get_message(body.message_id, call)
    if not any(
        d.recipient_id == body.recipient_id and d.state == "failed" for d in message.deliveries
    ):
        raise NotFound("That is no dead letter. `relay dead-letters` lists them.")
    command = ResendDeadLetter(letter=DeadLetterRef(**vars(body)))
    return call.reply(await call.send(command, call.workspace), 201)


@router.put("/people/{name}")
async def add_person(name: Name, call: Called) -> Done:
    """Gives a person or a program a mailbox. So does sending or spawning under that name."""
    await actions.add_person(call, name)
    return Done()


@router.get("/channels")
async def list_channels(call: CalledByAnyone) -> ChannelList:
    return await call.ask(ListChannels(), call.workspace)


@router.post("/channels", response_model=Done)
async def create_channel(body: ChannelRequest, call: CalledByAnyone) -> Response:
    return call.reply(await call.send(CreateChannel(channel=body.name), call.workspace))


@router.put("/channels/{channel}/members/{member}", response_model=Done)
async def join_channel(channel: ChannelName, member: Name, call: CalledByAnyone) -> Response:
    return call.reply(await actions.set_membership(call, channel, member, joined=True))


@router.delete("/channels/{channel}/members/{member}", response_model=Done)
async def leave_channel(channel: ChannelName, member: Name, call: CalledByAnyone) -> Response:
    return call.reply(await actions.set_membership(call, channel, member, joined=False))
