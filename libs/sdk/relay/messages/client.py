"""The gateway's routes for messages and channels, as methods."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from relay.caller import Caller, path_segment, poll
from relay_proto.errors import InvalidRequest, LimitExceeded, RelayError
from relay_proto.messages.requests import MAX_MESSAGES
from relay_proto.messages.values import UNSETTLED, DeliveryMode, DeliveryState
from relay_proto.messages.views import (
    ChannelList,
    ChannelView,
    MessagePage,
    MessageView,
    SendReceipt,
    SentBatch,
)
from relay_proto.streams import Done

PAGE = 100


@dataclass(frozen=True)
class Message:
    """It is stored. That says nothing yet of its delivery."""

    id: str
    recipients: tuple[str, ...]
    held: tuple[str, ...]
    """The recipients for whom the brake holds it."""
    failed: tuple[str, ...]
    """The recipients whose mailboxes are full. For them it is a dead letter."""
    _client: "MessageClient" = field(repr=False, compare=False)

    async def wait_for_delivery(self, timeout: float | None = None) -> dict[str, DeliveryState]:
        """Each recipient's state, once all are `confirmed`, `unconfirmed` or `failed`."""
        settled = await self._client.wait_until_settled(self.id, timeout)
        return {delivery.recipient: delivery.state for delivery in settled.deliveries}


@dataclass(frozen=True)
class DeadLetter:
    """A message that did not reach one of its recipients."""

    message: MessageView
    recipient: str
    recipient_id: str
    reason: str | None
    _client: "MessageClient" = field(repr=False, compare=False)

    async def resend(self) -> Message:
        """To whoever has the recipient's name now."""
        return await self._client.resend(self.message.id, self.recipient_id)


class MessageClient:
    def __init__(self, caller: Caller) -> None:
        self.caller, self._outbox = caller, Outbox(caller)

    async def send(self, to: str, text: str, thread: str | None, mode: DeliveryMode) -> Message:
        body = {"to": to, "text": text, "thread": thread, "mode": mode}
        return self._message(await self._outbox.send(body | {"sender": self.caller.person}))

    async def wait_until_settled(self, message_id: str, timeout: float | None) -> MessageView:
        path = f"/v1/messages/{path_segment(message_id, 'message')}"
        message = await poll(
            lambda seconds: self.caller.call(MessageView, "GET", path, wait=seconds),
            lambda message: message.settled,
            timeout,
        )
        if waiting := [d for d in message.deliveries if d.state in UNSETTLED]:
            states = ", ".join(f"{d.state} for {d.recipient}" for d in waiting)
            raise TimeoutError(f"After {timeout:g} s, message {message.id} is still {states}.")
        return message

    async def page(
        self,
        *,
        channel: str | None = None,
        thread: str | None = None,
        search: str | None = None,
        inbox: bool = False,
        after: str | None = None,
        limit: int = PAGE,
        wait: float | None = None,
    ) -> MessagePage:
        return await self.caller.call(
            MessagePage,
            "GET",
            "/v1/messages",
            channel=channel and channel.removeprefix("#"),
            thread=thread,
            search=search,
            inbox=self.caller.address if inbox else None,
            after=after,
            limit=limit,
            wait=wait,
        )

    async def confirm(self, message_ids: Sequence[str]) -> None:
        if message_ids:
            body = {"message_ids": message_ids, "reader": self.caller.person}
            await self.caller.call(Done, "POST", "/v1/messages/read", body)

    async def dead_letters(self) -> list[DeadLetter]:
        letters: list[DeadLetter] = []
        after = None
        while True:
            page = await self.caller.call(
                MessagePage, "GET", "/v1/dead-letters", after=after, limit=PAGE
            )
            letters += (
                DeadLetter(message, failed.recipient, failed.recipient_id, failed.reason, self)
                for message in page.messages
                for failed in message.deliveries
            )
            if len(page.messages) < PAGE:
                return letters
            after = page.cursor

    async def resend(self, message_id: str, recipient_id: str) -> Message:
        body = {"message_id": message_id, "recipient_id": recipient_id}
        return self._message(
            await self.caller.call(SendReceipt, "POST", "/v1/dead-letters/resend", body)
        )

    async def channels(self) -> list[ChannelView]:
        return (await self.caller.call(ChannelList, "GET", "/v1/channels")).channels

    async def add_person(self, name: str) -> None:
        await self.caller.call(Done, "PUT", f"/v1/people/{path_segment(name, 'name')}")

    async def create_channel(self, name: str) -> None:
        await self.caller.call(Done, "POST", "/v1/channels", {"name": name})

    async def set_membership(self, channel: str, member: str | None, joined: bool) -> None:
        """Of the caller, unless a `member` is named."""
        room = path_segment(channel.removeprefix("#"), "channel")
        path = (
            f"/v1/channels/{room}/members/{path_segment(member or self.caller.address, 'member')}"
        )
        await self.caller.call(Done, "PUT" if joined else "DELETE", path)

    def _message(self, sent: SendReceipt) -> Message:
        return Message(sent.id, sent.recipients, sent.held, sent.failed, self)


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

    async def carry(self, body: Body) -> SendReceipt | RelayError | None:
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

    async def _leave(self) -> Sequence[SendReceipt | RelayError]:
        self._has_left = True
        if len(self._bodies) == 1:
            return ()
        body = {"messages": self._bodies}
        try:
            answer = await self._caller.call(SentBatch, "POST", "/v1/messages/batch", body)
        except (InvalidRequest, LimitExceeded):
            return ()  # One malformed message, or too many large ones, must not fail the others.
        return [
            one if isinstance(one, SendReceipt) else RelayError.of(one) for one in answer.results
        ]


class Outbox:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._batch: _Batch | None = None

    async def send(self, body: Body) -> SendReceipt:
        batch = self._batch  # Read once, since another thread may send too.
        if not (batch and batch.has_room):
            batch = self._batch = _Batch(self._caller)
        outcome = await batch.carry(body)
        if isinstance(outcome, RelayError):
            raise outcome
        return outcome or await self._caller.call(SendReceipt, "POST", "/v1/messages", body)
