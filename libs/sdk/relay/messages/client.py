"""The client for the gateway's routes for messages and channels.

Users get `Message` and `DeadLetter` from `AgentRelay`. Messages that are sent side by side, as with
`asyncio.gather`, share one request through the `Outbox`.
"""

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
"""The default number of messages in one answer."""


@dataclass(frozen=True)
class Message:
    """A message that has been stored. `wait_for_delivery` says whether it has arrived."""

    id: str
    """The message's id, which a reply can give as its `thread`."""
    recipients: tuple[str, ...]
    """The names of those to whom the message is addressed."""
    held: tuple[str, ...]
    """The recipients for whom the loop throttle holds the message."""
    failed: tuple[str, ...]
    """The recipients whose mailboxes are full. For them, the message is a dead letter."""
    _client: "MessageClient" = field(repr=False, compare=False)

    async def wait_for_delivery(self, timeout: float | None = None) -> dict[str, DeliveryState]:
        """Wait until the message's state is final for every recipient.

        Args:
            timeout: The seconds to wait, or None for no limit.

        Returns:
            Each recipient's state, by name. `confirmed` means that the recipient took the message.
                `unconfirmed` means that it may have been typed, and no sign came back. `failed`
                means that it is a dead letter.

        Raises:
            TimeoutError: The message is still on its way to someone.
        """
        settled = await self._client.wait_until_settled(self.id, timeout)
        return {delivery.recipient: delivery.state for delivery in settled.deliveries}


@dataclass(frozen=True)
class DeadLetter:
    """A message that did not reach a recipient, who ended first or had no room for it."""

    message: MessageView
    """The message, with its sender and its text."""
    recipient: str
    """The name of the recipient that the message did not reach."""
    recipient_id: str
    """The id of that recipient."""
    reason: str | None
    """Why the delivery failed."""
    _client: "MessageClient" = field(repr=False, compare=False)

    async def resend(self) -> Message:
        """Send the message again, to whoever has the recipient's name now."""
        return await self._client.resend(self.message.id, self.recipient_id)


class MessageClient:
    """The routes for messages and channels, as methods."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self._outbox = Outbox(caller)

    async def send(self, to: str, text: str, thread: str | None, mode: DeliveryMode) -> Message:
        """Send a message from the caller, and return once it is stored."""
        body = {"to": to, "text": text, "thread": thread, "mode": mode}
        return self._message(await self._outbox.send(body | {"sender": self.caller.person}))

    async def wait_until_settled(self, message_id: str, timeout: float | None) -> MessageView:
        """Return a message once its state is final for all, or raise `TimeoutError`."""
        path = f"/v1/messages/{path_segment(message_id, 'message')}"
        message = await poll(
            lambda seconds: self.caller.call(MessageView, "GET", path, wait=seconds),
            lambda message: message.settled,
            timeout,
        )
        unsettled = [delivery for delivery in message.deliveries if delivery.state in UNSETTLED]
        if unsettled:
            states = ", ".join(
                f"{delivery.state} for {delivery.recipient}" for delivery in unsettled
            )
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
        """Return one page of the history, or of the caller's `inbox`. Nothing is confirmed."""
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
        """Record that the caller has read these messages."""
        if message_ids:
            body = {"message_ids": message_ids, "reader": self.caller.person}
            await self.caller.call(Done, "POST", "/v1/messages/read", body)

    async def dead_letters(self) -> list[DeadLetter]:
        """Return one entry for each failed delivery that has not been resent."""
        dead_letters: list[DeadLetter] = []
        after = None
        while True:
            page = await self.caller.call(
                MessagePage, "GET", "/v1/dead-letters", after=after, limit=PAGE
            )
            dead_letters += (
                DeadLetter(message, failed.recipient, failed.recipient_id, failed.reason, self)
                for message in page.messages
                for failed in message.deliveries
            )
            if len(page.messages) < PAGE:
                return dead_letters
            after = page.cursor

    async def resend(self, message_id: str, recipient_id: str) -> Message:
        """Send a dead letter again, to whoever has that recipient's name now."""
        body = {"message_id": message_id, "recipient_id": recipient_id}
        return self._message(
            await self.caller.call(SendReceipt, "POST", "/v1/dead-letters/resend", body)
        )

    async def channels(self) -> list[ChannelView]:
        return (await self.caller.call(ChannelList, "GET", "/v1/channels")).channels

    async def add_person(self, name: str) -> None:
        """Give a person or a program a mailbox under this name."""
        await self.caller.call(Done, "PUT", f"/v1/people/{path_segment(name, 'name')}")

    async def create_channel(self, name: str) -> None:
        await self.caller.call(Done, "POST", "/v1/channels", {"name": name})

    async def set_membership(self, channel: str, member: str | None, joined: bool) -> None:
        """Have a `member`, or else the caller, join or leave a channel."""
        channel = path_segment(channel.removeprefix("#"), "channel")
        member = path_segment(member or self.caller.address, "member")
        path = f"/v1/channels/{channel}/members/{member}"
        await self.caller.call(Done, "PUT" if joined else "DELETE", path)

    def _message(self, sent: SendReceipt) -> Message:
        return Message(sent.id, sent.recipients, sent.held, sent.failed, self)


Body = Mapping[str, str | None]


class _Batch:
    """Messages that share one request.

    The request is sent at the event loop's next turn, so no message waits for another's answer.
    """

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._bodies: list[Body] = []
        self._senders = 0
        self._is_closed = False
        self._outcomes = asyncio.create_task(self._send())

    @property
    def has_room(self) -> bool:
        is_on_this_loop = self._outcomes.get_loop() is asyncio.get_running_loop()
        return is_on_this_loop and not self._is_closed and len(self._bodies) < MAX_MESSAGES

    async def add_and_wait(self, body: Body) -> SendReceipt | RelayError | None:
        """Add a message and return its outcome, or None if it must be sent by itself."""
        index = len(self._bodies)
        self._bodies.append(body)
        self._senders += 1
        try:
            outcomes = await asyncio.shield(self._outcomes)
        finally:
            self._senders -= 1
            # With no sender left, the request would go on being repeated in an outage for nobody.
            if not self._senders:
                self._is_closed = True
                self._outcomes.cancel()
        return outcomes[index] if outcomes else None

    async def _send(self) -> Sequence[SendReceipt | RelayError]:
        """Send the batch. Return no outcomes if nothing was stored, as for a batch of one."""
        self._is_closed = True
        if len(self._bodies) == 1:
            return ()
        body = {"messages": self._bodies}
        try:
            answer = await self._caller.call(SentBatch, "POST", "/v1/messages/batch", body)
        except (InvalidRequest, LimitExceeded):
            return ()  # One malformed message, or too many large ones, must not fail the others.
        return [
            result if isinstance(result, SendReceipt) else RelayError.of(result)
            for result in answer.results
        ]


class Outbox:
    """Sends messages, and puts those that are sent side by side into one request."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._batch: _Batch | None = None

    async def send(self, body: Body) -> SendReceipt:
        """Send one message, in the open batch if there is one, and return its receipt."""
        batch = self._batch  # Read once, since another thread may send too.
        if not (batch and batch.has_room):
            batch = self._batch = _Batch(self._caller)
        outcome = await batch.add_and_wait(body)
        if isinstance(outcome, RelayError):
            raise outcome
        return outcome or await self._caller.call(SendReceipt, "POST", "/v1/messages", body)
