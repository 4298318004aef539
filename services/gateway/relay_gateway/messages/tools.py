"""The tools for messages and channels."""

from pydantic import Field
from pydantic_core import to_jsonable_python

from relay_gateway.calls import Call
from relay_gateway.mcp import results
from relay_gateway.mcp.tool import LONGEST_WAIT_SECONDS, Tool, WritingTool
from relay_gateway.messages import actions
from relay_gateway.messages.queries import Selection
from relay_proto.agents.values import ME, ChannelName
from relay_proto.fields import Label
from relay_proto.messages.commands import ListChannels
from relay_proto.messages.requests import SendRequest
from relay_proto.messages.values import DeliveryMode, ThreadId
from relay_proto.messages.views import ChannelList, MessagePage, MessageView
from relay_proto.model import Slug

PAGE = 20
EXCERPT_CHARACTERS = 500


class SendMessage(WritingTool):
    """Send a message to an agent or a person by name, to a #channel, or to * for every agent.

    In a channel, @name also reaches someone who is not a member. An answer arrives in your input
    after your turn ends.
    """

    tool_name = "send_message"
    to: Label
    text: str
    thread: ThreadId | None = Field(
        default=None, description="The id of a message, to reply to it."
    )
    mode: DeliveryMode = Field(
        default="wait", description="`steer` interrupts a recipient that is busy."
    )

    async def run(self, call: Call) -> results.MessageSent:
        sent = await actions.send(call, SendRequest(**self.model_dump(exclude={"request_id"})))
        note = "It is stored. You will be told if it cannot be delivered."
        if sent.held:
            note = (
                f"It is held: you and {', '.join(sent.held)} have answered each other too many "
                "times in a row. The user has been told. Send them no more, and end your turn."
            )
        elif not sent.recipients:
            note = "It is stored, but nobody else is there to get it."
        if sent.failed:
            note = f"It was not sent to {', '.join(sent.failed)}: the mailbox is full. {note}"
        return {"id": sent.id, "recipients": sent.recipients, "note": note}


class ReadMessages(Tool):
    """Read your unread messages, or the history of a channel or a thread, or one message by id.

    Pass the `cursor` of each answer to your next call: that confirms what you were given, and gets
    what follows. A history gives `after` instead, which confirms nothing. If Relay spawned you,
    messages come to you without this.
    """

    tool_name = "read_messages"
    channel: ChannelName | None = None
    thread: ThreadId | None = None
    id: Slug | None = None
    cursor: int = Field(default=0, ge=0, lt=2**53)
    after: int | None = Field(default=None, ge=0, lt=2**53)
    wait: float = Field(default=0, ge=0, description="Seconds to wait for one, up to 50.")

    async def run(self, call: Call) -> results.MessagesRead:
        wait = min(self.wait, LONGEST_WAIT_SECONDS)
        if self.channel or self.thread or self.id:
            page = await self._history(call, wait)
            return {"messages": [_shown(m) for m in page.messages], "after": int(page.cursor)}
        page = await actions.fetch(call, PAGE, wait, self.cursor)
        return {"messages": [_shown(m) for m in page.messages], "cursor": int(page.cursor)}

    async def _history(self, call: Call, wait: float) -> MessagePage:
        await call.until_projected()
        selection = Selection(
            call.workspace,
            ids=[self.id] if self.id else None,
            address=self.channel and f"#{self.channel}",
            thread=self.thread,
            after=self.after,
        )
        return await actions.select(call, selection, PAGE, wait)


class SearchMessages(Tool):
    """Find the newest messages that hold a text, in channels and in your own conversations.

    Long ones are shortened. `read_messages` with an id gives the whole.
    """

    tool_name = "search_messages"
    query: Label
    channel: ChannelName | None = None

    async def run(self, call: Call) -> results.MessagesFound:
        await call.until_projected()
        address = self.channel and f"#{self.channel}"
        page = await actions.select(
            call, Selection(call.workspace, search=self.query, address=address), PAGE
        )
        return {"messages": [_shown(m) | {"text": _excerpt(m.text)} for m in page.messages]}


class ShowChannels(Tool):
    """List the channels, with their members."""

    tool_name = "list_channels"

    async def run(self, call: Call) -> ChannelList:
        return await call.ask(ListChannels(), call.workspace)


class JoinChannel(WritingTool):
    """Join a channel, to get its messages from now on. One that does not exist is made."""

    tool_name = "join_channel"
    channel: ChannelName

    async def run(self, call: Call) -> results.ChannelJoined:
        await actions.set_membership(call, self.channel, ME, joined=True)
        return {"joined": f"#{self.channel}"}


class LeaveChannel(WritingTool):
    """Leave a channel."""

    tool_name = "leave_channel"
    channel: ChannelName

    async def run(self, call: Call) -> results.ChannelLeft:
        await actions.set_membership(call, self.channel, ME, joined=False)
        return {"left": f"#{self.channel}"}


def _shown(message: MessageView) -> results.ShownMessage:
    time = to_jsonable_python(message.time)
    shown = results.ShownMessage(
        id=message.id, sender=message.sender, to=message.to, text=message.text, time=time
    )
    if message.thread:
        shown["thread"] = message.thread
    return shown


def _excerpt(text: str) -> str:
    return text if len(text) <= EXCERPT_CHARACTERS else f"{text[:EXCERPT_CHARACTERS]}…"
