"""`PlanRelay`, the API that creates and finds Relays, and keeps templates and presets."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

from relay.caller import GatewayClient, without_none
from relay.connection import LOGGER
from relay.planrelay.handle import RelayHandle, relay_path
from relay.planrelay.seat import Seat
from relay.stack import TargetStack
from relay_proto.errors import InvalidRequest, NotFound, PlanRequired, Unauthenticated
from relay_proto.faults import did_you_mean
from relay_proto.planrelay.values import (
    BUILDERS,
    Builder,
    BuilderSeat,
    Plan,
    Preset,
    RelayStatus,
    Template,
    Topic,
)
from relay_proto.planrelay.views import (
    CreatedRelay,
    PlanView,
    Presets,
    RelayPage,
    RelaySummary,
    RelayView,
    StartingPoint,
    StartingPoints,
    Templates,
)
from relay_proto.streams import Done

GivenBuilder = Mapping[str, str] | Builder
"""One of the two agents that discuss: a mapping with `name`, `repo` and `client`."""
_OTHER_STACK_ADVICE = "If the invitation is from another stack, give its address with --url."


class TemplateFields(TypedDict, total=False):
    """The keyword fields of `PlanRelay.save_template`, which `create` takes too."""

    title: str | None
    """The task, in up to 200 characters."""
    objective: str | None
    """What to agree on, in up to 8,000 characters. It is the requirement `R1`."""
    agent_a: GivenBuilder | None
    """The agent that speaks first: its `name`, its `repo`, and the `client` that selects its MCP
    settings. Each is laid over what `start_from` and a preset give.
    """
    agent_b: GivenBuilder | None
    """The other agent, in the same form."""
    questions_to_settle: str | None
    """More requirements, one on each line: `R2`, `R3`, and so on."""
    round_limit: int | None
    """The most rounds, from 1 to 50, and 5 by default. A round is one turn of each agent."""
    start_from: str | None
    """The id of a built-in starting point, or the name of a template, that gives the defaults."""
    preset_a: str | None
    """The name of a preset that gives the defaults of `agent_a`."""
    preset_b: str | None
    """The name of a preset that gives the defaults of `agent_b`."""


class RelayFields(TemplateFields, total=False):
    """The keyword fields of `PlanRelay.create`."""

    max_questions_per_turn: int | None
    """The most questions that one turn may ask, from 0 to 5, and 2 by default."""
    guardrails: str | None
    """Your rules for the agents. They are shown, and not enforced."""
    moderator: Mapping[str, str] | None
    """The `name` and `client` of a third seat, which reads everything."""
    contract_author: BuilderSeat | None
    """The seat that writes the contract: `agent_a`, which is the default, or `agent_b`."""


class PlanRelay:
    """Creates and finds Relays, in which two agents agree on a contract for one change.

    It uses the stack at `RELAY_URL`, or else the local stack, which it starts. No connection is
    held between calls, so there is nothing to close.

    Args:
        workspace: The workspace. By default `RELAY_WORKSPACE`, or else the token's on a remote
            stack, and the project's on the local one.
        logger: Where to log warnings, and the progress of `RelayHandle.implement`.
    """

    def __init__(self, *, workspace: str | None = None, logger: logging.Logger = LOGGER) -> None:
        self._gateway = GatewayClient(TargetStack.of(), workspace, logger)

    async def create(self, **fields: Unpack[RelayFields]) -> RelayHandle:
        """Create a Relay.

        Args:
            **fields: The fields of `RelayFields`. A Relay needs a `title`, an `objective`,
                `agent_a` and `agent_b`, unless `start_from` or a preset gives them.

        Returns:
            The Relay's handle. Only this handle has the `invitations` to the seats.

        Raises:
            AllowanceUsed: The workspace's plan allows no more Relays this month.
            PlanRequired: The plan has no moderator, templates or presets.
        """
        body = await self._fill_in(fields)
        created = await self._gateway.call(CreatedRelay, "POST", "/v1/relays", body)
        return RelayHandle(self._gateway, created, created.invitations)

    async def get(self, relay_id: str) -> RelayHandle:
        """Return a handle on an existing Relay, or raise `NotFound`."""
        view = await self._gateway.call(RelayView, "GET", relay_path(relay_id))
        return RelayHandle(self._gateway, view)

    async def relays(
        self, status: RelayStatus | None = None, *, everywhere: bool = False, limit: int = 50
    ) -> list[RelaySummary]:
        """List the workspace's Relays, the newest first.

        Args:
            status: Only the Relays with this status.
            everywhere: Whether to list those of all workspaces, which needs the stack's own token.
            limit: The most Relays to return.
        """
        summaries: list[RelaySummary] = []
        query: dict[str, Any] = {"status": status, "all": everywhere, "limit": min(limit, 1000)}
        while True:
            page = await self._gateway.call(RelayPage, "GET", "/v1/relays", **query)
            summaries += page.relays
            if not page.next_cursor or len(summaries) >= limit:
                return summaries[:limit]
            query["cursor"] = page.next_cursor

    async def join(self, code: str, client: str | None = None, url: str | None = None) -> Seat:
        """Redeem an invitation, and return the seat that it opens. No token is needed.

        Args:
            code: The invitation's code, which is good once, for 60 minutes.
            client: The agent's MCP client, such as `Claude Code`, which selects the MCP settings.
            url: The stack's address, if the invitation is from another stack.

        Raises:
            Unauthenticated: The stack does not know the code.
            InvalidRequest: No `url` is given, and the local stack is not running.
        """
        # The route reads no token, but a remote target must have one.
        target = TargetStack.of(url, "none")
        if target.was_stopped():
            raise InvalidRequest(
                f"No stack runs in {target.home.path}. {_OTHER_STACK_ADVICE} "
                "If it is from this one, run `relay up` first."
            )
        try:
            return await Seat.redeem(replace(self._gateway, target=target), code, client)
        except Unauthenticated as refusal:
            raise Unauthenticated(f"{refusal.message} {_OTHER_STACK_ADVICE}") from None

    async def plan(self) -> PlanView:
        """Return the workspace's plan, and how much of its allowance is used."""
        return await self._gateway.call(PlanView, "GET", "/v1/workspace")

    async def set_plan(self, plan: Plan, allowance: int | None = None) -> PlanView:
        """Put the workspace on a plan.

        Args:
            plan: `developer`, or `starter`, which has no moderator, templates or presets.
            allowance: How many Relays the Starter plan allows in a UTC month. By default, 3.
        """
        body = {"plan": plan, "allowance": allowance}
        return await self._gateway.call(PlanView, "PUT", "/v1/workspace", body)

    async def starting_points(self) -> list[StartingPoint]:
        """Return the built-in starting points, whose ids `start_from` takes."""
        listed = await self._gateway.call(StartingPoints, "GET", "/v1/starting-points")
        return listed.starting_points

    async def templates(self) -> list[Template]:
        """Return the workspace's templates, whose names `start_from` takes."""
        return (await self._gateway.call(Templates, "GET", "/v1/templates")).templates

    async def save_template(self, name: str, **fields: Unpack[TemplateFields]) -> None:
        """Save the fields of `TemplateFields` under a name, for `start_from`."""
        body = {**await self._fill_in(fields), "name": name}
        await self._gateway.call(Done, "POST", "/v1/templates", body)

    async def delete_template(self, name: str) -> None:
        """Delete the template of this name."""
        await self._delete("templates", name)

    async def presets(self) -> list[Preset]:
        """Return the workspace's presets, whose names `preset_a` and `preset_b` take."""
        return (await self._gateway.call(Presets, "GET", "/v1/presets")).presets

    async def save_preset(self, name: str, agent: GivenBuilder) -> None:
        """Save an agent's `name`, `repo` and `client` as a preset."""
        await self._gateway.call(Done, "POST", "/v1/presets", {"name": name, "agent": dict(agent)})

    async def delete_preset(self, name: str) -> None:
        """Delete the preset of this name."""
        await self._delete("presets", name)

    async def _delete(self, kind: str, name: str) -> None:
        segment = quote(name, safe="", errors="replace").replace(".", "%2E")
        await self._gateway.call(Done, "DELETE", f"/v1/{kind}/{segment}")

    async def _fill_in(self, fields: TemplateFields) -> dict[str, Any]:
        """Lay the given fields over those of the starting point and the presets they name."""
        given = without_none(fields)
        defaults = {}
        if "start_from" in given:
            defaults = await self._starting_point(given.pop("start_from"))
        for seat, preset_field in zip(BUILDERS, ("preset_a", "preset_b"), strict=True):
            if preset_name := given.pop(preset_field, None):
                presets = {preset.name: preset.agent for preset in await self.presets()}
                defaults[seat] = dict(_look_up(preset_name, presets, "preset"))
            if isinstance(given.get(seat), Mapping | Builder):
                given[seat] = defaults.get(seat, {}) | dict(given[seat])
        return defaults | given

    async def _starting_point(self, name: str) -> dict[str, Any]:
        """Return a starting point's fields. A template outranks a built-in of its name."""
        points: dict[str, Topic] = {point.id: point for point in await self.starting_points()}
        try:
            points |= {template.name: template for template in await self.templates()}
        except PlanRequired as refusal:
            if name not in points:
                unknown = f"{name!r} is no built-in starting point.{did_you_mean(name, points)}"
                raise PlanRequired(f"{unknown} {refusal.message}") from None
        chosen: Topic = _look_up(name, points, "starting point or template")
        return chosen.model_dump(exclude={"id", "name"})


def _look_up(name: str, saved: Mapping[str, Any], what: str) -> Any:
    if name not in saved:
        raise NotFound(f"There is no {what} {name!r}.{did_you_mean(name, saved)}")
    return saved[name]
