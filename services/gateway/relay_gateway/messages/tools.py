"""The MCP tools with which an agent sends and reads messages, and joins channels.

A tool's docstring is the description that models read. A model also reads each result, so an empty
field is left out.
"""

from typing import NotRequired, TypedDict

from pydantic import Field
from pydantic_core import to_jsonable_python

from relay_gateway.calls import Call
from relay_gateway.mcp.tool import MAX_WAIT_SECONDS, Tool, WritingTool
from relay_gateway.messages import actions, queries
from relay_gateway.messages.queries import MessageFilter
from relay_proto.agents.values import ME, ChannelName
from relay_proto.fields import Label
from relay_proto.messages.requests import SendRequest
from relay_proto.messages.values import DeliveryMode, ThreadId
from relay_proto.messages.views import ChannelList, MessagePage, MessageView
from relay_proto.model import Slug

PAGE_SIZE = 20
EXCERPT_CHARACTERS = 500


class SendResult(TypedDict):
    """The result of `send_message`."""

    id: str
    recipients: tuple[str, ...]
    note: str


class ListedMessage(TypedDict):
    """One message in a tool's result."""

    id: str
    sender: str
    to: str
    thread: NotRequired[str]
    text: str
    time: str


class SearchResult(TypedDict):
    """The result of `search_messages`."""

    messages: list[ListedMessage]


class ReadResult(SearchResult):
    """The result of `read_messages`: with `cursor` for the mailbox, or `after` for a history."""

    cursor: NotRequired[int]
    after: NotRequired[int]


class JoinResult(TypedDict):
    """The result of `join_channel`."""

    joined: str


class LeaveResult(TypedDict):
    """The result of `leave_channel`."""

    left: str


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

    async def run(self, call: Call) -> SendResult:
        request = SendRequest(**self.model_dump(exclude={"request_id"}))
        sent = await actions.send_message(call, request)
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

    async def run(self, call: Call) -> ReadResult:
        wait = min(self.wait, MAX_WAIT_SECONDS)
        if self.channel or self.thread or self.id:
            page = await self._read_history(call, wait)
            return {"messages": _listed(page), "after": int(page.cursor)}
        page = await actions.fetch_messages(call, PAGE_SIZE, wait, self.cursor)
        return {"messages": _listed(page), "cursor": int(page.cursor)}

    async def _read_history(self, call: Call, wait: float) -> MessagePage:
        await call.wait_until_projected()
        filters = MessageFilter(
            ids=[self.id] if self.id else None,
            address=f"#{self.channel}" if self.channel else None,
            thread=self.thread,
            after=self.after,
        )
        return await queries.list_messages(call, filters, PAGE_SIZE, wait)


class SearchMessages(Tool):
    """Find the newest messages that hold a text, in channels and in your own conversations.

    Long ones are shortened. `read_messages` with an id gives the whole.
    """

    tool_name = "search_messages"
    query: Label
    channel: ChannelName | None = None

    async def run(self, call: Call) -> SearchResult:
        await call.wait_until_projected()
        address = f"#{self.channel}" if self.channel else None
        filters = MessageFilter(search=self.query, address=address)
        messages = _listed(await queries.list_messages(call, filters, PAGE_SIZE))
        for message in messages:
            if len(message["text"]) > EXCERPT_CHARACTERS:
                message["text"] = f"{message['text'][:EXCERPT_CHARACTERS]}…"
        return {"messages": messages}


class ListChannels(Tool):
    """List the channels, with their members."""

    tool_name = "list_channels"

    async def run(self, call: Call) -> ChannelList:
        return await actions.list_channels(call)


class JoinChannel(WritingTool):
    """Join a channel, to get its messages from now on. One that does not exist is made."""

    tool_name = "join_channel"
    channel: ChannelName

    async def run(self, call: Call) -> JoinResult:
        await actions.set_membership(call, self.channel, ME, joined=True)
        return {"joined": f"#{self.channel}"}


class LeaveChannel(WritingTool):
    """Leave a channel."""

    tool_name = "leave_channel"
    channel: ChannelName

    async def run(self, call: Call) -> LeaveResult:
        await actions.set_membership(call, self.channel, ME, joined=False)
        return {"left": f"#{self.channel}"}


def _listed(page: MessagePage) -> list[ListedMessage]:
    return [_listed_message(message) for message in page.messages]


def _listed_message(message: MessageView) -> ListedMessage:
    listed = ListedMessage(
        id=message.id,
        sender=message.sender,
        to=message.to,
        text=message.text,
        time=to_jsonable_python(message.time),
    )
    if message.thread:
        listed["thread"] = message.thread
    return listed
