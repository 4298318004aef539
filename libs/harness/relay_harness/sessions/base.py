"""The interface between the spawner and a session, which drives one incarnation of an agent.

The spawner calls the methods of `AgentSession`, and hears back through a `SessionObserver`.
"""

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
    """A vendor's usage limit or rate limit that an agent has run into."""

    said: str
    """The vendor's own words."""
    resets_at: datetime | None = None


def reset_time_shown(text: str, now: datetime, zone: tzinfo | None) -> datetime | None:
    """Read a local time such as "resets 3:40pm" or "resets Jan 3, 3pm" from a CLI's screen.

    Return the next such time, plus a minute for the seconds that are not shown, or None.
    """
    if not (found := _CLOCK_TIME.search(text)):
        return None
    local = now.astimezone(zone)
    if found["day"]:
        dates = [f"{found['day']} {year}" for year in (local.year, local.year + 1)]
    else:
        dates = [f"{local + timedelta(days=ahead):%b %d %Y}" for ahead in (0, 1)]
    clock = f"{found['hour']}:{found['minute'] or 0} {found['half']}"
    for date in dates:
        with suppress(ValueError):
            shown = datetime.strptime(f"{date} {clock}", "%b %d %Y %I:%M %p").replace(tzinfo=zone)
            reset = shown.astimezone(UTC) + timedelta(minutes=1)
            if reset > now:
                return reset
    return None


@dataclass(frozen=True)
class TurnReport:
    """How one turn of an agent ended."""

    status: TurnStatus = "completed"
    input: str | None = None
    """The turn's input, if the vendor reports it. Otherwise the last submitted text is used."""
    reply: str | None = None
    error: str | None = None
    spend: Sequence[Spend] = ()
    """What this turn alone spent. An entry with no cost is priced from its tokens."""
    limit: UsageLimit | None = None
    """The limit that the turn ran into. The agent should get no input until it resets."""


class SessionObserver(Protocol):
    """Hears what a session does. Its methods run on the event loop, and must not block or raise."""

    def on_output(self, data: bytes) -> None:
        """Take raw output, which the session's screen already shows."""

    def on_change(self) -> None:
        """Note that the session's `activity` or `takes_input` may have changed."""

    def on_conversation(self, conversation_id: str) -> None:
        """Note the vendor's conversation, which `LaunchSpec.resume` can bring back from now on."""

    def on_turn_end(self, turn: TurnReport) -> None:
        """Take the report of a turn. It comes before the session becomes idle."""


class AgentSession(ABC):
    """Drives one process of an agent. Its methods may be called at any time, also before `run`."""

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        self.launch = launch
        self.observer = observer
        self.activity: AgentActivity = "starting"
        self.reason = ""
        """Why the session is blocked, or empty if it is not."""
        self._limit: UsageLimit | None = None
        self._limit_interrupt: asyncio.Task[None] | None = None

    def set_activity(self, activity: AgentActivity, reason: str = "") -> None:
        """Set the activity, and tell the observer if that is a change."""
        if (activity, reason) != (self.activity, self.reason):
            self.activity = activity
            self.reason = reason
            self.observer.on_change()

    def spent_in_turn(self) -> Sequence[Spend]:
        """Return the spend that no `TurnReport` has had yet, call by call if that is known."""
        return ()

    def note_usage_limit(self, limit: UsageLimit, *, interrupts: bool = False) -> None:
        """Note a usage limit, for the report of the turn under way.

        Pass `interrupts` for a CLI that would go on past the limit, or wait for it in silence.
        """
        self._limit = limit
        if interrupts:
            self._limit_interrupt = asyncio.create_task(self.interrupt())

    def report_turn(self, turn: TurnReport) -> None:
        """Give the observer a turn that has ended, with any limit that it ran into."""
        limit = turn.limit or self._limit
        self._limit = None
        self.observer.on_turn_end(replace(turn, limit=limit))

    def on_tools_listed(self) -> None:  # noqa: B027
        """Note that the CLI has fetched Relay's tools. Most CLIs wait for that by themselves."""

    @property
    def is_being_typed_in(self) -> bool:
        """Whether a person has typed half a line."""
        return False

    @property
    def takes_input(self) -> bool:
        """Whether `submit` would deliver a text now."""
        return self.activity == "idle" and not self.is_being_typed_in

    @abstractmethod
    async def run(self) -> int:
        """Run the process, and return its exit code once the observer has all its output.

        However the call ends, even by cancellation, the whole process tree has ended.
        `StepFailureError` says why the process could not start, or could not go on.
        """

    @abstractmethod
    async def submit(self, text: str, marker: str) -> DeliveryReceipt:
        """Give `text` to the agent, once, as one turn. Make one call at a time.

        `text` must be escaped, and start with a header that holds `marker`. Without `takes_input`,
        the receipt is `untyped`. The session is busy before `confirmed` is returned. The call
        returns soon after the process ends, and never raises.
        """

    @abstractmethod
    async def interrupt(self) -> None:
        """Ask for the end of the turn under way, if there is one. Do not wait for it."""

    @abstractmethod
    def write(self, keys: bytes) -> None:
        """Pass on a person's keys. Raise `LimitExceeded` if too many are waiting to be read."""

    @abstractmethod
    def resize(self, size: TerminalSize) -> None:
        """Change the size of the screen."""

    @property
    @abstractmethod
    def size(self) -> TerminalSize:
        """The size of the screen."""

    @abstractmethod
    def screen(self) -> str:
        """Return the text on the screen, also after the process has ended."""

    @abstractmethod
    def snapshot(self) -> bytes:
        """Return bytes that draw the screen and set its modes, as of the last `on_output`."""
