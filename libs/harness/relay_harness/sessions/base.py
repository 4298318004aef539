"""What a session is given, what it tells, and what can be done with it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from relay_harness.sessions.usage_limits import UsageLimit
from relay_host.processes.guardian import Guardian
from relay_proto.agents.values import Activity, TerminalSize, TurnStatus
from relay_proto.messages.values import Receipt
from relay_proto.runs.flow import Billing, PermissionMode
from relay_proto.spend import Spend

MCP_SERVER = "relay"
TOKEN_VARIABLE = "RELAY_TOKEN"


@dataclass(frozen=True)
class Launch:
    """One life of an agent."""

    command: Sequence[str]
    """The program, with a harness's own arguments. For a vendor, just its name."""
    cwd: Path
    env: Mapping[str, str]
    """All of it, with the billing rules applied, and the agent's token in `TOKEN_VARIABLE`."""
    folder: Path
    """Private to the agent, outside its project. It lasts across restarts, and no longer."""
    guardian: Guardian
    life: int = 1
    args: Sequence[str] = ()
    model: str | None = None
    billing: Billing = "subscription"
    permission_mode: PermissionMode | None = None
    trust_cwd: bool = False
    mcp_url: str | None = None
    instructions: str | None = None
    resume: str | None = None
    """The vendor's conversation, from an earlier life."""
    ready: str | None = None
    blocked: str | None = None
    interrupt: str | None = None
    allow_overage: bool = False
    """A subscription may go on past its limit, paying by the token."""
    size: TerminalSize = field(default_factory=TerminalSize)


@dataclass(frozen=True)
class TurnReport:
    status: TurnStatus = "completed"
    input: str | None = None
    """If the vendor tells it. Otherwise the turn gets the text that was last submitted."""
    reply: str | None = None
    error: str | None = None
    spend: Sequence[Spend] = ()
    """Of this turn alone. One with no cost is priced from its tokens."""
    limit: UsageLimit | None = None
    """The limit that the turn has met. The agent should get no input until that resets."""


class Observer(Protocol):
    """Called on the event loop. None of these blocks or raises."""

    def printed(self, data: bytes) -> None:
        """Raw output, once the session's screen has it."""

    def changed(self) -> None:
        """`activity` or `takes_input` may be different."""

    def began(self, conversation_id: str) -> None:
        """From now on, `Launch.resume` can bring this conversation back."""

    def turned(self, turn: TurnReport) -> None:
        """A turn has ended. Told before the session becomes idle."""


class Session(ABC):
    """One process of an agent. Its methods may be called at any time, also before `run`."""

    def __init__(self, launch: Launch, observer: Observer) -> None:
        self.launch, self.observer = launch, observer
        self.activity: Activity = "starting"
        self.reason = ""
        """Why it is blocked."""
        self._limit: UsageLimit | None = None
        self._stopping: asyncio.Task[None] | None = None

    def become(self, activity: Activity, reason: str = "") -> None:
        if (activity, reason) != (self.activity, self.reason):
            self.activity, self.reason = activity, reason
            self.observer.changed()

    def spent_in_turn(self) -> Sequence[Spend]:
        """What has been spent that no `TurnReport` has told yet, call by call if that is known."""
        return ()

    def meet_limit(self, limit: UsageLimit, *, interrupts: bool = False) -> None:
        """Note a limit for the report of the turn under way.

        `interrupts` is for a CLI that would go on past the limit, or wait for it in silence.
        """
        self._limit = limit
        if interrupts:
            self._stopping = asyncio.create_task(self.interrupt())

    def tell_turn(self, turn: TurnReport) -> None:
        """Give the observer a turn that has ended, with the limit that it met."""
        limit, self._limit = turn.limit or self._limit, None
        self.observer.turned(replace(turn, limit=limit))

    def got_tools(self) -> None:  # noqa: B027
        """The CLI has fetched the list of Relay's tools. Most wait for that by themselves."""

    @property
    def is_being_typed_in(self) -> bool:
        """A person has half a line there."""
        return False

    @property
    def takes_input(self) -> bool:
        return self.activity == "idle" and not self.is_being_typed_in

    @abstractmethod
    async def run(self) -> int:
        """Start the process, and give its exit code once all its output is told.

        However this ends, cancelled too, the whole tree has ended. `StepFailureError` says why it
        could not start, or go on.
        """

    @abstractmethod
    async def submit(self, text: str, marker: str) -> Receipt:
        """Give `text` to the agent, once, as one turn. One call at a time.

        `text` is defused, and starts with a header that holds `marker`. Without `takes_input`, it
        is `untyped`. Before `confirmed` is returned the session has become busy. It returns soon
        after the process ends, and never raises.
        """

    @abstractmethod
    async def interrupt(self) -> None:
        """Ask for the end of the turn under way, if there is one. It does not wait for idle."""

    @abstractmethod
    def write(self, keys: bytes) -> None:
        """A person's keys. `LimitExceeded` if too many are waiting for the process to read."""

    @abstractmethod
    def resize(self, size: TerminalSize) -> None: ...

    @property
    @abstractmethod
    def size(self) -> TerminalSize: ...

    @abstractmethod
    def screen(self) -> str:
        """The text on the screen, also after the process has ended."""

    @abstractmethod
    def snapshot(self) -> bytes:
        """What draws the screen, with its modes, as of all that `printed` has been given."""
