"""Creating and finding Relays, and what a workspace keeps for them."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

from relay.caller import GatewayClient, without_none
from relay.planrelay.handle import RelayHandle, relay_path
from relay.planrelay.seat import Seat
from relay.runs.orchestrator import LOGGER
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

Agent = Mapping[str, str] | Builder
_ELSEWHERE = "If the invitation is from another stack, give its address with --url."


class TemplateFields(TypedDict, total=False):
    title: str | None
    objective: str | None
    agent_a: Agent | None
    """`name`, `repo` and `client`, each laid over what `start_from` and a preset give."""
    agent_b: Agent | None
    questions_to_settle: str | None
    round_limit: int | None
    start_from: str | None
    """The id of a built-in starting point, or the name of a template."""
    preset_a: str | None
    preset_b: str | None


class RelayFields(TemplateFields, total=False):
    max_questions_per_turn: int | None
    guardrails: str | None
    moderator: Mapping[str, str] | None
    contract_author: BuilderSeat | None


class PlanRelay:
    """On the stack at `RELAY_URL`, or else on the local one, which it starts."""

    def __init__(self, *, workspace: str | None = None, logger: logging.Logger = LOGGER) -> None:
        self._line = GatewayClient(TargetStack.of(), workspace, logger)

    async def create(self, **fields: Unpack[RelayFields]) -> RelayHandle:
        """Only this handle has the `invitations`."""
        made = await self._line.call(CreatedRelay, "POST", "/v1/relays", await self._filled(fields))
        return RelayHandle(self._line, made, made.invitations)

    async def get(self, relay_id: str) -> RelayHandle:
        return RelayHandle(
            self._line, await self._line.call(RelayView, "GET", relay_path(relay_id))
        )

    async def relays(
        self, status: RelayStatus | None = None, *, everywhere: bool = False, limit: int = 50
    ) -> list[RelaySummary]:
        """The newest first."""
        found: list[RelaySummary] = []
        query: dict[str, Any] = {"status": status, "all": everywhere, "limit": min(limit, 1000)}
        while True:
            page = await self._line.call(RelayPage, "GET", "/v1/relays", **query)
            found += page.relays
            if not page.next_cursor or len(found) >= limit:
                return found[:limit]
            query["cursor"] = page.next_cursor

    async def join(self, code: str, client: str | None = None, url: str | None = None) -> Seat:
        """Redeem an invitation, which may be to the stack at `url`. It needs no token."""
        target = TargetStack.of(
            url, "none"
        )  # The route reads none, but a remote target must have one.
        if target.was_stopped():
            raise InvalidRequest(
                f"No stack runs in {target.home.path}. {_ELSEWHERE} If it is from this one, run "
                "`relay up` first."
            )
        try:
            return await Seat.redeem(replace(self._line, target=target), code, client)
        except Unauthenticated as refusal:
            raise Unauthenticated(f"{refusal.message} {_ELSEWHERE}") from None

    async def plan(self) -> PlanView:
        return await self._line.call(PlanView, "GET", "/v1/workspace")

    async def set_plan(self, plan: Plan, allowance: int | None = None) -> PlanView:
        body = {"plan": plan, "allowance": allowance}
        return await self._line.call(PlanView, "PUT", "/v1/workspace", body)

    async def starting_points(self) -> list[StartingPoint]:
        listed = await self._line.call(StartingPoints, "GET", "/v1/starting-points")
        return listed.starting_points

    async def templates(self) -> list[Template]:
        return (await self._line.call(Templates, "GET", "/v1/templates")).templates

    async def save_template(self, name: str, **fields: Unpack[TemplateFields]) -> None:
        body = {**await self._filled(fields), "name": name}
        await self._line.call(Done, "POST", "/v1/templates", body)

    async def delete_template(self, name: str) -> None:
        await self._delete("templates", name)

    async def presets(self) -> list[Preset]:
        return (await self._line.call(Presets, "GET", "/v1/presets")).presets

    async def save_preset(self, name: str, agent: Agent) -> None:
        await self._line.call(Done, "POST", "/v1/presets", {"name": name, "agent": dict(agent)})

    async def delete_preset(self, name: str) -> None:
        await self._delete("presets", name)

    async def _delete(self, kind: str, name: str) -> None:
        segment = quote(name, safe="", errors="replace").replace(".", "%2E")
        await self._line.call(Done, "DELETE", f"/v1/{kind}/{segment}")

    async def _filled(self, fields: TemplateFields) -> dict[str, Any]:
        typed = without_none(fields)
        start = await self._starting_point(typed.pop("start_from")) if "start_from" in typed else {}
        for seat in BUILDERS:
            if preset := typed.pop(f"preset_{seat[-1]}", None):
                saved = {one.name: one.agent for one in await self.presets()}
                start[seat] = dict(_chosen(preset, saved, "preset"))
            if isinstance(typed.get(seat), Mapping | Builder):
                typed[seat] = start.get(seat, {}) | dict(typed[seat])
        return start | typed

    async def _starting_point(self, name: str) -> dict[str, Any]:
        """A template outranks a built-in one of the same name."""
        points: dict[str, Topic] = {one.id: one for one in await self.starting_points()}
        try:
            points |= {one.name: one for one in await self.templates()}
        except PlanRequired as refusal:
            if name not in points:
                unknown = f"{name!r} is no built-in starting point.{did_you_mean(name, points)}"
                raise PlanRequired(f"{unknown} {refusal.message}") from None
        chosen: Topic = _chosen(name, points, "starting point or template")
        return chosen.model_dump(exclude={"id", "name"})


def _chosen(name: str, saved: Mapping[str, Any], what: str) -> Any:
    if name not in saved:
        raise NotFound(f"There is no {what} {name!r}.{did_you_mean(name, saved)}")
    return saved[name]
