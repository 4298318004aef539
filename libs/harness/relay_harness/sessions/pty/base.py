"""The base of the sessions that run on a pseudo-terminal.

It runs the process, keeps its screen, passes on a person's keys, and types messages. A subclass
says what to run, and how to tell what the program is doing.
"""

import asyncio
import math
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any, NamedTuple

from relay_harness.sessions.base import AgentSession, SessionObserver
from relay_harness.sessions.launch import LaunchSpec, agent_process
from relay_harness.sessions.pty.submission import Submission, Submitter
from relay_host.terminal.keyboard import Keyboard
from relay_host.terminal.pty import PseudoTerminal
from relay_host.terminal.screen import Screen
from relay_host.terminal.shells import argv_of, is_interactive_shell
from relay_proto.agents.values import AgentActivity, TerminalSize
from relay_proto.errors import LimitExceeded
from relay_proto.messages.values import DeliveryReceipt
from relay_proto.runs.failures import StepFailureError

MAX_WAITING_BYTES = 1024 * 1024
KEYS_SETTLE_SECONDS = 0.3
"""After a person's key, the program has this long to show what it did, such as open a menu."""
KEY_GAP_SECONDS = 0.1
"""The gap between the keys of an interrupt. With none, Esc and the next key would read as one."""
UNRECOGNISED = "Its screen shows neither a prompt nor a dialog that Relay knows."
NOT_READING = "It does not read its terminal."

_OUTER_TERMINAL_VARIABLES = {
    "COLUMNS",
    "LINES",
    "STY",
    "TERM_PROGRAM",
    "TERMCAP",
    "TMUX",
    "TMUX_PANE",
}


class ActivityReading(NamedTuple):
    """What a program appears to be doing."""

    activity: AgentActivity
    reason: str = ""
    """For `blocked`: what the dialog asks."""


IDLE = ActivityReading("idle")
BUSY = ActivityReading("busy")


