"""The commands with which the owner steers a Relay, and authorizes work once it is agreed."""

from typing import Annotated

from cyclopts import Parameter

from relay_cli.commands.planrelay.arguments import TextArgument, open_to_change
from relay_cli.commands.planrelay.create import print_invitation
from relay_cli.commands.planrelay.discussion import print_summary
from relay_cli.flag_values import read_text_flag
from relay_cli.flags import JsonFlag, RelayArgument, WorkspaceFlag
from relay_cli.terminal import out, plain_text, print_json
from relay_proto.errors import InvalidRequest
from relay_proto.planrelay.values import SeatName
from relay_proto.planrelay.views import RelayView

GrantFlag = Annotated[bool | None, Parameter(show_default=False)]
"""A flag that grants a permission, or withdraws it with `--no-`. Left out, it changes nothing."""


async def note(
    id: RelayArgument,
    text: TextArgument,
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Post a note that both agents see. It uses no turn."""
    relay = await open_to_change(id, workspace)
    note_id = await relay.note(read_text_flag(text))
    _report_remark(note_id, f"Posted note {note_id}.", json)


async def concern(
    id: RelayArgument,
    text: TextArgument,
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Raise a concern, which blocks agreement until it is cleared."""
    relay = await open_to_change(id, workspace)
    concern_id = await relay.raise_concern(read_text_flag(text))
    _report_remark(
        concern_id,
        f"Raised {concern_id}. To clear it:  relay planrelay clear {id} {concern_id}",
        json,
    )


async def clear(
    id: RelayArgument,
    concern: Annotated[str, Parameter(name="CONCERN", help="The concern's id, such as C1.")],
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Clear a concern, so that it no longer blocks agreement."""
    relay = await open_to_change(id, workspace)
    await relay.clear_concern(concern)
    _report_remark(concern, f"Cleared {concern}.", json)


async def rounds(
    id: RelayArgument,
    count: Annotated[int, Parameter(name="N", help="How many rounds to add.")] = 1,
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Add rounds. A closed discussion opens again, with no acceptance and no authorization."""
    relay = await open_to_change(id, workspace)
    report_relay(await relay.add_rounds(count), json)


async def invite(
    id: RelayArgument,
    seat: Annotated[SeatName, Parameter(name="SEAT", help="The seat to invite an agent to.")],
    /,
    *,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Issue a new invitation to a seat, which revokes the access of whoever has it."""
    relay = await open_to_change(id, workspace)
    invitation = await relay.invite(seat)
    if json:
        print_json(invitation.model_dump(mode="json"))
    else:
        print_invitation(invitation, relay.view.seats[seat].display_name)


async def authorize(
    id: RelayArgument,
    /,
    *,
    implement: GrantFlag = None,
    publish: GrantFlag = None,
    deploy: GrantFlag = None,
    hash: str | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Say what the agents may do with an agreed contract, or withdraw that.

    Parameters
    ----------
    implement
        The agents may change code.
    publish
        The agents may push, and open pull requests.
    deploy
        The agents may deploy.
    hash
        The hash of the contract that you have read, as `show` prints it. If another revision is
        agreed by now, nothing is set.
    """
    if (implement, publish, deploy) == (None, None, None):
        raise InvalidRequest("Name a flag: --implement, --publish, --deploy, or one with --no-.")
    relay = await open_to_change(id, workspace)
    report_relay(
        await relay.authorize(implement=implement, publish=publish, deploy=deploy, hash=hash), json
    )


async def cancel(
    id: RelayArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """End a Relay for good. Its discussion can still be read."""
    relay = await open_to_change(id, workspace)
    report_relay(await relay.cancel(), json)


def report_relay(relay: RelayView, json: bool) -> None:
    """Print how a Relay stands after a command has changed it."""
    if json:
        print_json(relay.model_dump(mode="json"))
    else:
        print_summary(relay)


def _report_remark(id: str, sentence: str, json: bool) -> None:
    if json:
        print_json({"id": id})
    else:
        out.print(plain_text(sentence))
