"""One Relay, as its owner has it."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from relay.agents.options import inherited_options
from relay.arguments import absolute_path, existing_folder
from relay.caller import POLL_SECONDS, GatewayClient, path_segment
from relay.runs.orchestrator import Orchestrator, RunHandle
from relay.runs.preparation import require_a_commit
from relay_domain.planrelay.build_flow import compile_build, require_authorized
from relay_harness.providers.registry import vendor_faults
from relay_proto.errors import InvalidRequest, RelayError
from relay_proto.faults import faults_of
from relay_proto.fields import Billing
from relay_proto.planrelay import views
from relay_proto.planrelay.requests import AutopilotRequest
from relay_proto.planrelay.seat_views import ContractView, RelayTranscript, RelayTurn, RemarkReceipt
from relay_proto.planrelay.values import BUILDERS, FINAL_STATUSES, BuilderSeat, Pilot, SeatName
from relay_proto.planrelay.views import Invitation, RelayView

GivenPilot = str | Mapping[str, Any] | None
"""`CLI:FOLDER`, `CLI/MODEL:FOLDER`, or `cli`, `cwd` and `model`."""


def pilots_of(agent_a: GivenPilot, agent_b: GivenPilot, remote: bool) -> dict[BuilderSeat, Pilot]:
    """A `remote` spawner's folders cannot be checked from here."""
    pilots = {}
    for seat, one in zip(BUILDERS, (agent_a, agent_b), strict=True):
        if one is not None:
            pilot = _parsed(seat, one)
            cwd = absolute_path(pilot.cwd) if remote else existing_folder(pilot.cwd, seat)
            pilots[seat] = pilot.model_copy(update={"cwd": str(cwd)})
    return pilots


def _parsed(seat: BuilderSeat, one: str | Mapping[str, Any]) -> Pilot:
    if isinstance(one, str):
        program, _, folder = one.partition(":")
        cli, _, model = program.partition("/")
        one = {"cli": cli, "cwd": folder, "model": model or None}
    advice = "Give an agent as CLI:FOLDER, such as claude:../shop-api. This one has faults:"
    try:
        pilot = Pilot.model_validate(one)
    except ValidationError as error:
        raise InvalidRequest(advice, faults_of(error, seat)) from None
    if faults := vendor_faults(pilot.cli, f"{seat}.cli"):
        raise InvalidRequest(advice, faults)
    return pilot


class RelayUpdate(NamedTuple):
    relay: RelayView
    turns: list[RelayTurn]
    """Those that are new."""


