"""`Agent`, the handle through which a program steers one agent and gets its result.

A handle learns of its agent both from the gateway's answers and from the feed of events. The two
can overtake each other, so `newer_view` and `view_after` let the higher version win.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from relay.agents.callbacks import Callback, CallbackQueue
from relay.agents.client import AgentClient, require_reached
from relay.caller import GRACE_SECONDS
from relay.connection import LOGGER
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
    """A result that an agent has submitted."""

    agent: "Agent"
    """The agent that submitted the result."""
    data: Any
    """The result: of the schema's type in the program that gave the schema, and else JSON data."""
    final: bool
    """False for an interim result, after which the agent may submit another."""
    metadata: dict[str, Any] | None
    """Any further facts that the agent submitted with the result."""

    @property
    def name(self) -> str:
        """The agent's name."""
        return self.agent.name


class ResultContract:
    """What the `result` option of a spawn asked for: a type, and a callback."""

    def __init__(
        self, result_type: "ValueType | None" = None, on_result: Callback | None = None
    ) -> None:
        self.result_type = result_type
        self.on_result = CallbackQueue(on_result) if on_result else None
        self._final_was_reported = False

    def convert(self, agent: "Agent", submitted: SubmittedResult) -> AgentResult:
        """Convert a result to its type. The type may refuse a result that had no review."""
        data = submitted.data
        if self.result_type and self.result_type.adapter:
            try:
                data = self.result_type.adapter.validate_json(jsontext.dump(data))
            except ValidationError as error:
                refusal = f"The result of {agent.name} fits its JSON Schema, but not its type:"
                raise InvalidResult(refusal, faults_of(error, "data")) from None
        return AgentResult(agent, data, submitted.final, submitted.metadata)

    def report(self, agent: "Agent", submitted: SubmittedResult) -> AgentResult:
        """Convert a result, and pass it to `on_result`. Only log one that the type refuses.

        The final result may come both as an event and as an answer, and is passed on once.
        """
        try:
            result = self.convert(agent, submitted)
        except InvalidResult as error:
            LOGGER.warning("%s", error)
            return AgentResult(agent, submitted.data, submitted.final, submitted.metadata)
        is_repeat = result.final and self._final_was_reported
        if self.on_result and not is_repeat:
            self._final_was_reported |= result.final
            self.on_result.put(result)
        return result


