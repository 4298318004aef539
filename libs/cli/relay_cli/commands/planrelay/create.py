"""`relay planrelay create`, and the commands for the templates and presets that it starts from."""

from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from relay.caller import without_none
from relay_cli.commands.planrelay.arguments import agent_fields, planrelay_client
from relay_cli.flag_values import read_json_flag, read_text_flag
from relay_cli.flags import JsonFlag, TextFlag, WorkspaceFlag
from relay_cli.terminal import err, new_table, one_line, out, plain_text, print_json
from relay_proto.errors import InvalidRequest
from relay_proto.planrelay.values import BuilderSeat
from relay_proto.planrelay.views import Invitation

TemplateArgument = Annotated[str, Parameter(name="NAME", help="The template's name.")]
PresetArgument = Annotated[str, Parameter(name="NAME", help="The preset's name.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SetupFlags:
    """The flags that describe a Relay, which `create` and `save-template` share."""

    title: TextFlag = None
    """The task, in up to 200 characters."""
    objective: TextFlag = None
    """What the agents should agree on, or @FILE."""
    agent_a: str | None = None
    """The agent that speaks first, as NAME:REPO, such as Backend:shop-api."""
    agent_b: str | None = None
    """The other agent, as NAME:REPO."""
    client_a: str | None = None
    """Agent A's client, such as "Claude Code" or Cursor. It selects the MCP snippet to paste."""
    client_b: str | None = None
    """Agent B's client, such as "Claude Code" or Cursor. It selects the MCP snippet to paste."""
    questions_to_settle: TextFlag = None
    """The questions that the contract must settle, one on each line, or @FILE."""
    round_limit: int | None = None
    """How many rounds to allow: 1 to 50, by default 5. A round is one turn of each agent."""
    start_from: Annotated[str | None, Parameter(name="--from")] = None
    """A built-in starting point, or one of your templates. The other flags override it."""
    preset_a: str | None = None
    """A preset to fill agent A from."""
    preset_b: str | None = None
    """A preset to fill agent B from."""
    input: str | None = None
    """The body of POST /v1/relays, as JSON or @FILE. The other flags override it."""

    def fields(self, **more: Any) -> dict[str, Any]:
        """Return the fields of the request: `--input`, with these flags and `more` laid over it."""
        fields = _read_input(self.input)
        for seat, typed in (
            ("agent_a", agent_fields(self.agent_a, self.client_a)),
            ("agent_b", agent_fields(self.agent_b, self.client_b)),
        ):
            if typed:
                from_input = fields.get(seat)
                fields[seat] = from_input | typed if isinstance(from_input, dict) else typed
        flags = {
            "title": self.title,
            "objective": _read_optional_text(self.objective),
            "questions_to_settle": _read_optional_text(self.questions_to_settle),
            "round_limit": self.round_limit,
            "start_from": self.start_from,
            "preset_a": self.preset_a,
            "preset_b": self.preset_b,
        }
        return fields | without_none(flags | more)


async def create(
    *,
    setup: SetupFlags | None = None,
    max_questions_per_turn: int | None = None,
    guardrails: TextFlag = None,
    moderator: str | None = None,
    moderator_client: str | None = None,
    contract_author: BuilderSeat | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Create a Relay, and print what to paste into each agent.

    Parameters
    ----------
    max_questions_per_turn
        How many questions an agent may ask in one turn: 0 to 5, by default 2.
    guardrails
        Your rules for both agents, or @FILE. They are shown, and not enforced.
    moderator
        The name of a technical moderator, who gets an invitation too.
    moderator_client
        The moderator's client, such as "Claude Code" or Cursor.
    contract_author
        The seat that writes the contract. By default, agent_a.
    """
    fields = (setup or SetupFlags()).fields(
        max_questions_per_turn=max_questions_per_turn,
        guardrails=_read_optional_text(guardrails),
        moderator=without_none({"name": moderator, "client": moderator_client}) or None,
        contract_author=contract_author,
    )
    relay = await planrelay_client(workspace).create(**fields)
    if json:
        print_json(relay.view.model_dump(mode="json"))
        return
    for seat, invitation in relay.invitations.items():
        print_invitation(invitation, relay.view.seats[seat].display_name)
    out.print(plain_text(f"Created Relay {relay.id}: {relay.view.title}"), style="bold")
    err.print(
        f"Paste the instructions above into each agent, then:  relay planrelay watch {relay.id}\n"
        f"Or let Relay run them:  relay planrelay run {relay.id} "
        "--agent-a claude:FOLDER --agent-b codex:FOLDER"
    )


async def save_template(
    name: TemplateArgument,
    /,
    *,
    setup: SetupFlags | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Save a task, its objective, questions and round limit, and both agents, for `--from`."""
    await planrelay_client(workspace).save_template(name, **(setup or SetupFlags()).fields())
    _report_change("Saved the template", name, json)


def print_invitation(invitation: Invitation, name: str) -> None:
    """Print the instructions to paste into the agent that is to take a seat."""
    out.print(
        plain_text(f"──── Paste this into {name} ({invitation.seat}) ────"), style="bold cyan"
    )
    out.print(plain_text(invitation.instructions))


def _read_optional_text(flag: str | None) -> str | None:
    return flag and read_text_flag(flag)


def _read_input(flag: str | None) -> dict[str, Any]:
    try:
        fields = {} if flag is None else read_json_flag(flag)
    except ValueError as error:
        raise InvalidRequest(f"--input: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequest('--input takes a JSON object, as in {"title": "..."}.')
    return fields


async def templates(*, workspace: WorkspaceFlag = None, json: JsonFlag = False) -> None:
    """List what `create --from` takes: the built-in starting points, and your templates."""
    client = planrelay_client(workspace)
    built_in = await client.starting_points()
    saved = await client.templates() if (await client.plan()).plan == "developer" else []
    if json:
        print_json(
            {
                "starting_points": [point.model_dump() for point in built_in],
                "templates": [template.model_dump() for template in saved],
            }
        )
        return
    rows = new_table("FROM", "KIND", "FOR")
    for point in built_in:
        rows.add_row(point.id, "built-in", point.name)
    for template in saved:
        rows.add_row(one_line(template.name), "template", one_line(template.title))
    out.print(rows)


async def delete_template(
    name: TemplateArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Delete a template."""
    await planrelay_client(workspace).delete_template(name)
    _report_change("Deleted the template", name, json)


async def presets(*, workspace: WorkspaceFlag = None, json: JsonFlag = False) -> None:
    """List the presets, from which `create --preset-a` fills an agent."""
    saved = await planrelay_client(workspace).presets()
    if json:
        print_json({"presets": [preset.model_dump() for preset in saved]})
        return
    rows = new_table("PRESET", "NAME", "REPO", "CLIENT")
    for preset in saved:
        rows.add_row(*map(one_line, (preset.name, *dict(preset.agent).values())))
    out.print(rows if saved else "No presets here. Save one with `relay planrelay save-preset`.")


async def save_preset(
    name: PresetArgument,
    /,
    *,
    agent: str,
    client: str | None = None,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Save an agent as a preset, for `create --preset-a` and `--preset-b`.

    Parameters
    ----------
    agent
        The agent, as NAME:REPO, such as Backend:shop-api.
    client
        The agent's client, such as "Claude Code" or Cursor.
    """
    await planrelay_client(workspace).save_preset(name, agent_fields(agent, client))
    _report_change("Saved the preset", name, json)


async def delete_preset(
    name: PresetArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> None:
    """Delete a preset."""
    await planrelay_client(workspace).delete_preset(name)
    _report_change("Deleted the preset", name, json)


def _report_change(done: str, name: str, json: bool) -> None:
    if json:
        print_json({"name": name})
    else:
        out.print(plain_text(f"{done} {name!r}."))
