"""The base of the sessions that speak a protocol over pipes.

Such an agent has no terminal, so the session shows lines of plain text in place of one. A person
who attaches can type a line, which begins a turn or answers the agent's question.
"""

import asyncio
import codecs
import re
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from subprocess import PIPE
from typing import Any, NamedTuple

from relay_harness.sessions.base import AgentSession, SessionObserver, TurnReport
from relay_harness.sessions.headless.pipes import open_pipes
from relay_harness.sessions.launch import LaunchSpec, agent_process
from relay_proto.agents.values import TerminalSize
from relay_proto.errors import LimitExceeded
from relay_proto.messages.values import DeliveryReceipt

KEPT_CHARACTERS = 64 * 1024
MAX_TYPED_CHARACTERS = 256 * 1024
INTERRUPT = "\x03"

_SEQUENCE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O[A-Z])"
_CONTROLS = re.compile(f"{_SEQUENCE}|[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_KEY = re.compile(f"{_SEQUENCE}|\r\n|[^\0-\x1f\x7f-\x9f]+|.", re.DOTALL)


class HeadlessDisplay:
    """The lines that stand in for a screen, and the line that a person is typing.

    Control characters are removed, so nothing that an agent says can move a watcher's cursor.
    """

    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        self._on_output = on_output
        self._lines = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.typed = ""
        """What a person has typed and not yet sent. It is shown below the last line."""

    def add(self, text: str) -> None:
        """Show `text` as whole lines."""
        lines = _CONTROLS.sub("", text).rstrip("\n") + "\n"
        self._lines = (self._lines + lines)[-KEPT_CHARACTERS:]
        self._print(f"\n{lines}{self.typed}" if self.typed else lines)

    def type(self, keys: bytes) -> Iterator[str]:
        """Apply keys. Yield each line that they finish, and `INTERRUPT` for Ctrl-C or Esc."""
        if len(self.typed) + len(keys) > MAX_TYPED_CHARACTERS:
            raise LimitExceeded(
                f"A typed line holds at most {MAX_TYPED_CHARACTERS} characters. "
                "Clear it with Ctrl-U, and send the text as a message."
            )
        for key in _KEY.findall(self._decoder.decode(keys)):
            if key in ("\r", "\n", "\r\n"):
                if line := self._erase(len(self.typed)).strip():
                    yield line
            elif key in ("\x7f", "\b"):
                self._erase(1)
            elif key in ("\x15", "\x03", "\x1b"):
                self._erase(len(self.typed))
                if key != "\x15":
                    yield INTERRUPT
            elif not _CONTROLS.match(key):
                self.typed += key
                self._print(key)

    def tail(self, rows: int) -> str:
        """Return the last rows, with the line that is being typed."""
        return "\n".join((self._lines + self.typed).split("\n")[-rows:])

    def _erase(self, count: int) -> str:
        cut = max(len(self.typed) - count, 0)
        self.typed, erased = self.typed[:cut], self.typed[cut:]
        self._print("\b \b" * len(erased))
        return erased

    def _print(self, text: str) -> None:
        if text:
            self._on_output(_for_terminal(text))


def _for_terminal(text: str) -> bytes:
    return text.replace("\n", "\r\n").encode()


FINAL_OUTPUT_SECONDS = 2.0
"""How long the protocol may go on reading after the process has exited."""
MAX_WAITING_LINES = 100


class AnswerOption(NamedTuple):
    """One of the answers that a person can give to an agent's question."""

    label: str
    allows: bool
    """`y` picks the first option that allows, and `n` the first that does not."""


YES_OR_NO = (AnswerOption("Yes", allows=True), AnswerOption("No", allows=False))


@dataclass(frozen=True)
class _Question:
    """A question of the agent's that waits for a person's answer."""

    text: str
    choices: Sequence[AnswerOption]
    answer: asyncio.Future[int | None]

    def __str__(self) -> str:
        numbered = (f"  {number}. {choice.label}" for number, choice in enumerate(self.choices, 1))
        return "\n".join([self.text, *numbered, "Type y, n or a number, then Enter."])

    def chosen_by(self, line: str) -> int | None:
        for index, choice in enumerate(self.choices):
            words = ("y", "yes") if choice.allows else ("n", "no")
            if line.lower() in (str(index + 1), *words):
                return index
        return None


class HeadlessSession(AgentSession):
    """A session that speaks a protocol on its process's stdin and stdout.

    A subclass's `run` calls `run_process`, and its `speak_protocol` sets the activity to idle once
    the agent is ready.
    """

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._size = launch.size
        self._display = HeadlessDisplay(observer.on_output)
        self._questions: list[_Question] = []
        self._waiting_lines: deque[str] = deque()
        self._input: str | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._running = False

    @abstractmethod
    async def speak_protocol(
        self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter
    ) -> None:
        """Speak the protocol until `stdout` ends. An exception ends the process, and `run`."""

    @abstractmethod
    async def deliver(self, text: str) -> DeliveryReceipt:
        """Begin a turn with `text`, and return its receipt. Call `end_turn` when it is over.

        The session is busy already. The call is cancelled if the process ends first.
        """

    async def run_process(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        """Run the process with `speak_protocol`, and return its exit code. This can be repeated."""
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        async with (
            agent_process(self.launch, argv, env, **streams) as process,
            open_pipes(process.popen, self.read_stderr) as pipes,
        ):
            self._running = True
            try:
                protocol_task = self.in_background(self.speak_protocol(pipes.stdout, pipes.stdin))
                await asyncio.wait([protocol_task, process.exited], return_when="FIRST_COMPLETED")
                _raise_protocol_error(protocol_task)
                code = await asyncio.shield(process.exited)
                pipes.drain()
                await asyncio.wait([protocol_task], timeout=FINAL_OUTPUT_SECONDS)
                _raise_protocol_error(protocol_task)
                return code
            finally:
                self._running = False
                for task in self._tasks:
                    task.cancel()

    def in_background(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Start a task that is cancelled when the process ends."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def show(self, text: str) -> None:
        """Add whole lines to the screen."""
        self._display.add(text)

    def read_stderr(self, line: str) -> None:
        """Handle one line of the process's stderr. By default it is shown."""
        self.show(line)

    def end_turn(self, turn: TurnReport) -> None:
        """Report a turn, and get ready for the next."""
        self.drop_questions()
        self.report(turn)
        self.become_idle()

    def report(self, turn: TurnReport) -> None:
        """Report a turn with its input, and leave the activity as it is."""
        if turn.status != "completed":
            self.show(f"[{turn.status}] {turn.error or ''}".strip())
        if turn.input is None:
            turn = replace(turn, input=self._input)
            self._input = None
        self.report_turn(turn)

    def become_idle(self) -> None:
        """Drop the open questions and become idle, or begin a person's line that has waited."""
        self.drop_questions()
        if self._waiting_lines:
            self._begin_turn(self._waiting_lines.popleft())
        else:
            self.set_activity("idle")

    async def ask(self, text: str, choices: Sequence[AnswerOption] = YES_OR_NO) -> int | None:
        """Block the session until a person answers. Return the option's index, or None if dropped.

        Questions are shown one at a time. The first line of `text` is the reason for the block.
        """
        question = _Question(text, choices, asyncio.get_running_loop().create_future())
        self._questions.append(question)
        if len(self._questions) == 1:
            self._show_question()
        try:
            return await question.answer
        finally:
            self._close_question(question, None)

    def drop_questions(self) -> None:
        """Close all open questions with no answer."""
        for question in self._questions[::-1]:
            self._close_question(question, None)

    @property
    def is_being_typed_in(self) -> bool:
        return bool(self._display.typed)

    @property
    def takes_input(self) -> bool:
        return self._running and super().takes_input

    async def submit(self, text: str, marker: str) -> DeliveryReceipt:
        if not self.takes_input:
            return "untyped"
        delivery = self._begin_turn(text)
        await asyncio.wait([delivery])
        return "unconfirmed" if delivery.cancelled() else delivery.result()

    def write(self, keys: bytes) -> None:
        if not (self._running or self._questions):
            return
        was_typed_in = self.is_being_typed_in
        for line in self._display.type(keys):
            self._handle_typed_line(line)
        if was_typed_in != self.is_being_typed_in:
            self.observer.on_change()

    def resize(self, size: TerminalSize) -> None:
        self._size = size

    @property
    def size(self) -> TerminalSize:
        return self._size

    def screen(self) -> str:
        return self._display.tail(self._size.rows).rstrip()

    def snapshot(self) -> bytes:
        return b"\x1b[H\x1b[2J" + _for_terminal(self._display.tail(self._size.rows))

    def _begin_turn(self, text: str) -> asyncio.Task[DeliveryReceipt]:
        async def deliver() -> DeliveryReceipt:
            try:
                receipt = await self.deliver(text)
            except ConnectionError:
                return "unconfirmed"
            if receipt == "untyped":
                self.set_activity("idle")
            return receipt

        self._input = text
        self.show("< " + text.replace("\n", "\n< "))
        self.set_activity("busy")
        return self.in_background(deliver())

    def _handle_typed_line(self, line: str) -> None:
        if line == INTERRUPT:
            self.in_background(self.interrupt())
        elif self._questions:
            self._answer(self._questions[0], line)
        elif self.activity == "idle":
            self._begin_turn(line)
        elif self.activity == "starting":
            self.show(f"[not sent, since the agent is still starting] {line}")
        elif len(self._waiting_lines) < MAX_WAITING_LINES:
            self._waiting_lines.append(line)
        else:
            raise LimitExceeded(
                f"{MAX_WAITING_LINES} typed lines are waiting for the agent. Wait until it is idle."
            )

    def _answer(self, question: _Question, line: str) -> None:
        if (index := question.chosen_by(line)) is None:
            self.show(str(question))
        else:
            self.show(f"< {question.choices[index].label}")
            self._close_question(question, index)

    def _show_question(self) -> None:
        self.show(str(self._questions[0]))
        self.set_activity("blocked", self._questions[0].text.partition("\n")[0])

    def _close_question(self, question: _Question, answer: int | None) -> None:
        if question not in self._questions:
            return
        was_shown = question is self._questions[0]
        self._questions.remove(question)
        if not question.answer.done():
            question.answer.set_result(answer)
        if not self._running:
            return
        if not self._questions:
            self.set_activity("busy")
        elif was_shown:
            self._show_question()


def _raise_protocol_error(protocol_task: asyncio.Task[None]) -> None:
    """Raise the task's error, unless it is a broken pipe, of which the exit code says more."""
    error = protocol_task.exception() if protocol_task.done() else None
    if error and not isinstance(error, ConnectionError):
        raise error
