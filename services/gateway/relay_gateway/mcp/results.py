"""What the tools for agents and mail give. A model reads it, so an empty field is left out."""

from typing import Any, NotRequired, TypedDict

from relay_proto.agents.values import AgentStatus


class AgentStanding(TypedDict):
    name: str
    status: AgentStatus


class ListedAgent(AgentStanding):
    cli: str
    model: NotRequired[str]
    spawned_by: NotRequired[str]


class Agents(TypedDict):
    you: str
    agents: list[ListedAgent]


class AgentResult(TypedDict):
    """Once it is `done`, it has `data` and `metadata`. Until then, `status` and `note`."""

    done: bool
    data: NotRequired[Any]
    metadata: NotRequired[dict[str, Any] | None]
    status: NotRequired[AgentStatus]
    note: NotRequired[str]


class ResultTaken(TypedDict):
    accepted: bool
    final: bool


class MessageSent(TypedDict):
    id: str
    recipients: tuple[str, ...]
    note: str


class ShownMessage(TypedDict):
    id: str
    sender: str
    to: str
    thread: NotRequired[str]
    text: str
    time: str


class MessagesFound(TypedDict):
    messages: list[ShownMessage]


class MessagesRead(MessagesFound):
    cursor: NotRequired[int]
    after: NotRequired[int]


class ChannelJoined(TypedDict):
    joined: str


class ChannelLeft(TypedDict):
    left: str
