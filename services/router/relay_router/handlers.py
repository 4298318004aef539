"""The router's handlers for commands and queries about messages, mailboxes and channels."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

from relay_domain.agents.roster import Roster
from relay_domain.messages import loop_throttle
from relay_domain.messages.decide import Enqueue, RemoveReader, has_room
from relay_domain.messages.directory import AddressBook, ChangeMembership, Directory
from relay_domain.messages.message import Post
from relay_domain.messages.state import Mailbox
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import BlobStore, EncodedAnswer
from relay_proto.agents.values import roster_stream
from relay_proto.errors import IdempotencyConflict, LimitExceeded, NotFound
from relay_proto.messages.commands import (
    AddPerson,
    CreateChannel,
    ForwardMessages,
    ListChannels,
    MailboxCommand,
    PeekMailbox,
    ResendDeadLetter,
    SendMessage,
    SetMembership,
)
from relay_proto.messages.events import MembershipChanged, MessageSent
from relay_proto.messages.values import (
    RELAY_SENDER,
    DeadLetterRef,
    Message,
    Party,
    directory_stream,
    mailbox_stream,
    message_stream,
)
from relay_proto.messages.views import SendReceipt
from relay_proto.streams import Command, Done, Origin, Stream, new_id

ResultT = TypeVar("ResultT")


class CommandHandlers:
    """Turns each request on the bus into one append, or one read.

    An agent may end between the lookup of its name and the append. Its message is then a dead
    letter.
    """

    def __init__(self, runtime: Runtime, blobs: BlobStore) -> None:
        self._runtime = runtime
        self._blobs = blobs

    async def send(self, origin: Origin, command: SendMessage) -> EncodedAnswer:
        """Store a message and its place in each recipient's mailbox, all or nothing."""
        return await self._runtime.unless_repeated(origin, self._send(origin, command))

    async def resend(self, origin: Origin, command: ResendDeadLetter) -> EncodedAnswer:
        """Send a dead letter again, to whoever has its recipient's name now."""
        return await self._runtime.unless_repeated(origin, self._resend(origin, command.letter))

    async def forward(self, origin: Origin, command: ForwardMessages) -> EncodedAnswer:
        """Send an ended agent's unanswered and undelivered messages to its successor, in order.

        A repeat skips the messages that were sent already.
        """
        workspace = origin.workspace
        earlier = command.earlier_id
        # The notice of that agent's end may not have closed its mailbox yet.
        close = RemoveReader(incarnation=command.earlier_life, for_good="released")
        await self._runtime.execute(_with_new_id(origin), close, mailbox_stream(workspace, earlier))
        undelivered = await self._read_mailbox(
            workspace, earlier, lambda mailbox: [*mailbox.undelivered]
        )
        for id in [*command.unanswered, *undelivered]:
            dead = DeadLetterRef(message_id=id, recipient_id=earlier)
            with suppress(IdempotencyConflict):
                await self._resend(_with_new_id(origin), dead, command.recipient)
        return EncodedAnswer.of(Done())

    async def message(self, workspace: str, message_id: str) -> MessageSent:
        """Return a stored message, or raise `NotFound`."""
        sent = await self._runtime.read(message_stream(workspace, message_id), lambda sent: sent)
        if isinstance(sent, MessageSent):
            return sent
        raise NotFound(f"There is no message {message_id!r}.")

    async def execute_on_mailbox(
        self, origin: Origin, command: MailboxCommand[Any]
    ) -> EncodedAnswer:
        """Execute a command on the mailbox that it names."""
        stream = mailbox_stream(origin.workspace, command.party_id)
        return await self._runtime.execute(origin, command, stream)

    async def peek(self, origin: Origin, query: PeekMailbox) -> EncodedAnswer:
        """Return a mailbox's backlog, without taking anything."""
        return EncodedAnswer.of(
            await self._read_mailbox(origin.workspace, query.party_id, Mailbox.backlog)
        )

    async def set_membership(self, origin: Origin, command: SetMembership) -> EncodedAnswer:
        """Join or leave a channel. Joining creates the channel if it is new."""
        book = await self._address_book(origin.workspace)
        channel = command.channel if command.joined else book.channel(command.channel)
        member = book.party(command.member)
        change = MembershipChanged(channel=channel, member=member, joined=command.joined)
        stream = directory_stream(origin.workspace)
        return await self._runtime.execute(origin, ChangeMembership(change=change), stream)

    async def add_person(self, origin: Origin, command: AddPerson) -> EncodedAnswer:
        """Add a person to the directory, unless the name is there already or is an agent's."""
        book = await self._address_book(origin.workspace)
        if not book.is_new_sender(Party.person(command.name)):
            return EncodedAnswer.of(Done())
        return await self._runtime.execute(origin, command, directory_stream(origin.workspace))

    async def create_channel(self, origin: Origin, command: CreateChannel) -> EncodedAnswer:
        return await self._runtime.execute(origin, command, directory_stream(origin.workspace))

    async def list_channels(self, origin: Origin, query: ListChannels) -> EncodedAnswer:
        return EncodedAnswer.of((await self._address_book(origin.workspace)).channel_list())

    async def _send(self, origin: Origin, command: SendMessage) -> EncodedAnswer:
        workspace = origin.workspace
        sender = command.sender
        text = await self._blobs.read(workspace, command.text)
        book = await self._address_book(workspace)
        is_new_sender = book.is_new_sender(sender)
        to, recipients = book.resolve(sender, command.to, text.decode())
        message = Message(
            id=command.message_id,
            sender=sender,
            to=to,
            thread=command.thread,
            mode=command.mode,
            text=command.text,
        )
        sent = MessageSent(letter=message, recipients=tuple(recipients))
        last_exchanges = await self._last_exchanges(workspace, sender)
        return await self._post(origin, sent, last_exchanges, is_new_sender)

    async def _resend(
        self, origin: Origin, dead: DeadLetterRef, recipient: Party | None = None
    ) -> EncodedAnswer:
        """Post a copy of a dead letter, by default to whoever has its recipient's name now.

        The copy's id derives from the dead letter, so it is sent only once.
        """
        first = await self.message(origin.workspace, dead.message_id)
        name = next(party.name for party in first.recipients if party.id == dead.recipient_id)
        message = first.letter.model_copy(update={"id": sha256(dead.encode()).hexdigest()[:16]})
        recipient = recipient or (await self._address_book(origin.workspace)).party(name)
        sent = MessageSent(letter=message, recipients=(recipient,), resends=dead)
        return await self._post(origin, sent, {})

    async def _post(
        self,
        origin: Origin,
        sent: MessageSent,
        last_exchanges: dict[str, loop_throttle.LastExchange],
        is_new_sender: bool = False,
    ) -> EncodedAnswer:
        """Append a message despite some full mailboxes, and say for whom it is held."""
        workspace = origin.workspace
        message = sent.letter
        try:
            answer = await self._append(origin, sent, last_exchanges, is_new_sender, full=[])
        except LimitExceeded:
            # One full mailbox must not block a whole channel, and a notice has no sender to refuse.
            fits = partial(has_room, message=message)
            full = [
                recipient
                for recipient in sent.recipients
                if not await self._read_mailbox(workspace, recipient.id, fits)
            ]
            if len(full) == len(sent.recipients) and message.sender != RELAY_SENDER:
                raise
            answer = await self._append(origin, sent, last_exchanges, is_new_sender, full)
        held = [
            party.name
            for party in sent.recipients
            if party.id in last_exchanges
            and loop_throttle.is_over_limit(last_exchanges[party.id].exchanges + 1)
            and await self._read_mailbox(
                workspace, party.id, lambda mailbox: message.id in mailbox.held
            )
        ]
        if held:
            receipt = SendReceipt.model_validate_json(answer.body)
            receipt = receipt.model_copy(update={"held": tuple(held)})
            return answer._replace(body=receipt.encode())
        return answer

    async def _append(
        self,
        origin: Origin,
        sent: MessageSent,
        last_exchanges: dict[str, loop_throttle.LastExchange],
        is_new_sender: bool,
        full: list[Party],
    ) -> EncodedAnswer:
        """Store the message and its place in each mailbox. In `full` ones it is a dead letter."""
        workspace = origin.workspace
        message = sent.letter
        also: dict[Stream, Command[Any]] = {
            mailbox_stream(workspace, party.id): Enqueue(
                recipient=party.name,
                message=message,
                answers=last_exchanges.get(party.id),
                overflows=party in full,
            )
            for party in sent.recipients
        }
        if is_new_sender:
            also[directory_stream(workspace)] = AddPerson(name=message.sender.name)
        post = Post(sent=sent, failed=tuple(party.name for party in full))
        stream = message_stream(workspace, message.id)
        return await self._runtime.execute(origin, post, stream, also=also)

    async def _last_exchanges(
        self, workspace: str, sender: Party
    ) -> dict[str, loop_throttle.LastExchange]:
        if not sender.is_agent:
            return {}
        return await self._read_mailbox(
            workspace, sender.id, lambda mailbox: dict(mailbox.last_exchanges)
        )

    async def _read_mailbox(
        self, workspace: str, party: str, read: Callable[[Mailbox], ResultT]
    ) -> ResultT:
        stream = mailbox_stream(workspace, party)
        return await self._runtime.read(stream, lambda mailbox: read(mailbox or Mailbox()))

    async def _address_book(self, workspace: str) -> AddressBook:
        roster = await self._runtime.read(roster_stream(workspace), lambda state: state or Roster())
        directory = await self._runtime.read(
            directory_stream(workspace), lambda state: state or Directory()
        )
        return AddressBook(roster, directory)


def _with_new_id(origin: Origin) -> Origin:
    """Return the origin for one of several commands that a request causes."""
    id = new_id()
    return origin.model_copy(update={"id": id, "digest": id})
