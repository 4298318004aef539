"""What a program can listen for, and who listens."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from relay.agents.callbacks import Callback, Subscriber
from relay.agents.handle import Agent
from relay_proto.agents.events import (
    AgentBlocked,
    AgentExited,
    AgentIdle,
    AgentReady,
    AgentReleased,
    AgentSpawned,
)
from relay_proto.errors import InvalidRequest, did_you_mean
from relay_proto.messages.values import DeliveryState

BY_EVENT_TYPE = {
    AgentSpawned.type: "agent_spawned",
    AgentReady.type: "agent_ready",
    AgentIdle.type: "agent_idle",
    AgentBlocked.type: "agent_blocked",
    AgentExited.type: "agent_exited",
    AgentReleased.type: "agent_released",
}
RESULT, MESSAGE, DELIVERY = "agent_result", "message", "delivery"
OF_AGENTS = (*BY_EVENT_TYPE.values(), RESULT)


@dataclass(frozen=True)
class AgentEvent:
    type: str
    agent: Agent
    time: datetime
    reason: str | None = None
    """Why it is blocked, or has ended."""
    screen: str | None = None
    exit_code: int | None = None

    @property
    def name(self) -> str:
        return self.agent.name


@dataclass(frozen=True)
class DeliveryEvent:
    message_id: str
    recipient: str
    state: DeliveryState
    reason: str | None = None


def listener_name(given: str) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", given).lower()
    if name not in (names := (*OF_AGENTS, MESSAGE, DELIVERY)):
        raise InvalidRequest(f"There is no event {given!r}.{did_you_mean(name, names)}")
    return name


class Listeners:
    def __init__(self) -> None:
        self._names: dict[Subscriber, str] = {}

    @property
    def subscribers(self) -> list[Subscriber]:
        return list(self._names)

    def add(self, name: str, callback: Callback) -> Callable[[], None]:
        subscriber = Subscriber(callback)
        self._names[subscriber] = name

        def remove() -> None:
            self._names.pop(subscriber, None)
            subscriber.forget()

        return remove

    def want(self, *names: str) -> bool:
        return any(name in names for name in self._names.values())

    def tell(self, name: str, value: object) -> None:
        for subscriber, wanted in self._names.items():
            if wanted == name:
                subscriber.put(value)
