"""A headless session whose protocol is one JSON object to a line."""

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
    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._stdin: asyncio.StreamWriter | None = None
        self._receipt: asyncio.Future[DeliveryReceipt] | None = None
        self._answering: dict[object, asyncio.Task[None]] = {}

    @abstractmethod
    def send_first_request(self) -> None:
        """Send the first request."""

    @abstractmethod
    def read(self, event: JsonObject) -> None: ...

    @abstractmethod
    def prompt(self, text: str) -> None:
        """Send the text of a turn. Call `settle` once it is known what became of it."""

    async def speak_protocol(
        self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter
    ) -> None:
        self._stdin, lines = stdin, LineSplitter()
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

    def settle(self, receipt: DeliveryReceipt) -> None:
        if self._receipt and not self._receipt.done():
            self._receipt.set_result(receipt)

    def send(self, event: JsonObject) -> None:
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(f"{jsontext.dump(event)}\n".encode())

    def answer(self, request_id: object, answering: Coroutine[Any, Any, None]) -> None:
        """Events go on being read while a person thinks."""
        task = self._answering[request_id] = self.in_background(answering)
        task.add_done_callback(lambda _: self._answering.pop(request_id, None))

    async def choose(self, question: str, labels: Sequence[str]) -> str | None:
        """For a question of the model's own. None if the person gives no answer."""
        choices = [
            *(AnswerOption(label, allows=True) for label in labels),
            AnswerOption("No answer", False),
        ]
        index = await self.ask(question, choices)
        return None if index is None or index == len(labels) else labels[index]

    def withdraw(self, request_id: object) -> None:
        if task := self._answering.get(request_id):
            task.cancel()

    def rest(self) -> None:
        # A question that is yet to be shown must not block a session whose turn is over.
        for task in self._answering.values():
            task.cancel()
        self.settle("unconfirmed")
        super().rest()
