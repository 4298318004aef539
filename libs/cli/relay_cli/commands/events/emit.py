"""`relay emit`."""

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
        Such as ci.build.finished.
    data
        As JSON, as @FILE, or as @- for stdin.
    id
        The same id from the same source is stored once.
    source
        Who publishes it.
    subject
        What it is about.
    """
    try:
        value = None if data is None else read_json_flag(data)
    except ValueError as error:
        raise InvalidEvent(f"--data: {error}") from None
    event = build_cloud_event(event_type, value, id, source, subject)
    async with open_run_client(workspace, logger) as client:
        receipt = await client.emit(event)
    # With an id of our own, a duplicate is our own first try, whose answer was lost.
    is_duplicate = bool(receipt.duplicates) and id is not None
    if json:
        print_json({"id": event["id"], "source": source, "duplicate": is_duplicate})
    else:
        said = "was stored already, and sets nothing going" if is_duplicate else "is stored"
        out.print(plain_text(f"The event {event['id']} {said}."))
