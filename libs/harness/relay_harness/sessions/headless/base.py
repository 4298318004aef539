"""The base of the sessions that speak a protocol over pipes."""

import asyncio
from abc import abstractmethod
from collections import deque
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass, replace
from subprocess import PIPE
from typing import Any, NamedTuple

from relay_harness.sessions.base import Launch, Observer, Session, TurnReport
from relay_harness.sessions.headless.display import INTERRUPT, Transcript, for_terminal
from relay_harness.sessions.headless.pipes import open_pipes
from relay_harness.sessions.launch import agent_process
from relay_proto.agents.values import TerminalSize
from relay_proto.errors import LimitExceeded
from relay_proto.messages.values import Receipt

LAST_WORDS_SECONDS = 2.0
"""For `talk` to read what a process left behind."""
MAX_WAITING_LINES = 100


class Choice(NamedTuple):
    label: str
    allows: bool
    """`y` picks the first choice that allows, and `n` the first that does not."""


YES_OR_NO = (Choice("Yes", allows=True), Choice("No", allows=False))


@dataclass(frozen=True)
class _Question:
    text: str
    choices: Sequence[Choice]
    answer: asyncio.Future[int | None]

    def __str__(self) -> str:
        numbered = (f"  {n}. {choice.label}" for n, choice in enumerate(self.choices, 1))
        return "\n".join([self.text, *numbered, "Type y, n or a number, then Enter."])

    def chosen_by(self, line: str) -> int | None:
        for index, choice in enumerate(self.choices):
            if line.lower() in (str(index + 1), *(("y", "yes") if choice.allows else ("n", "no"))):
                return index
        return None


class HeadlessSession(Session):
    """A subclass's `run` calls `run_process`, and its `talk` calls `become("idle")` once ready."""

    def __init__(self, launch: Launch, observer: Observer) -> None:
        super().__init__(launch, observer)
        self._size = launch.size
        self._transcript = Transcript(observer.printed)
        self._questions: list[_Question] = []
        self._waiting_lines: deque[str] = deque()
        self._input: str | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._running = False

    @abstractmethod
    async def talk(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter) -> None:
        """Speak the protocol until `stdout` ends. What it raises ends the process, and `run`."""

    @abstractmethod
    async def deliver(self, text: str) -> Receipt:
        """Begin a turn, which `end_turn` ends. The session is busy already.

        It is cancelled if the process ends first.
        """

    async def run_process(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        """Run `talk` beside the process, and give its exit code. It can be called again."""
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        async with (
            agent_process(self.launch, argv, env, **streams) as process,
            open_pipes(process.popen, self.read_stderr) as pipes,
        ):
            self._running = True
            try:
                talking = self.in_background(self.talk(pipes.stdout, pipes.stdin))
                await asyncio.wait([talking, process.exited], return_when="FIRST_COMPLETED")
                _raise_its_error(talking)
                code = await asyncio.shield(process.exited)
                pipes.drain()
                await asyncio.wait([talking], timeout=LAST_WORDS_SECONDS)
                _raise_its_error(talking)
                return code
            finally:
                self._running = False
                for task in self._tasks:
                    task.cancel()

    def in_background(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A task that ends with the process, at the latest."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def show(self, text: str) -> None:
        """Add whole lines to the transcript."""
        self._transcript.add(text)

    def read_stderr(self, line: str) -> None:
        self.show(line)

    def end_turn(self, turn: TurnReport) -> None:
        self.drop_questions()
        self.report(turn)
        self.rest()

    def report(self, turn: TurnReport) -> None:
        if turn.status != "completed":
            self.show(f"[{turn.status}] {turn.error or ''}".strip())
        if turn.input is None:
            turn, self._input = replace(turn, input=self._input), None
        self.tell_turn(turn)

    def rest(self) -> None:
        """Drop the open questions. Then be idle, unless a person's line has been waiting."""
        self.drop_questions()
        if self._waiting_lines:
            self._begin(self._waiting_lines.popleft())
        else:
            self.become("idle")

    async def ask(self, text: str, choices: Sequence[Choice] = YES_OR_NO) -> int | None:
        """Be blocked until a person answers: the index of the choice, or None if it is dropped.

        Questions are shown one at a time. The first line of `text` is the reason for the block.
        """
        question = _Question(text, choices, asyncio.get_running_loop().create_future())
        self._questions.append(question)
        if len(self._questions) == 1:
            self._show_question()
        try:
            return await question.answer
        finally:
            self._close(question, None)

    def drop_questions(self) -> None:
        for question in self._questions[::-1]:
            self._close(question, None)

    @property
    def is_being_typed_in(self) -> bool:
        return bool(self._transcript.typed)

    @property
    def takes_input(self) -> bool:
        return self._running and super().takes_input

    async def submit(self, text: str, marker: str) -> Receipt:
        if not self.takes_input:
            return "untyped"
        delivery = self._begin(text)
        await asyncio.wait([delivery])
        return "unconfirmed" if delivery.cancelled() else delivery.result()

    def write(self, keys: bytes) -> None:
        if not (self._running or self._questions):
            return
        was_typed_in = self.is_being_typed_in
        for line in self._transcript.type(keys):
            self._take_line(line)
        if was_typed_in != self.is_being_typed_in:
            self.observer.changed()

    def resize(self, size: TerminalSize) -> None:
        self._size = size

    @property
    def size(self) -> TerminalSize:
        return self._size

    def screen(self) -> str:
        return self._transcript.tail(self._size.rows).rstrip()

    def snapshot(self) -> bytes:
        return b"\x1b[H\x1b[2J" + for_terminal(self._transcript.tail(self._size.rows))

    def _begin(self, text: str) -> asyncio.Task[Receipt]:
        async def deliver() -> Receipt:
            try:
                receipt = await self.deliver(text)
            except ConnectionError:
                return "unconfirmed"
            if receipt == "untyped":
                self.become("idle")
            return receipt

        self._input = text
        self.show("< " + text.replace("\n", "\n< "))
        self.become("busy")
        return self.in_background(deliver())

    def _take_line(self, line: str) -> None:
        if line == INTERRUPT:
            self.in_background(self.interrupt())
        elif self._questions:
            self._answer(self._questions[0], line)
        elif self.activity == "idle":
            self._begin(line)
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
            self._close(question, index)

    def _show_question(self) -> None:
        self.show(str(self._questions[0]))
        self.become("blocked", self._questions[0].text.partition("\n")[0])

    def _close(self, question: _Question, answer: int | None) -> None:
        if question not in self._questions:
            return
        was_shown = question is self._questions[0]
        self._questions.remove(question)
        if not question.answer.done():
            question.answer.set_result(answer)
        if not self._running:
            return
        if not self._questions:
            self.become("busy")
        elif was_shown:
            self._show_question()


def _raise_its_error(talking: asyncio.Task[None]) -> None:
    """A broken pipe only says that the process is ending. Its exit code says more."""
    error = talking.exception() if talking.done() else None
    if error and not isinstance(error, ConnectionError):
        raise error
