"""Each of the router's commands, as one append."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

from relay_domain.agents.roster import Roster
from relay_domain.messages import loop_throttle as brake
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
    ForwardMail,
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
    """An agent may end between its lookup and the append. Its mail is then a dead letter."""

    def __init__(self, runtime: Runtime, blobs: BlobStore) -> None:
        self._runtime, self._blobs = runtime, blobs

    async def send(self, origin: Origin, command: SendMessage) -> EncodedAnswer:
        return await self._runtime.unless_repeated(origin, self._send(origin, command))

    async def resend(self, origin: Origin, command: ResendDeadLetter) -> EncodedAnswer:
        return await self._runtime.unless_repeated(origin, self._resend(origin, command.letter))

    async def forward(self, origin: Origin, command: ForwardMail) -> EncodedAnswer:
        """Send the messages again, in order. A repeat passes over those that it has sent."""
        workspace, earlier = origin.workspace, command.earlier_id
        # The notice of that agent's end may not have closed its mailbox yet.
        leave = RemoveReader(life=command.earlier_life, for_good="released")
        await self._runtime.execute(_with_new_id(origin), leave, mailbox_stream(workspace, earlier))
        undelivered = await self._ask(workspace, earlier, lambda mailbox: [*mailbox.undelivered])
        for id in [*command.unanswered, *undelivered]:
            dead = DeadLetterRef(message_id=id, recipient_id=earlier)
            with suppress(IdempotencyConflict):
                await self._resend(_with_new_id(origin), dead, command.recipient)
        return EncodedAnswer.of(Done())

    async def message(self, workspace: str, message_id: str) -> MessageSent:
        sent = await self._runtime.read(message_stream(workspace, message_id), lambda sent: sent)
        if isinstance(sent, MessageSent):
            return sent
        raise NotFound(f"There is no message {message_id!r}.")

    async def to_mailbox(self, origin: Origin, command: MailboxCommand[Any]) -> EncodedAnswer:
        stream = mailbox_stream(origin.workspace, command.party_id)
        return await self._runtime.execute(origin, command, stream)

    async def peek(self, origin: Origin, query: PeekMailbox) -> EncodedAnswer:
        return EncodedAnswer.of(await self._ask(origin.workspace, query.party_id, Mailbox.backlog))

    async def set_membership(self, origin: Origin, command: SetMembership) -> EncodedAnswer:
        book = await self._book(origin.workspace)
        channel = command.channel if command.joined else book.channel(command.channel)
        member = book.party(command.member)
        change = MembershipChanged(channel=channel, member=member, joined=command.joined)
        stream = directory_stream(origin.workspace)
        return await self._runtime.execute(origin, ChangeMembership(change=change), stream)

    async def add_person(self, origin: Origin, command: AddPerson) -> EncodedAnswer:
        if not (await self._book(origin.workspace)).is_new_sender(Party.person(command.name)):
            return EncodedAnswer.of(Done())
        return await self._runtime.execute(origin, command, directory_stream(origin.workspace))

    async def create_channel(self, origin: Origin, command: CreateChannel) -> EncodedAnswer:
        return await self._runtime.execute(origin, command, directory_stream(origin.workspace))

    async def list_channels(self, origin: Origin, query: ListChannels) -> EncodedAnswer:
        return EncodedAnswer.of((await self._book(origin.workspace)).channel_list())

    async def _send(self, origin: Origin, command: SendMessage) -> EncodedAnswer:
        workspace, sender = origin.workspace, command.sender
        text = await self._blobs.read(workspace, command.text)
        book = await self._book(workspace)
        is_new = book.is_new_sender(sender)
        to, recipients = book.resolve(sender, command.to, text.decode())
        letter = Message(
            id=command.message_id,
            sender=sender,
            to=to,
            thread=command.thread,
            mode=command.mode,
            text=command.text,
        )
        sent = MessageSent(letter=letter, recipients=tuple(recipients))
        return await self._post(origin, sent, await self._heard_by(workspace, sender), is_new)

    async def _resend(
        self, origin: Origin, dead: DeadLetterRef, recipient: Party | None = None
    ) -> EncodedAnswer:
        """By default to whoever has the name now. The new id comes from the old: it goes once."""
        first = await self.message(origin.workspace, dead.message_id)
        name = next(party.name for party in first.recipients if party.id == dead.recipient_id)
        letter = first.letter.model_copy(update={"id": sha256(dead.encode()).hexdigest()[:16]})
        recipient = recipient or (await self._book(origin.workspace)).party(name)
        sent = MessageSent(letter=letter, recipients=(recipient,), resends=dead)
        return await self._post(origin, sent, {})

    async def _post(
        self,
        origin: Origin,
        sent: MessageSent,
        heard: dict[str, brake.LastExchange],
        is_new: bool = False,
    ) -> EncodedAnswer:
        workspace, letter = origin.workspace, sent.letter
        try:
            answer = await self._append(origin, sent, heard, is_new, full=[])
        except LimitExceeded:
            # One full mailbox must not silence a channel, and a notice has no sender to refuse.
            fits = partial(has_room, letter=letter)
            full = [p for p in sent.recipients if not await self._ask(workspace, p.id, fits)]
            if len(full) == len(sent.recipients) and letter.sender != RELAY_SENDER:
                raise
            answer = await self._append(origin, sent, heard, is_new, full)
        held = [
            party.name
            for party in sent.recipients
            if party.id in heard
            and brake.is_over_limit(heard[party.id].exchanges + 1)
            and await self._ask(workspace, party.id, lambda mailbox: letter.id in mailbox.held)
        ]
        if held:
            told = SendReceipt.model_validate_json(answer.body).model_copy(
                update={"held": tuple(held)}
            )
            return answer._replace(body=told.encode())
        return answer

    async def _append(
        self,
        origin: Origin,
        sent: MessageSent,
        heard: dict[str, brake.LastExchange],
        is_new: bool,
        full: list[Party],
    ) -> EncodedAnswer:
        """Store the message and its place in each mailbox. For the `full`, it is a dead letter."""
        workspace, letter = origin.workspace, sent.letter
        also: dict[Stream, Command[Any]] = {
            mailbox_stream(workspace, party.id): Enqueue(
                recipient=party.name,
                letter=letter,
                answers=heard.get(party.id),
                overflows=party in full,
            )
            for party in sent.recipients
        }
        if is_new:
            also[directory_stream(workspace)] = AddPerson(name=letter.sender.name)
        post = Post(sent=sent, failed=tuple(party.name for party in full))
        stream = message_stream(workspace, letter.id)
        return await self._runtime.execute(origin, post, stream, also=also)

    async def _heard_by(self, workspace: str, sender: Party) -> dict[str, brake.LastExchange]:
        if not sender.is_agent:
            return {}
        return await self._ask(workspace, sender.id, lambda mailbox: dict(mailbox.heard))

    async def _ask(self, workspace: str, party: str, ask: Callable[[Mailbox], ResultT]) -> ResultT:
        stream = mailbox_stream(workspace, party)
        return await self._runtime.read(stream, lambda mailbox: ask(mailbox or Mailbox()))

    async def _book(self, workspace: str) -> AddressBook:
        roster = await self._runtime.read(roster_stream(workspace), lambda r: r or Roster())
        directory = await self._runtime.read(
            directory_stream(workspace), lambda d: d or Directory()
        )
        return AddressBook(roster, directory)


def _with_new_id(origin: Origin) -> Origin:
    """For one of several commands that a request causes."""
    id = new_id()
    return origin.model_copy(update={"id": id, "digest": id})
