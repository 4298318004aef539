"""`relay send`, `messages` and `dead-letters`."""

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
from relay_cli.terminal import err, logger, new_table, out, plain_text, print_json, write_stdout
from relay_proto.agents.values import ME
from relay_proto.errors import Forbidden, InvalidRequest, LimitExceeded, NotFound, UnknownRecipient
from relay_proto.faults import did_you_mean
from relay_proto.limits import limits
from relay_proto.messages.values import Party
from relay_proto.messages.views import Delivery, MessageView

FOLLOW_SECONDS = 20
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
    """Send a message. It returns once the message is stored.

    Parameters
    ----------
    to
        A name, '#channel', or '*' for every agent.
    text
        The message, or - to read it from stdin.
    wait
        Until each recipient has taken it, or cannot. Exits with 1 unless all are confirmed.
    steer
        Interrupt a recipient that is busy.
    thread
        The id of the message that began it, or any short label.
    sender
        The name that you send under. By default, user.
    """
    if re.fullmatch(r"--[a-z-]+", text):
        raise InvalidRequest(f"There is no flag {text}. To send it as a text, give it on stdin.")
    text = _read_stdin() if text == "-" else text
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
    """Print the latest messages. Those of them that are to you count as read.

    Parameters
    ----------
    channel
        Only the posts of this channel.
    follow
        Go on as more come. With --json, each is a document on a line of its own.
    search
        Only those that hold this text.
    thread
        Only those of this thread.
    inbox
        Only your unread mail, from the oldest.
    limit
        How many to print, up to 1000.
    """
    async with open_caller(workspace, logger, reader) as caller:
        client, mailbox, after = MessageClient(caller), await _mailbox_id(caller), None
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
            with suppress(Forbidden):  # A viewer looks, and reads nothing on another's behalf.
                await client.confirm([m.id for m in page.messages if _is_unread(m, mailbox)])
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
        Send each to whoever has its recipient's name now. Exits with 1 if nobody has.
    """
    async with open_caller(workspace, logger) as caller:
        letters = await MessageClient(caller).dead_letters()
        letters = [letter for letter in letters if message in (None, letter.message.id)]
        if message and not letters:
            raise NotFound(f"There is no dead letter {message!r}. `relay dead-letters` lists them.")
        resent = [await _resend(letter) if resend else None for letter in letters]
    if json:
        documents = [
            {
                "message": letter.message.model_dump(mode="json", exclude={"deliveries"}),
                "recipient": letter.recipient,
                "reason": letter.reason,
                "resent_as": again.id if again else None,
            }
            for letter, again in zip(letters, resent, strict=True)
        ]
        print_json({"dead_letters": documents})
    elif not letters:
        out.print("There are no dead letters.")
    elif resend:
        for again in filter(None, resent):
            out.print(_describe_send(again))
    else:
        _print_dead_letters(letters)
    return exit_codes.FAILED if resend and not all(resent) else 0


def _read_stdin() -> str:
    """Past the limit, one byte more is enough for the refusal."""
    data = sys.stdin.buffer.read(limits().request_bytes + 1)
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").removesuffix("\n")


def _describe_send(sent: Message) -> str:
    if not sent.recipients:
        return f"Message {sent.id} is stored, and has no recipient."
    held = f" The brake holds it for {', '.join(sent.held)}." if sent.held else ""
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
    if caller.person:
        return Party.person(caller.person).id
    return (await AgentClient(caller).get(ME)).id


async def _require_channel(client: MessageClient, given: str) -> None:
    name, known = given.removeprefix("#").lower(), [each.name for each in await client.channels()]
    if name not in known:
        raise NotFound(f"There is no channel #{name}.{did_you_mean(name, known)}")


def _is_unread(message: MessageView, mailbox: str) -> bool:
    states = [d.state for d in message.deliveries if d.recipient_id == mailbox]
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
    thread = f" in {message.thread}" if message.thread else ""
    others = (delivery for delivery in message.deliveries if delivery.recipient_id != mailbox)
    pending = [delivery for delivery in others if delivery.state != "confirmed"]
    return Text.assemble(
        (f"{narration.format_time(message.time)}  ", "dim"),
        (f"{message.sender} → {message.to}", "bold"),
        (f"{thread}  {message.id}", "dim"),
        (f"  ({', '.join(map(_describe_delivery, pending))})" if pending else "", "yellow"),
    )


async def _resend(letter: DeadLetter) -> Message | None:
    try:
        return await letter.resend()
    except (LimitExceeded, UnknownRecipient) as error:
        logger.warning("%s was not sent again: %s", letter.message.id, error)
        return None


def _print_dead_letters(letters: list[DeadLetter]) -> None:
    rows = new_table("MESSAGE", "FROM", "TO", "TEXT", "WHY")
    for letter in letters:
        text = " ".join(plain_text(letter.message.text[: 10 * PREVIEW_CHARACTERS]).split())
        rows.add_row(
            letter.message.id,
            letter.message.sender,
            letter.recipient,
            text[:PREVIEW_CHARACTERS] + "…" * (len(text) > PREVIEW_CHARACTERS),
            plain_text(letter.reason or ""),
        )
    out.print(rows)
