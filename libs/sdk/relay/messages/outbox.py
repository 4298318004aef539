"""Messages that are sent side by side, as with `asyncio.gather`, share one request."""

import asyncio
from collections.abc import Mapping, Sequence

from relay.caller import Caller
from relay_proto.errors import InvalidRequest, LimitExceeded, RelayError
from relay_proto.messages.requests import MAX_MESSAGES
from relay_proto.messages.views import Sent, SentBatch

Body = Mapping[str, str | None]


class _Batch:
    """It leaves at the event loop's next turn, so no message waits for another's answer."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._bodies: list[Body] = []
        self._senders = 0
        self._has_left = False
        self._outcomes = asyncio.create_task(self._leave())

    @property
    def has_room(self) -> bool:
        is_of_this_loop = self._outcomes.get_loop() is asyncio.get_running_loop()
        return is_of_this_loop and not self._has_left and len(self._bodies) < MAX_MESSAGES

    async def carry(self, body: Body) -> Sent | RelayError | None:
        """None if nothing was stored, and the message must go by itself."""
        index = len(self._bodies)
        self._bodies.append(body)
        self._senders += 1
        try:
            outcomes = await asyncio.shield(self._outcomes)
        finally:
            self._senders -= 1
            if not self._senders:  # Or it would go on trying through an outage, for nobody.
                self._has_left = True
                self._outcomes.cancel()
        return outcomes[index] if outcomes else None

    async def _leave(self) -> Sequence[Sent | RelayError]:
        self._has_left = True
        if len(self._bodies) == 1:
            return ()
        body = {"messages": self._bodies}
        try:
            answer = await self._caller.call(SentBatch, "POST", "/v1/messages/batch", body)
        except (InvalidRequest, LimitExceeded):
            return ()  # One malformed message, or too many large ones, must not fail the others.
        return [one if isinstance(one, Sent) else RelayError.of(one) for one in answer.results]


class Outbox:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._batch: _Batch | None = None

    async def send(self, body: Body) -> Sent:
        batch = self._batch  # Read once, since another thread may send too.
        if not (batch and batch.has_room):
            batch = self._batch = _Batch(self._caller)
        outcome = await batch.carry(body)
        if isinstance(outcome, RelayError):
            raise outcome
        return outcome or await self._caller.call(Sent, "POST", "/v1/messages", body)
