"""Runs an agent's session by itself, with no spawner, and records what it tells."""

import asyncio
import os
import uuid
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from relay_harness.sessions.envelopes import as_one_turn, envelope
from relay_harness.sessions.launch import LaunchSpec
from relay_host.processes.guardian import Guardian

PATIENCE_SECONDS = 60


def mail(body):
    """The text and the marker of a message."""
    marker = uuid.uuid4().hex[:8]
    return as_one_turn([envelope("message", marker, body, **{"from": "user"})]), marker


class Recorder:
    """An `Observer`, and a handle on the session that it observes."""

    def __init__(self):
        self.session = self.task = None
        self.output = bytearray()
        self.conversations, self.turns = [], []
        self.story = []
        """Each new activity, and "turn" for each turn, in order."""
        self._activity = "starting"
        self._news = asyncio.Event()

    def on_output(self, data):
        self.output += data
        self._news.set()

    def on_change(self):
        if self.session.activity != self._activity:
            self._activity = self.session.activity
            self.story.append(self._activity)
        self._news.set()

    def on_conversation(self, conversation_id):
        self.conversations.append(conversation_id)
        self._news.set()

    def on_turn_end(self, turn):
        self.turns.append(turn)
        self.story.append("turn")
        self._news.set()

    async def until(self, check, seconds=PATIENCE_SECONDS):
        """Gives what `check` gave. It fails, with the screen, if the session ends first."""
        deadline = asyncio.get_running_loop().time() + seconds
        while not (found := check()):
            if self.task.done():
                raise AssertionError(f"It ended with {self.task.result()}. {self._state()}")
            assert asyncio.get_running_loop().time() < deadline, f"Timed out. {self._state()}"
            self._news.clear()
            # `check` may look at what no observer is told, such as a file.
            alarm = asyncio.get_running_loop().call_later(0.05, self._news.set)
            await self._news.wait()
            alarm.cancel()
        return found

    async def becomes(self, activity):
        await self.until(lambda: self.session.activity == activity)

    async def takes_input(self):
        await self.until(lambda: self.session.takes_input)

    async def shows(self, text):
        await self.until(lambda: text in self.session.screen())

    async def send(self, body):
        """Submits a message as soon as the session takes one, and gives the receipt.

        As a spawner does, it tries again if the screen had just begun to change.
        """
        while True:
            await self.takes_input()
            receipt = await self.session.submit(*mail(body))
            if receipt != "untyped" or self.session.takes_input:
                return receipt

    async def exit_code(self):
        return await asyncio.wait_for(asyncio.shield(self.task), PATIENCE_SECONDS)

    def _state(self):
        session = self.session
        return f"{session.activity} {session.reason!r} after {self.story}:\n{session.screen()}"


@asynccontextmanager
async def running(kind, folder, command, **fields):
    """Runs a session of class `kind`, and gives its `Recorder`. Leaving the block ends it.

    `fields` are those of `LaunchSpec`. By default `cwd` and the agent's own folder are in `folder`,
    the environment holds only PATH, and the session has a guardian of its own.
    """
    async with AsyncExitStack() as stack:
        if "guardian" not in fields:
            fields["guardian"] = await stack.enter_async_context(Guardian(uuid.uuid4().hex))
        fields.setdefault("env", {"PATH": os.environ["PATH"]})
        if "cwd" not in fields:
            fields["cwd"] = folder / "project"
            fields["cwd"].mkdir(parents=True, exist_ok=True)
        (folder / "agent").mkdir(parents=True, exist_ok=True)
        recorder = Recorder()
        recorder.session = kind(LaunchSpec(command, folder=folder / "agent", **fields), recorder)
        recorder.task = asyncio.create_task(recorder.session.run())
        try:
            yield recorder
        finally:
            was_running = recorder.task.cancel()
            await asyncio.wait([recorder.task])
            if was_running and not recorder.task.cancelled():
                recorder.task.result()


@contextmanager
def shared_guardian():
    """One for many tests, since each guardian starts a Python process."""
    guardian = asyncio.run(Guardian(uuid.uuid4().hex).__aenter__())
    try:
        yield guardian
    finally:
        asyncio.run(guardian.__aexit__())
