"""An agent, as the program that spawned it or looked it up holds it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from relay.agents.callbacks import LOGGER, Callback, CallbackQueue
from relay.agents.client import AgentClient, require_reached
from relay.caller import GRACE_SECONDS
from relay.messages.client import Message, MessageClient
from relay_proto import jsontext
from relay_proto.agents.events import (
    AgentBlocked,
    AgentBusy,
    AgentCrashed,
    AgentIdle,
    AgentReady,
    AgentReleased,
    AgentStarted,
    IncarnationEnded,
    TurnEnded,
)
from relay_proto.agents.values import AgentStatus
from relay_proto.agents.views import AgentView, AgentWaitCondition, SubmittedResult, TurnView
from relay_proto.errors import InvalidResult
from relay_proto.faults import faults_of
from relay_proto.messages.values import DeliveryMode
from relay_proto.spend import SpendTotal, Usage
from relay_proto.streams import Event

if TYPE_CHECKING:
    from relay_flows.schemas.value_type import ValueType


@dataclass(frozen=True)
class AgentResult:
    agent: "Agent"
    data: Any
    """Of the schema's type, for whoever gave the schema. Otherwise, as JSON has it."""
    final: bool
    metadata: dict[str, Any] | None

    @property
    def name(self) -> str:
        return self.agent.name


class ResultContract:
    """What a spawn's `result` asked for."""

    def __init__(self, typed: "ValueType | None" = None, on_result: Callback | None = None) -> None:
        self.typed = typed
        self.on_result = CallbackQueue(on_result) if on_result else None
        self._final_was_told = False

    def read(self, agent: "Agent", submitted: SubmittedResult) -> AgentResult:
        """Convert the result to its type, which may refuse one that had no review."""
        data = submitted.data
        if self.typed and self.typed.adapter:
            try:
                data = self.typed.adapter.validate_json(jsontext.dump(data))
            except ValidationError as error:
                refusal = f"The result of {agent.name} fits its JSON Schema, but not its type:"
                raise InvalidResult(refusal, faults_of(error, "data")) from None
        return AgentResult(agent, data, submitted.final, submitted.metadata)

    def tell(self, agent: "Agent", submitted: SubmittedResult) -> AgentResult:
        """The final one may come both as an event and as an answer, and is told once."""
        try:
            result = self.read(agent, submitted)
        except InvalidResult as error:
            LOGGER.warning("%s", error)
            return ResultContract().read(agent, submitted)
        if self.on_result and not (result.final and self._final_was_told):
            self._final_was_told |= result.final
            self.on_result.put(result)
        return result


class Agent:
    """Its waits read the log, so they work late, side by side, and from any process."""

    def __init__(
        self, mail: MessageClient, view: AgentView, told: Callable[["Agent", int], Awaitable[None]]
    ) -> None:
        """`told` waits until the callbacks have been given its events up to a version."""
        self._agents, self._mail, self._told = AgentClient(mail.caller), mail, told
        self.id, self.name, self.cli, self.runtime = view.id, view.name, view.cli, view.runtime
        self.view = view
        """Only its `status`, `exit_code` and `usage` follow events. `refresh` renews the rest."""
        self.contract = ResultContract()

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, {self.status})"

    @property
    def status(self) -> AgentStatus:
        return self.view.status

    @property
    def exit_code(self) -> int | None:
        return self.view.exit_code

    @property
    def usage(self) -> Usage:
        return self.view.usage

    async def refresh(self) -> AgentView:
        """All that is known of it now, such as its cost, folder, branch and restarts."""
        return self._learn(await self._agents.get(self.id))

    async def wait_for_ready(self, timeout: float | None = None) -> None:
        await self._wait("ready", timeout)

    async def wait_for_idle(self, timeout: float | None = None) -> None:
        """Until it is idle, with no task or message waiting for it."""
        await self._wait("idle", timeout)

    async def wait_for_exit(self, timeout: float | None = None) -> int | None:
        """Gives its exit code. A crash that is followed by a restart does not count."""
        return (await self._wait("exit", timeout)).exit_code

    async def wait_for_result(self, timeout: float | None = None) -> AgentResult:
        """Its final result, once `on_result` has had it."""
        began = asyncio.get_running_loop().time()
        submitted = (await self._wait("result", timeout)).result
        assert submitted
        result = self.contract.read(self, submitted)
        if on_result := self.contract.on_result:
            self.contract.tell(self, submitted)
            try:
                async with asyncio.timeout_at(
                    None if timeout is None else began + timeout + GRACE_SECONDS
                ):
                    await on_result.drain()
            except TimeoutError:
                raise TimeoutError(
                    f"{self.name} has given its result, but on_result still runs after {timeout} s."
                ) from None
        return result

    async def send(
        self, text: str, *, thread: str | None = None, mode: DeliveryMode = "wait"
    ) -> Message:
        """To this very agent, and never to a later one of its name."""
        return await self._mail.send(self.id, text, thread, mode)

    async def output(self) -> str:
        """All that it has printed, with the terminal's escape sequences."""
        return (await self._agents.output(self.id)).decode(errors="replace")

    async def screen(self) -> str:
        return await self._agents.screen(self.id)

    async def write(self, keys: str | bytes) -> None:
        """Type as a person would, with no header. Enter is a carriage return."""
        await self._agents.write(self.id, keys.encode() if isinstance(keys, str) else keys)

    async def resize(self, rows: int, columns: int) -> None:
        await self._agents.resize(self.id, rows, columns)

    async def interrupt(self) -> None:
        """Ask for the end of the turn under way. It does not wait for idle."""
        await self._agents.interrupt(self.id)

    async def join(self, channel: str) -> None:
        await self._mail.set_membership(channel, self.id, joined=True)

    async def leave(self, channel: str) -> None:
        await self._mail.set_membership(channel, self.id, joined=False)

    async def turns(self) -> list[TurnView]:
        return await self._agents.turns(self.id)

    async def release(self) -> None:
        """End it and every process that it started. Releasing it again changes nothing."""
        view = self._learn(await self._agents.release(self.id))
        await self._told(self, view.version)

    async def _wait(self, awaited: AgentWaitCondition, timeout: float | None) -> AgentView:
        view = self._learn(await self._agents.wait(self.id, awaited, timeout))
        if view.reached or view.ended_at:
            await self._told(self, view.version)
        require_reached(view, awaited, timeout)
        return view

    def _learn(self, answer: AgentView) -> AgentView:
        self.view = newer_view(self.view, answer)
        return answer


def newer_view(known: AgentView, answer: AgentView) -> AgentView:
    return answer if answer.version >= known.version else known


def view_after(known: AgentView, event: Event, version: int, at: datetime) -> AgentView | None:
    """None if an event in between is missing, so that only the gateway can tell."""
    if version <= known.version:
        return known
    if version > known.version + 1:
        return None
    return known.model_copy(update={**_changes(known, event, at), "version": version})


def _changes(known: AgentView, event: Event, at: datetime) -> dict[str, Any]:
    match event:
        case AgentStarted():
            return {"exit_code": None}
        case AgentReady() | AgentIdle():
            return {"status": "idle"}
        case AgentBusy():
            return {"status": "busy"}
        case AgentBlocked():
            return {"status": "blocked"}
        case AgentCrashed():
            return {"status": "starting", "exit_code": event.exit_code}
        case IncarnationEnded():
            status = "released" if isinstance(event, AgentReleased) else "exited"
            return {"status": status, "exit_code": event.exit_code, "ended_at": at}
        case TurnEnded():
            return {"usage": known.usage + SpendTotal.of(event.spend).usage}
    return {}
