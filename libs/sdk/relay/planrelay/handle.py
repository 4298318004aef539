"""One Relay, as its owner has it."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any, NamedTuple

from relay.agents.options import surroundings
from relay.caller import POLL_SECONDS, segment
from relay.planrelay.line import Line, relay_path
from relay.planrelay.pilots import GivenPilot, pilots_of
from relay.runs.orchestrator import Orchestrator, RunHandle
from relay.runs.preparation import require_a_commit
from relay_domain.planrelay.build_flow import compile_build, require_authorized
from relay_proto.errors import RelayError
from relay_proto.planrelay import views
from relay_proto.planrelay.autopilot import AutopilotRequest, Pilot
from relay_proto.planrelay.values import OUTCOMES, SeatName
from relay_proto.planrelay.views import Invitation, RelayTurn, RelayView
from relay_proto.runs.flow import Billing


class RelayUpdate(NamedTuple):
    relay: RelayView
    turns: list[RelayTurn]
    """Those that are new."""


class RelayHandle:
    def __init__(
        self, line: Line, view: RelayView, invitations: Mapping[SeatName, Invitation] | None = None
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
        return (await self._line.call(views.Transcript, "GET", path, after=after, wait=0)).turns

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
                    page = await caller.call(views.Transcript, "GET", path, after=told, wait=1)
                    turns = page.turns[: view.turns - told]
                if view.version > version:
                    self.view, version, told = view, view.version, view.turns
                    yield RelayUpdate(view, turns)
                if view.status in OUTCOMES and not is_flying(view):
                    return

    async def wait(self, timeout: float | None = None) -> RelayView:
        """Until it has an outcome, or its autopilot stops short of one."""
        was_flying = is_flying(self.view)
        async with asyncio.timeout(timeout), aclosing(self.watch()) as updates:
            async for view, _ in updates:
                if was_flying and not is_flying(view):
                    break
        return self.view

    async def note(self, text: str) -> str:
        """Gives its id."""
        return await self._remark("notes", {"text": text})

    async def raise_concern(self, text: str) -> str:
        """Gives its id."""
        return await self._remark("concerns", {"text": text})

    async def clear_concern(self, concern_id: str) -> None:
        await self._remark(f"concerns/{segment(concern_id, 'concern')}/clear", {})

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

    async def contract(self, hash: str | None = None) -> views.ContractView:
        return await self._line.call(views.ContractView, "GET", f"{self._path}/contract", hash=hash)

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
            around = surroundings(caller).items()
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
        return await self.wait() if is_flying(stopping) else stopping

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
        return (
            await self._line.call(views.RemarkReceipt, "POST", f"{self._path}/{route}", body)
        ).id


def is_flying(relay: RelayView) -> bool:
    return relay.autopilot is not None and relay.autopilot.state != "stopped"
