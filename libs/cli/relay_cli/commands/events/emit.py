"""`relay emit`, which publishes a CloudEvent to a workspace."""

from typing import Annotated

from cyclopts import Parameter

from relay.events.envelope import DEFAULT_SOURCE, build_cloud_event
from relay.runs.client import open_run_client
from relay_cli.flag_values import read_json_flag
from relay_cli.flags import JsonFlag, TextFlag, WorkspaceFlag
from relay_cli.terminal import logger, out, plain_text, print_json
from relay_proto.errors import InvalidEvent


async def emit(
    event_type: Annotated[str, Parameter(name="TYPE")],
    /,
    *,
    data: TextFlag = None,
    id: str | None = None,
    source: str = DEFAULT_SOURCE,
    subject: str | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Publish an event, for triggers, waits and webhooks.

    Parameters
    ----------
    event_type
        The event's type, such as ci.build.finished.
    data
        The event's data: JSON, @FILE, or @- for stdin.
    id
        The event's id. The same id from the same source is stored only once.
    source
        The system that publishes the event.
    subject
        What the event is about, for triggers and waits to match on.
    """
    try:
        value = None if data is None else read_json_flag(data)
    except ValueError as error:
        raise InvalidEvent(f"--data: {error}") from None
    event = build_cloud_event(event_type, value, id, source, subject)
    async with open_run_client(workspace, logger) as client:
        receipt = await client.emit(event)
    # If the id was generated here, a duplicate is only this command's retry after a lost answer.
    is_duplicate = bool(receipt.duplicates) and id is not None
    if json:
        print_json({"id": event["id"], "source": source, "duplicate": is_duplicate})
    else:
        outcome = "was stored already, and sets nothing going" if is_duplicate else "is stored"
        out.print(plain_text(f"The event {event['id']} {outcome}."))