class TerminalSession(AgentSession):
    """A session on a pseudo-terminal.

    Override `read_activity` and `has_taken`, and as needed the rest of the first two groups of
    methods below. Do not call `set_activity`. When a hook or another signal changes what those two
    would say, report any turn that has ended, and then call `refresh`.
    """

    enter_delay = 0.0
    """The seconds between the program's reading of a paste and Enter."""
    enter_again_seconds = 1.5
    """With no receipt by then, Enter is pressed once more if the text `is_in_box`."""
    receipt_seconds = 10.0
    """How long a text may wait for evidence that it was taken, before it is `unconfirmed`."""
    unrecognised_seconds = 30.0
    """How long the screen may be unrecognised before the session counts as `blocked`."""
    interrupt_keys: Sequence[bytes] = (b"\x1b",)

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self.display = Screen(launch.size)
        self.device = PseudoTerminal(launch.size, self._on_output)
        self.keyboard = Keyboard()
        self.last_active_at = time.monotonic()
        """When the program last printed or took input, by `time.monotonic`."""
        self.has_been_ready = False
        self.shows_dialog = False
        self._submitter: Submitter | None = None
        self._held_keys = bytearray()
        self._is_running = False
        self._keys_are_settling = False
        self._keys_settle_at = 0.0
        self._unrecognised_at: float | None = None
        self._deadlines = _DeadlineTimer(self.refresh)
        self._input_state = (False, False)

    # What to run.

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        """Set up files, hooks and the like before the process starts, and until its tree ends."""
        yield

    def argv(self) -> Sequence[str]:
        """Return the command to run."""
        return [*self.launch.command, *self.launch.args]

    def environment(self) -> Mapping[str, str]:
        """Return the environment of the process."""
        return self.launch.env

    async def run_alongside(self) -> None:
        """Work beside the process, until its end cancels this. An exception ends `run`."""

    # How to read the program's activity.

    @abstractmethod
    def read_activity(self) -> ActivityReading | None:
        """Tell what the program is doing, from `display` and other signals.

        This is called after all output, so it must be quick. Return `blocked` for a dialog, into
        which nothing is typed. Return None for a screen that is not recognised: the activity stays,
        no text or Enter is typed, and if that lasts the session is `blocked`. So an input box that
        holds a paste must be recognised.

        While there is a `submission`, idle counts as busy. Once the program has taken the
        submission, return busy until the turn has ended.
        """

    @abstractmethod
    def has_taken(self, submission: Submission) -> bool:
        """Return whether there is evidence that the program took the text, after its Enter."""

    def is_in_box(self, submission: Submission) -> bool:
        """Return whether the text is certainly still waiting for Enter."""
        return False

    def may_reach_a_shell(self) -> bool:
        """Return whether a shell may read what is typed next, so that a text must be quoted."""
        return is_interactive_shell(argv_of(self.device.foreground))

    def before_enter(self) -> None:
        """React just before a text, or a person's line, gets its Enter."""

    def scan_output(self, output: bytes) -> None:
        """Look in raw output for what may scroll away before `read_activity` is called."""

    # For subclasses to use.

    @property
    def submission(self) -> Submission | None:
        """The text that is being delivered, until it is taken or given up."""
        return self._submitter.submission if self._submitter else None

    @property
    def is_recognised(self) -> bool:
        """Whether `read_activity` recognised the latest screen."""
        return self._unrecognised_at is None

    def refresh(self) -> None:
        """Ask `read_activity` and `has_taken` again, and tell the observer of any change."""
        if not self._is_running:
            return
        self._follow_submitter()
        self._keys_are_settling = not self.has_passed(self._keys_settle_at)
        reading = self._adjust_reading(self.read_activity())
        if self.reason == UNRECOGNISED and reading == IDLE:
            self.keyboard.line = ""  # A person's keys went to the unknown screen, not to a line.
        if reading == IDLE:
            self.has_been_ready = True
        self._deadlines.schedule()
        previous_input_state = self._input_state
        self._input_state = (self.is_recognised, self.is_being_typed_in)
        if reading != (self.activity, self.reason):
            self.set_activity(*reading)
        elif previous_input_state != self._input_state:
            self.observer.on_change()

    def has_passed(self, deadline: float) -> bool:
        """Return whether a `time.monotonic` deadline has passed. If not, refresh when it has."""
        return self._deadlines.has_passed(deadline)

    # The interface of `AgentSession`.

    async def run(self) -> int:
        with ExitStack() as stack:
            try:
                stack.enter_context(self.device)
            except OSError as error:
                raise StepFailureError(
                    f"Cannot open a terminal: {error.strerror}. Release some agents, or raise "
                    "the host's limits on open files and pseudo-terminals."
                ) from None
            stack.callback(self._stop)
            async with self.prepared():
                try:
                    return await self._run_process()
                finally:
                    await self.device.drain()

    async def submit(self, text: str, marker: str) -> DeliveryReceipt:
        if self._is_running:
            self.device.read()  # A dialog may be on its way to the screen.
        if not self.takes_input:
            return "untyped"
        try:
            submitter = Submitter(self, text, marker)
        except OSError:
            return "untyped"
        self._submitter = submitter
        self.set_activity("busy")
        return await asyncio.shield(submitter.receipt)

    async def interrupt(self) -> None:
        if self.activity == "idle" or self.shows_dialog or not self.has_been_ready:
            return
        for index, key in enumerate(self.interrupt_keys):
            if index:
                await asyncio.sleep(KEY_GAP_SECONDS)
            self.device.write(key)

    def write(self, keys: bytes) -> None:
        waiting = len(self.device.unwritten) + len(self._held_keys) + len(keys)
        if waiting > MAX_WAITING_BYTES:
            raise LimitExceeded(
                f"{waiting:,} bytes would be waiting for the agent to read them, and the limit is "
                f"{MAX_WAITING_BYTES:,}. Send fewer keys, or wait until it reads its terminal."
            )
        if self._held_keys or (self._submitter and self._submitter.holds_keys):
            self._held_keys += keys
        else:
            self._press(keys)
        self.refresh()

    def resize(self, size: TerminalSize) -> None:
        self.display.resize(size)
        self.device.resize(size)
        self.refresh()

    @property
    def size(self) -> TerminalSize:
        return self.display.size

    @property
    def is_being_typed_in(self) -> bool:
        return bool(self.keyboard.line) or self._keys_are_settling

    @property
    def takes_input(self) -> bool:
        return self._is_running and self.is_recognised and super().takes_input

    def screen(self) -> str:
        return self.display.text()

    def snapshot(self) -> bytes:
        return self.display.snapshot()

    async def _run_process(self) -> int:
        env = {
            name: value
            for name, value in self.environment().items()
            if name not in _OUTER_TERMINAL_VARIABLES
        }
        env["TERM"] = "xterm-256color"
        end = self.device.program_end
        async with agent_process(self.launch, self.argv(), env, terminal=end) as process:
            self._is_running = True
            self.last_active_at = time.monotonic()
            companion = asyncio.create_task(self.run_alongside())
            try:
                self.refresh()
                ends: list[asyncio.Future[Any]] = [process.exited, companion]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                if companion.done():
                    companion.result()
                return await asyncio.shield(process.exited)
            finally:
                self._is_running = False
                companion.cancel()
                await asyncio.wait([companion])

    def _stop(self) -> None:
        self._deadlines.cancel()
        if self._submitter:
            self._submitter.stop()

    def _on_output(self, data: bytes) -> None:
        if data:
            self.last_active_at = time.monotonic()
            answers = self.display.feed(data)
            if answers and len(self.device.unwritten) < MAX_WAITING_BYTES:
                self.device.write(answers)
            if self._submitter:
                self._submitter.scan_output(data)
            self.scan_output(data)
            self.observer.on_output(data)
        self.refresh()

    def _press(self, keys: bytes) -> None:
        line = self.keyboard.line
        pressed = self.keyboard.press(keys)
        if self.shows_dialog:
            self.keyboard.line = line  # The keys go to the dialog, and not into the line.
        elif pressed.sent_a_line:
            self.before_enter()
        if pressed.by_a_person:
            self._keys_settle_at = time.monotonic() + KEYS_SETTLE_SECONDS
        self.device.write(pressed.keys)

    def _follow_submitter(self) -> None:
        submitter = self._submitter
        if not submitter:
            return
        submitter.wake()
        if self._held_keys and not submitter.holds_keys:
            self._press(bytes(self._held_keys))
            self._held_keys.clear()
        if submitter.is_over:
            self._submitter = None
            self.last_active_at = time.monotonic()

    def _adjust_reading(self, reading: ActivityReading | None) -> ActivityReading:
        """Correct a subclass's reading for a stuck text, an unknown screen, or unread output."""
        self.shows_dialog = reading is not None and reading.activity == "blocked"
        if reading:
            self._unrecognised_at = None
        elif self._unrecognised_at is None:
            self._unrecognised_at = time.monotonic()
        if self._submitter and self._submitter.is_stuck and not self.shows_dialog:
            return ActivityReading("blocked", NOT_READING)
        since = self._unrecognised_at
        if since is not None and self.has_passed(since + self.unrecognised_seconds):
            return ActivityReading("blocked", UNRECOGNISED)
        if reading == IDLE and self.submission:
            return BUSY
        # Output that is still waiting may take the prompt away again.
        is_too_early = reading == IDLE and self.activity != "idle" and self.device.has_output
        if reading is None or is_too_early:
            return ActivityReading(self.activity, self.reason)
        return reading


class _DeadlineTimer:
    """One timer for the earliest deadline that `check` waits for, and none if there is none.

    `check` calls `has_passed` for each of its deadlines, and then `schedule`.
    """

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check
        self._timer: asyncio.TimerHandle | None = None
        self._fires_at = math.inf
        self._wanted_at = math.inf

    def has_passed(self, deadline: float) -> bool:
        if deadline <= time.monotonic():
            return True
        self._wanted_at = min(self._wanted_at, deadline)
        return False

    def schedule(self) -> None:
        """Set the timer. One that would fire too early stays, which is cheaper than a new one."""
        wanted_at = self._wanted_at
        self._wanted_at = math.inf
        if wanted_at == math.inf or wanted_at < self._fires_at:
            self.cancel()
        if not self._timer and wanted_at < math.inf:
            self._fires_at = wanted_at
            delay = wanted_at - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(delay, self._fire)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _fire(self) -> None:
        self._timer = None
        self._check()
