"""What a session is given, what it tells, and what can be done with it."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple, Protocol

from relay_harness.sessions.launch import LaunchSpec
from relay_proto.agents.values import AgentActivity, TerminalSize, TurnStatus
from relay_proto.messages.values import DeliveryReceipt
from relay_proto.spend import Spend

_CLOCK_TIME = re.compile(
    r"resets (?:at )?(?:(?P<day>[A-Z][a-z]{2} \d+),? (?:at )?)?"
    r"(?P<hour>\d+)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m)",
    re.IGNORECASE,
)


class UsageLimit(NamedTuple):
    said: str
    """The vendor's own words."""
    resets_at: datetime | None = None


def reset_time_shown(text: str, now: datetime, zone: tzinfo | None) -> datetime | None:
    """Read a local time such as "resets 3:40pm" or "resets Jan 3, 3pm" off a CLI's screen.

    It is the next such time, plus a minute for the seconds that are not shown.
    """
    if not (found := _CLOCK_TIME.search(text)):
        return None
    local = now.astimezone(zone)
    days = [local + timedelta(days=ahead) for ahead in (0, 1)]
    dates = (
        [f"{found['day']} {year}" for year in (local.year, local.year + 1)]
        if found["day"]
        else [f"{day:%b %d %Y}" for day in days]
    )
    clock = f"{found['hour']}:{found['minute'] or 0} {found['half']}"
    for date in dates:
        with suppress(ValueError):
            at = datetime.strptime(f"{date} {clock}", "%b %d %Y %I:%M %p").replace(tzinfo=zone)
            if (reset := at.astimezone(UTC) + timedelta(minutes=1)) > now:
                return reset
    return None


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


class SessionObserver(Protocol):
    """Called on the event loop. None of these blocks or raises."""

    def on_output(self, data: bytes) -> None:
        """Raw output, once the session's screen has it."""

    def on_change(self) -> None:
        """`activity` or `takes_input` may be different."""

    def on_conversation(self, conversation_id: str) -> None:
        """From now on, `LaunchSpec.resume` can bring this conversation back."""

    def on_turn_end(self, turn: TurnReport) -> None:
        """A turn has ended. Told before the session becomes idle."""


class AgentSession(ABC):
    """One process of an agent. Its methods may be called at any time, also before `run`."""

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        self.launch, self.observer = launch, observer
        self.activity: AgentActivity = "starting"
        self.reason = ""
        """Why it is blocked."""
        self._limit: UsageLimit | None = None
        self._stopping: asyncio.Task[None] | None = None

    def set_activity(self, activity: AgentActivity, reason: str = "") -> None:
        if (activity, reason) != (self.activity, self.reason):
            self.activity, self.reason = activity, reason
            self.observer.on_change()

    def spent_in_turn(self) -> Sequence[Spend]:
        """What has been spent that no `TurnReport` has told yet, call by call if that is known."""
        return ()

    def note_usage_limit(self, limit: UsageLimit, *, interrupts: bool = False) -> None:
        """Note a limit for the report of the turn under way.

        `interrupts` is for a CLI that would go on past the limit, or wait for it in silence.
        """
        self._limit = limit
        if interrupts:
            self._stopping = asyncio.create_task(self.interrupt())

    def report_turn(self, turn: TurnReport) -> None:
        """Give the observer a turn that has ended, with the limit that it met."""
        limit, self._limit = turn.limit or self._limit, None
        self.observer.on_turn_end(replace(turn, limit=limit))

    def on_tools_listed(self) -> None:  # noqa: B027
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
    async def submit(self, text: str, marker: str) -> DeliveryReceipt:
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
        """What draws the screen, with its modes, as of all that `on_output` has been given."""