class RelayHandle:
    def __init__(
        self,
        line: GatewayClient,
        view: RelayView,
        invitations: Mapping[SeatName, Invitation] | None = None,
    ) -> None:
        self._line, self._path = line, relay_path(view.id)
        self.id = view.id
        self.view = view
        """As of the last call."""
        self.invitations = dict(invitations or {})

    async def refresh(self) -> RelayView:
        return await self._steer("GET", "")

    async def turns(self, after: int = 0) -> list[RelayTurn]:
        path = f"{self._path}/turns"
        return (await self._line.call(RelayTranscript, "GET", path, after=after, wait=0)).turns

    async def watch(self) -> AsyncGenerator[RelayUpdate]:
        """Now, and at each change, until it has an outcome and no autopilot."""
        version = told = 0
        async with self._line.open() as caller:
            while True:
                view = await caller.call(
                    RelayView, "GET", self._path, after_version=version, wait=POLL_SECONDS
                )
                turns = []
                if view.turns > told:
                    path = f"{self._path}/turns"
                    page = await caller.call(RelayTranscript, "GET", path, after=told, wait=1)
                    turns = page.turns[: view.turns - told]
                if view.version > version:
                    self.view, version, told = view, view.version, view.turns
                    yield RelayUpdate(view, turns)
                if view.status in FINAL_STATUSES and not is_on_autopilot(view):
                    return

    async def wait(self, timeout: float | None = None) -> RelayView:
        """Until it has an outcome, or its autopilot stops short of one."""
        was_flying = is_on_autopilot(self.view)
        async with asyncio.timeout(timeout), aclosing(self.watch()) as updates:
            async for view, _ in updates:
                if was_flying and not is_on_autopilot(view):
                    break
        return self.view

    async def note(self, text: str) -> str:
        """Gives its id."""
        return await self._remark("notes", {"text": text})

    async def raise_concern(self, text: str) -> str:
        """Gives its id."""
        return await self._remark("concerns", {"text": text})

    async def clear_concern(self, concern_id: str) -> None:
        await self._remark(f"concerns/{path_segment(concern_id, 'concern')}/clear", {})

    async def add_rounds(self, rounds: int = 1) -> RelayView:
        return await self._steer("POST", "/rounds", {"rounds": rounds})

    async def invite(self, seat: SeatName) -> Invitation:
        """It revokes whoever has the seat."""
        path = f"{self._path}/invitations"
        self.invitations[seat] = await self._line.call(Invitation, "POST", path, {"seat": seat})
        return self.invitations[seat]

    async def authorize(
        self,
        *,
        implement: bool | None = None,
        publish: bool | None = None,
        deploy: bool | None = None,
        hash: str | None = None,
    ) -> RelayView:
        """False withdraws a flag. With a `hash`, only that contract is authorized."""
        flags = {"implement": implement, "publish": publish, "deploy": deploy, "hash": hash}
        return await self._steer("PUT", "/authorizations", flags)

    async def cancel(self) -> RelayView:
        return await self._steer("POST", "/cancel", {})

    async def contract(self, hash: str | None = None) -> ContractView:
        return await self._line.call(ContractView, "GET", f"{self._path}/contract", hash=hash)

    async def export(self, format: views.ExportFormat = "markdown", repo: str | None = None) -> str:
        async with self._line.open() as caller:
            path, query = f"{self._path}/contract/export", {"format": format, "repo": repo}
            return (await caller.connection.request("GET", path, params=query)).text

    async def autopilot(
        self,
        agent_a: GivenPilot = None,
        agent_b: GivenPilot = None,
        *,
        max_budget_usd: float | None = None,
        turn_seconds: float | None = None,
        billing: Billing | None = None,
        pool: str | None = None,
        trust_cwd: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> RelayView:
        """Returns once the agents are seated. It then outlives this process."""
        async with self._line.open() as caller:
            around = inherited_options(caller).items()
        body: dict[str, Any] = {k: v for k, v in around if k in AutopilotRequest.model_fields}
        body.update(pilots_of(agent_a, agent_b, self._line.target.is_remote).items())
        body |= {"max_budget_usd": max_budget_usd, "turn_seconds": turn_seconds, "pool": pool}
        body |= {"billing": billing or body.get("billing"), "trust_cwd": trust_cwd, "env": env}
        await self._steer("POST", "/autopilot", body)
        async with aclosing(self.watch()) as updates:
            async for view, _ in updates:
                flown = view.autopilot
                if flown and flown.refusal and flown.state == "stopped":
                    raise RelayError.of(flown.refusal)
                if flown and flown.state != "starting" and not flown.refusal:
                    break
        return self.view

    async def stop_autopilot(self) -> RelayView:
        """Returns once its agents have ended."""
        stopping = await self._steer("DELETE", "/autopilot")
        return await self.wait() if is_on_autopilot(stopping) else stopping

    async def implement(
        self,
        agent_a: GivenPilot = None,
        agent_b: GivenPilot = None,
        *,
        run_id: str | None = None,
        max_budget_usd: float | None = None,
        billing: Billing | None = None,
        pool: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> RunHandle:
        """Build the contract's tasks, as a run. An agent that is left out is autopilot's."""
        require_authorized(await self.refresh())
        contract = (await self.contract(self.view.contract_hash)).contract
        remote, flown = self._line.target.is_remote, self.view.autopilot
        pilots = {
            seat: Pilot(cli=one.cli, cwd=one.cwd, model=one.model)
            for seat, one in (flown.pilots if flown else {}).items()
        } | pilots_of(agent_a, agent_b, remote)
        build = compile_build(self.view, contract, pilots)
        folders = [pilots[seat].cwd for seat in sorted({task.agent for task in contract.tasks})]
        for folder in () if remote else folders:
            await asyncio.to_thread(require_a_commit, Path(folder), env or {})
        return await Orchestrator(workspace=self.view.workspace, logger=self._line.logger).start(
            build.flow,
            build.input,
            run_id=run_id or build.run_id,
            cwd=folders[0],
            max_budget_usd=max_budget_usd,
            billing=billing,
            pool=pool,
            env=env,
        )

    async def _steer(
        self, method: str, route: str, body: Mapping[str, Any] | None = None
    ) -> RelayView:
        self.view = await self._line.call(RelayView, method, self._path + route, body)
        return self.view

    async def _remark(self, route: str, body: Mapping[str, Any]) -> str:
        return (await self._line.call(RemarkReceipt, "POST", f"{self._path}/{route}", body)).id


def is_on_autopilot(relay: RelayView) -> bool:
    return relay.autopilot is not None and relay.autopilot.state != "stopped"


def relay_path(relay_id: str) -> str:
    return f"/v1/relays/{path_segment(relay_id, 'Relay')}"
