"""`relay send`, `messages` and `dead-letters`: sending, reading and resending messages."""

import re
import sys
from contextlib import suppress
from textwrap import indent
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from relay.agents.client import AgentClient
from relay.caller import Caller, open_caller
from relay.messages.client import DeadLetter, Message, MessageClient
from relay.runs import narration
from relay_cli import exit_codes
from relay_cli.flags import AsFlag, JsonFlag, Switch, TextFlag, TimeoutFlag, WorkspaceFlag
from relay_cli.terminal import (
    err,
    logger,
    new_table,
    one_line,
    out,
    plain_text,
    print_json,
    truncate,
    write_stdout,
)
from relay_proto.agents.values import ME
from relay_proto.errors import Forbidden, InvalidRequest, LimitExceeded, NotFound, UnknownRecipient
from relay_proto.faults import did_you_mean
from relay_proto.limits import limits
from relay_proto.messages.values import Party
from relay_proto.messages.views import Delivery, MessageView

FOLLOW_SECONDS = 20
"""How long each request of `--follow` waits for a new message."""
PREVIEW_CHARACTERS = 40


async def send(
    to: Annotated[str, Parameter(name="TO")],
    text: Annotated[str, Parameter(name="TEXT", allow_leading_hyphen=True)],
    /,
    *,
    wait: Switch = False,
    steer: Switch = False,
    thread: str | None = None,
    sender: Annotated[str | None, Parameter(name="--from")] = None,
    timeout: TimeoutFlag = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> int:
    """Send a message. The command returns once the message is stored.

    Parameters
    ----------
    to
        The name of an agent or a person, a '#channel', or '*' for every agent.
    text
        The message, or - to read it from stdin.
    wait
        Wait for each recipient's receipt. Exits with 1 unless all are confirmed.
    steer
        Interrupt a recipient that is busy, and do not wait for its turn to end.
    thread
        The thread to post in: the id of its first message, or any short label.
    sender
        The name that you send under. By default, user.
    """
    if re.fullmatch(r"--[a-z-]+", text):
        raise InvalidRequest(f"There is no flag {text}. To send it as a text, give it on stdin.")
    if text == "-":
        text = _read_stdin()
    async with open_caller(workspace, logger, sender) as caller:
        client = MessageClient(caller)
        sent = await client.send(to, text, thread, "steer" if steer else "wait")
        if not json:
            out.print(_describe_send(sent))
        deliveries = (await client.wait_until_settled(sent.id, timeout)).deliveries if wait else []
    if json:
        states = {"deliveries": [delivery.model_dump() for delivery in deliveries]} if wait else {}
        receipt = {"recipients": sent.recipients, "held": sent.held, "failed": sent.failed}
        print_json({"id": sent.id, **receipt, **states})
    else:
        for delivery in deliveries:
            out.print(
                plain_text(f"{_describe_delivery(delivery)}. {delivery.reason or ''}".rstrip())
            )
    has_failed = sent.failed or any(delivery.state != "confirmed" for delivery in deliveries)
    return exit_codes.FAILED if has_failed else 0


async def messages(
    channel: Annotated[str | None, Parameter(name="CHANNEL")] = None,
    /,
    *,
    follow: Annotated[Switch, Parameter(name=["--follow", "-f"])] = False,
    search: TextFlag = None,
    thread: str | None = None,
    inbox: Switch = False,
    limit: int = 50,
    reader: AsFlag = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Print the latest messages. Those that are addressed to you then count as read.

    Parameters
    ----------
    channel
        Only the posts of this channel.
    follow
        Keep printing messages as they come. With --json, each is a document on a line of its own.
    search
        Only the messages that contain this text.
    thread
        Only the messages of this thread.
    inbox
        Only your unread messages, the oldest first.
    limit
        How many messages to print, up to 1000.
    """
    async with open_caller(workspace, logger, reader) as caller:
        client = MessageClient(caller)
        mailbox = await _mailbox_id(caller)
        after = None
        while True:
            page = await client.page(
                channel=channel,
                thread=thread,
                search=search,
                inbox=inbox,
                after=after,
                limit=limit,
                wait=None if after is None else FOLLOW_SECONDS,
            )
            if channel and after is None and not page.messages:
                await _require_channel(client, channel)
            _print_messages(page.messages, mailbox, json, follow)
            unread = [message.id for message in page.messages if _is_unread(message, mailbox)]
            with suppress(Forbidden):  # A viewer's token may not mark messages as read.
                await client.confirm(unread)
            if not follow:
                return
            after = page.cursor


async def dead_letters(
    message: Annotated[str | None, Parameter(name="MESSAGE")] = None,
    /,
    *,
    resend: Switch = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> int:
    """List the messages that could not be delivered, or send them again.

    Parameters
    ----------
    message
        Only the message with this id.
    resend
        Send each message to whoever has its recipient's name now. Exits with 1 if nobody has.
    """
    async with open_caller(workspace, logger) as caller:
        undelivered = await MessageClient(caller).dead_letters()
        undelivered = [
            dead_letter for dead_letter in undelivered if message in (None, dead_letter.message.id)
        ]
        if message and not undelivered:
            raise NotFound(f"There is no dead letter {message!r}. `relay dead-letters` lists them.")
        resent = [await _resend(dead_letter) if resend else None for dead_letter in undelivered]
    if json:
        documents = [
            {
                "message": dead_letter.message.model_dump(mode="json", exclude={"deliveries"}),
                "recipient": dead_letter.recipient,
                "reason": dead_letter.reason,
                "resent_as": copy.id if copy else None,
            }
            for dead_letter, copy in zip(undelivered, resent, strict=True)
        ]
        print_json({"dead_letters": documents})
    elif not undelivered:
        out.print("There are no dead letters.")
    elif resend:
        for copy in filter(None, resent):
            out.print(_describe_send(copy))
    else:
        _print_dead_letters(undelivered)
    return exit_codes.FAILED if resend and not all(resent) else 0


def _read_stdin() -> str:
    """Read a message from stdin. One byte past the limit is enough for the stack to refuse it."""
    data = sys.stdin.buffer.read(limits().request_bytes + 1)
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").removesuffix("\n")


def _describe_send(sent: Message) -> str:
    if not sent.recipients:
        return f"Message {sent.id} is stored, and has no recipient."
    held = f" The loop throttle holds it for {', '.join(sent.held)}." if sent.held else ""
    reached = ", ".join(name for name in sent.recipients if name not in sent.failed)
    receipt = f"Sent {sent.id} to {reached}.{held}"
    if sent.failed:
        receipt += (
            f"\nNot sent to {', '.join(sent.failed)}: the mailbox is full. "
            "Once it has room, run `relay dead-letters --resend`."
        )
    return receipt


def _describe_delivery(delivery: Delivery) -> str:
    return f"{delivery.recipient}: {delivery.state}"


async def _mailbox_id(caller: Caller) -> str:
    """Return the id of the caller's mailbox. The caller is a person, or else an agent."""
    if caller.person:
        return Party.person(caller.person).id
    return (await AgentClient(caller).get(ME)).id


async def _require_channel(client: MessageClient, given: str) -> None:
    """Refuse a channel that does not exist, so that a typo does not pass for an empty one."""
    name = given.removeprefix("#").lower()
    known = [channel.name for channel in await client.channels()]
    if name not in known:
        raise NotFound(f"There is no channel #{name}.{did_you_mean(name, known)}")


def _is_unread(message: MessageView, mailbox: str) -> bool:
    states = [delivery.state for delivery in message.deliveries if delivery.recipient_id == mailbox]
    return "queued" in states or "unconfirmed" in states


def _print_messages(listed: list[MessageView], mailbox: str, json: bool, follow: bool) -> None:
    if json and not follow:
        print_json({"messages": [message.model_dump(mode="json") for message in listed]})
        return
    if not (listed or follow):
        err.print("There are no messages.")
    for message in listed:
        if json:
            print_json(message.model_dump(mode="json"), indent=None)
        else:
            out.print(_heading(message, mailbox))
            # Every line is indented, so that none can pass for a heading.
            write_stdout(
                indent(plain_text(message.text), "    ", lambda _: True).rstrip("\n") + "\n"
            )


def _heading(message: MessageView, mailbox: str) -> Text:
    """Return the line above a message, which also names the other recipients who lack it."""
    thread = f" in {message.thread}" if message.thread else ""
    others = (delivery for delivery in message.deliveries if delivery.recipient_id != mailbox)
    pending = [delivery for delivery in others if delivery.state != "confirmed"]
    return Text.assemble(
        (f"{narration.format_time(message.time)}  ", "dim"),
        (f"{message.sender} → {message.to}", "bold"),
        (f"{thread}  {message.id}", "dim"),
        (f"  ({', '.join(map(_describe_delivery, pending))})" if pending else "", "yellow"),
    )


async def _resend(dead_letter: DeadLetter) -> Message | None:
    """Send a dead letter again. If it is refused, print a warning and return None."""
    try:
        return await dead_letter.resend()
    except (LimitExceeded, UnknownRecipient) as error:
        logger.warning("%s was not sent again: %s", dead_letter.message.id, error)
        return None


def _print_dead_letters(undelivered: list[DeadLetter]) -> None:
    rows = new_table("MESSAGE", "FROM", "TO", "TEXT", "WHY")
    for dead_letter in undelivered:
        text = one_line(dead_letter.message.text[: 10 * PREVIEW_CHARACTERS])
        rows.add_row(
            dead_letter.message.id,
            dead_letter.message.sender,
            dead_letter.recipient,
            truncate(text, PREVIEW_CHARACTERS),
            plain_text(dead_letter.reason or ""),
        )
    out.print(rows)
