"""The base of the headless sessions whose protocol is one JSON object on each line.

Claude Code and Codex each have such a protocol. In this module, an "event" is one JSON object to
or from the process, and not an event in Relay's log.
"""

import asyncio
from abc import abstractmethod
from collections.abc import Coroutine, Sequence
from typing import Any

from relay_harness.providers.vendor_cli import JsonObject, LineSplitter, parse_json_object
from relay_harness.sessions.base import SessionObserver
from relay_harness.sessions.headless.base import AnswerOption, HeadlessSession
from relay_harness.sessions.launch import LaunchSpec
from relay_host.processes.launcher import CHUNK_BYTES
from relay_proto import jsontext
from relay_proto.messages.values import DeliveryReceipt


class JsonLinesSession(HeadlessSession):
    """A headless session that sends events with `send`, and gets them in `read`."""

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._stdin: asyncio.StreamWriter | None = None
        self._receipt: asyncio.Future[DeliveryReceipt] | None = None
        self._answering: dict[object, asyncio.Task[None]] = {}

    @abstractmethod
    def send_first_request(self) -> None:
        """Send the request that opens the protocol."""

    @abstractmethod
    def read(self, event: JsonObject) -> None:
        """Handle one event from the process."""

    @abstractmethod
    def prompt(self, text: str) -> None:
        """Send the text of a turn. Call `give_receipt` on learning whether the agent got it."""

    async def speak_protocol(
        self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter
    ) -> None:
        self._stdin = stdin
        lines = LineSplitter()
        self.send_first_request()
        while chunk := await stdout.read(CHUNK_BYTES):
            for line in filter(None, lines.feed(chunk)):
                if (event := parse_json_object(line)) is None:
                    self.show(line.decode(errors="replace"))
                else:
                    self.read(event)

    async def deliver(self, text: str) -> DeliveryReceipt:
        self._receipt = asyncio.get_running_loop().create_future()
        self.prompt(text)
        return await self._receipt

    def give_receipt(self, receipt: DeliveryReceipt) -> None:
        """Tell `deliver` whether the agent got the latest prompt. Only the first call counts."""
        if self._receipt and not self._receipt.done():
            self._receipt.set_result(receipt)

    def send(self, event: JsonObject) -> None:
        """Write one event to the process, unless its stdin has closed."""
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(f"{jsontext.dump(event)}\n".encode())

    def answer(self, request_id: object, answering: Coroutine[Any, Any, None]) -> None:
        """Answer a request in the background, so that events are read while a person thinks."""
        task = self._answering[request_id] = self.in_background(answering)
        task.add_done_callback(lambda _: self._answering.pop(request_id, None))

    async def choose(self, question: str, labels: Sequence[str]) -> str | None:
        """Put the model's own question to a person. Return the label chosen, or None."""
        choices = [
            *(AnswerOption(label, allows=True) for label in labels),
            AnswerOption("No answer", allows=False),
        ]
        index = await self.ask(question, choices)
        return None if index is None or index == len(labels) else labels[index]

    def withdraw(self, request_id: object) -> None:
        """Stop answering a request that the process has taken back."""
        if task := self._answering.get(request_id):
            task.cancel()

    def become_idle(self) -> None:
        # A question that is yet to be shown must not block a session whose turn is over.
        for task in self._answering.values():
            task.cancel()
        self.give_receipt("unconfirmed")
        super().become_idle()