class Agent:
    """A handle on one agent, from `AgentRelay.spawn_agent`, `agent` or `agents`.

    Its waits read the log, so they work late, side by side, and from any process. Each takes a
    `timeout` in seconds, or None for no limit, and raises `TimeoutError` when that has passed. If
    the agent ends first, a wait raises `AgentEnded` at once, with the agent's last screen.
    """

    def __init__(
        self,
        messages: MessageClient,
        view: AgentView,
        wait_for_callbacks: Callable[["Agent", int], Awaitable[None]],
    ) -> None:
        self._agents = AgentClient(messages.caller)
        self._messages = messages
        self._wait_for_callbacks = wait_for_callbacks
        self.id = view.id
        """The agent's id, which no other agent ever has."""
        self.name = view.name
        """The agent's name. A later agent may take the name once this one has ended."""
        self.cli = view.cli
        """The program that the agent runs."""
        self.runtime = view.runtime
        """`pty` for an agent in a terminal, or `headless`."""
        self.view = view
        """The last known state. `status`, `exit_code` and `usage` follow the agent's events, and
        `refresh` renews the rest."""
        self.contract = ResultContract()
        """What the `result` option of `spawn_agent` asked for. Only the SDK uses it."""

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, {self.status})"

    @property
    def status(self) -> AgentStatus:
        """One of `starting`, `idle`, `busy`, `blocked`, `exited` and `released`."""
        return self.view.status

    @property
    def exit_code(self) -> int | None:
        """The exit code of the agent's process, or None while the process runs."""
        return self.view.exit_code

    @property
    def usage(self) -> Usage:
        """The tokens that the agent's finished turns have used."""
        return self.view.usage

    async def refresh(self) -> AgentView:
        """Fetch all that is known of the agent, such as its cost, folder, branch and restarts."""
        return self._update_view(await self._agents.get(self.id))

    async def wait_for_ready(self, timeout: float | None = None) -> None:
        """Wait until the agent has started and takes input."""
        await self._wait("ready", timeout)

    async def wait_for_idle(self, timeout: float | None = None) -> None:
        """Wait until the agent is idle, with no task or message waiting for it."""
        await self._wait("idle", timeout)

    async def wait_for_exit(self, timeout: float | None = None) -> int | None:
        """Wait until the agent has ended, and return its exit code.

        A crash that is followed by a restart does not count.
        """
        return (await self._wait("exit", timeout)).exit_code

    async def wait_for_result(self, timeout: float | None = None) -> AgentResult:
        """Wait for the agent's final result, and return it once `on_result` has had it.

        Raises:
            AgentEnded: The agent ended without a final result.
            InvalidResult: The result fits its JSON Schema, but its type refuses it.
            TimeoutError: The result did not come within `timeout` seconds.
        """
        began = asyncio.get_running_loop().time()
        submitted = (await self._wait("result", timeout)).result
        assert submitted
        result = self.contract.convert(self, submitted)
        if on_result := self.contract.on_result:
            self.contract.report(self, submitted)
            deadline = None if timeout is None else began + timeout + GRACE_SECONDS
            try:
                async with asyncio.timeout_at(deadline):
                    await on_result.drain()
            except TimeoutError:
                raise TimeoutError(
                    f"{self.name} has given its result, but on_result still runs after {timeout} s."
                ) from None
        return result

    async def send(
        self, text: str, *, thread: str | None = None, mode: DeliveryMode = "wait"
    ) -> Message:
        """Send a message to this very agent, and never to a later agent of the same name.

        The arguments and the errors are those of `AgentRelay.send`.
        """
        return await self._messages.send(self.id, text, thread, mode)

    async def output(self) -> str:
        """Return all that the agent has printed, with the terminal's escape sequences."""
        return (await self._agents.output(self.id)).decode(errors="replace")

    async def screen(self) -> str:
        """Return the text on the agent's screen, also after the agent has ended."""
        return await self._agents.screen(self.id)

    async def write(self, keys: str | bytes) -> None:
        """Type keys as a person would, for example to answer a dialog.

        No message header is added. Enter is a carriage return.
        """
        await self._agents.write(self.id, keys.encode() if isinstance(keys, str) else keys)

    async def resize(self, rows: int, columns: int) -> None:
        """Set the size of the agent's terminal, which starts at 40 rows and 120 columns."""
        await self._agents.resize(self.id, rows, columns)

    async def interrupt(self) -> None:
        """Ask the agent to end its current turn. This does not wait until it is idle."""
        await self._agents.interrupt(self.id)

    async def join(self, channel: str) -> None:
        """Have a channel's posts reach the agent. A new channel is created."""
        await self._messages.set_membership(channel, self.id, joined=True)

    async def leave(self, channel: str) -> None:
        """Stop a channel's posts from reaching the agent."""
        await self._messages.set_membership(channel, self.id, joined=False)

    async def turns(self) -> list[TurnView]:
        """Return the agent's finished turns, each with its input, reply and usage."""
        return await self._agents.turns(self.id)

    async def release(self) -> None:
        """End the agent and the processes that it started, and wait until they have ended.

        Releasing it again changes nothing.
        """
        view = self._update_view(await self._agents.release(self.id))
        await self._wait_for_callbacks(self, view.version)

    async def _wait(self, awaited: AgentWaitCondition, timeout: float | None) -> AgentView:
        view = self._update_view(await self._agents.wait(self.id, awaited, timeout))
        if view.reached or view.ended_at:
            await self._wait_for_callbacks(self, view.version)
        require_reached(view, awaited, timeout)
        return view

    def _update_view(self, answer: AgentView) -> AgentView:
        self.view = newer_view(self.view, answer)
        return answer


def newer_view(known: AgentView, answer: AgentView) -> AgentView:
    """Return whichever of two views of an agent has the higher version."""
    return answer if answer.version >= known.version else known


def view_after(known: AgentView, event: Event, version: int, at: datetime) -> AgentView | None:
    """Return the view after an event, or None if an event in between is missing.

    After such a gap, only the gateway can tell the agent's state.
    """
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
