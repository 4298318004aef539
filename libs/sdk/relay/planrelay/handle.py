"""`RelayHandle`, through which the owner follows and steers one Relay, and has it built."""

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
"""An agent to run: `CLI:FOLDER`, `CLI/MODEL:FOLDER`, or a mapping with `cli`, `cwd` and `model`."""


class RelayUpdate(NamedTuple):
    """One change of a Relay, from `RelayHandle.watch`."""

    relay: RelayView
    """The Relay after the change."""
    turns: list[RelayTurn]
    """The turns that are new since the last update."""


class RelayHandle:
    """The owner's handle on one Relay, from `PlanRelay.create` or `PlanRelay.get`."""

    def __init__(
        self,
        gateway: GatewayClient,
        view: RelayView,
        invitations: Mapping[SeatName, Invitation] | None = None,
    ) -> None:
        self._gateway = gateway
        self._path = relay_path(view.id)
        self.id = view.id
        """The Relay's id, with which `PlanRelay.get` finds it again."""
        self.view = view
        """The Relay as of the last call. `refresh` renews it."""
        self.invitations = dict(invitations or {})
        """The invitations that this handle has been given, by seat. Pass a `code` to `join`."""

    async def refresh(self) -> RelayView:
        """Fetch the Relay as it is now, store it in `view`, and return it."""
        return await self._call_for_view("GET", "")

    async def turns(self, after: int = 0) -> list[RelayTurn]:
        """Return the turns of the discussion so far, but for the first `after`."""
        path = f"{self._path}/turns"
        return (await self._gateway.call(RelayTranscript, "GET", path, after=after, wait=0)).turns

    async def watch(self) -> AsyncGenerator[RelayUpdate]:
        """Yield the Relay now, and at each change, until it has an outcome and no autopilot."""
        version = 0
        turns_seen = 0
        async with self._gateway.open() as caller:
            while True:
                view = await caller.call(
                    RelayView, "GET", self._path, after_version=version, wait=POLL_SECONDS
                )
                turns = []
                if view.turns > turns_seen:
                    path = f"{self._path}/turns"
                    page = await caller.call(RelayTranscript, "GET", path, after=turns_seen, wait=1)
                    turns = page.turns[: view.turns - turns_seen]
                if view.version > version:
                    self.view = view
                    version = view.version
                    turns_seen = view.turns
                    yield RelayUpdate(view, turns)
                if view.status in FINAL_STATUSES and not is_on_autopilot(view):
                    return

    async def wait(self, timeout: float | None = None) -> RelayView:
        """Wait until the Relay has an outcome, or its autopilot stops short of one.

        Args:
            timeout: The seconds to wait, or None for no limit.

        Returns:
            The Relay. Its outcomes are `agreed`, `unresolved` and `cancelled`.

        Raises:
            TimeoutError: The time has passed.
        """
        was_on_autopilot = is_on_autopilot(self.view)
        async with asyncio.timeout(timeout), aclosing(self.watch()) as updates:
            async for view, _ in updates:
                if was_on_autopilot and not is_on_autopilot(view):
                    break
        return self.view

    async def note(self, text: str) -> str:
        """Post a note, which the agents read when they next act, and return its id."""
        return await self._post_remark("notes", {"text": text})

    async def raise_concern(self, text: str) -> str:
        """Raise a concern, and return its id.

        An open concern blocks `agreed`, and takes back an agreement and its authorizations.
        """
        return await self._post_remark("concerns", {"text": text})

    async def clear_concern(self, concern_id: str) -> None:
        """Clear a concern, so that it blocks an agreement no longer."""
        await self._post_remark(f"concerns/{path_segment(concern_id, 'concern')}/clear", {})

    async def add_rounds(self, rounds: int = 1) -> RelayView:
        """Open the discussion again for more rounds, up to 100 in all.

        This clears the acceptances of the contract, and the authorizations.
        """
        return await self._call_for_view("POST", "/rounds", {"rounds": rounds})

    async def invite(self, seat: SeatName) -> Invitation:
        """Issue a new invitation to a seat, which revokes whoever has the seat.

        Args:
            seat: `agent_a`, `agent_b` or `moderator`.
        """
        path = f"{self._path}/invitations"
        self.invitations[seat] = await self._gateway.call(Invitation, "POST", path, {"seat": seat})
        return self.invitations[seat]

    async def authorize(
        self,
        *,
        implement: bool | None = None,
        publish: bool | None = None,
        deploy: bool | None = None,
        hash: str | None = None,
    ) -> RelayView:
        """Say what the agents may do with an agreed contract.

        True sets a flag, False withdraws it, and None leaves it as it is. Relay enforces only
        `implement`.

        Args:
            implement: Whether they may change code. Withdrawing it cancels the run of `implement`.
            publish: Whether they may push, and open pull requests.
            deploy: Whether they may deploy.
            hash: The contract that you have read. Nothing is set if another revision is agreed by
                now.
        """
        flags = {"implement": implement, "publish": publish, "deploy": deploy, "hash": hash}
        return await self._call_for_view("PUT", "/authorizations", flags)

    async def cancel(self) -> RelayView:
        """Cancel the Relay, and the run that is building its contract, if there is one."""
        return await self._call_for_view("POST", "/cancel", {})

    async def contract(self, hash: str | None = None) -> ContractView:
        """Return the latest revision of the contract, or the revision with this `hash`."""
        return await self._gateway.call(ContractView, "GET", f"{self._path}/contract", hash=hash)

    async def export(self, format: views.ExportFormat = "markdown", repo: str | None = None) -> str:
        """Return the contract as text.

        Args:
            format: `markdown` or `json`.
            repo: Export only what concerns the repository of this name.
        """
        async with self._gateway.open() as caller:
            path = f"{self._path}/contract/export"
            query = {"format": format, "repo": repo}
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
        """Spawn the agents, headless and read-only, and have each woken when it is due.

        This returns once the agents are seated. The services drive the autopilot, so it outlives
        this process. `wait` waits for its end.

        Args:
            agent_a: `CLI:FOLDER`, `CLI/MODEL:FOLDER`, or a mapping with `cli`, `cwd` and `model`.
                None keeps the seat's last pilot, or whoever has joined the seat by hand.
            agent_b: The other agent, in the same form.
            max_budget_usd: Stop once all the Relay's autopilots have cost this many US dollars.
            turn_seconds: Stop if a turn, a contract or a review takes longer than this. By default,
                900.
            billing: Who pays for the models: `subscription` or `api`.
            pool: The pool of spawners that hosts the agents.
            trust_cwd: Whether to say yes if a CLI asks whether to trust its folder.
            env: Values to lay over the agents' environment.

        Raises:
            RelayError: An agent could not be spawned.
        """
        async with self._gateway.open() as caller:
            inherited = inherited_options(caller)
        body: dict[str, Any] = {
            name: value
            for name, value in inherited.items()
            if name in AutopilotRequest.model_fields
        }
        body.update(_pilots_by_seat(agent_a, agent_b, self._gateway.target.is_remote).items())
        body |= {
            "max_budget_usd": max_budget_usd,
            "turn_seconds": turn_seconds,
            "pool": pool,
            "billing": billing or body.get("billing"),
            "trust_cwd": trust_cwd,
            "env": env,
        }
        await self._call_for_view("POST", "/autopilot", body)
        async with aclosing(self.watch()) as updates:
            async for view, _ in updates:
                autopilot = view.autopilot
                if autopilot and autopilot.refusal and autopilot.state == "stopped":
                    raise RelayError.of(autopilot.refusal)
                if autopilot and autopilot.state != "starting" and not autopilot.refusal:
                    break
        return self.view

    async def stop_autopilot(self) -> RelayView:
        """Stop the autopilot, and return the Relay once its agents have ended."""
        stopping = await self._call_for_view("DELETE", "/autopilot")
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
        """Build the contract's tasks, as an ordinary run.

        Each task goes to its agent's CLI, in a worktree of its repository, and ends in a commit.
        Nothing is pushed. The same call again follows the same run.

        Args:
            agent_a: The agent, in a form that `autopilot` takes. By default, the autopilot's.
            agent_b: The other agent, likewise.
            run_id: The run's id. By default it comes from the Relay and its contract.
            max_budget_usd: The most that the run may spend, in US dollars.
            billing: Who pays for the models: `subscription` or `api`.
            pool: The pool of spawners that runs the tasks.
            env: Values to lay over the steps' environment.

        Returns:
            The run's handle, as soon as the run is stored.

        Raises:
            NotAuthorized: The `implement` flag is not set. Set it with `authorize`.
        """
        require_authorized(await self.refresh())
        contract = (await self.contract(self.view.contract_hash)).contract
        remote = self._gateway.target.is_remote
        earlier_pilots = self.view.autopilot.pilots if self.view.autopilot else {}
        pilots = {
            seat: Pilot(cli=pilot.cli, cwd=pilot.cwd, model=pilot.model)
            for seat, pilot in earlier_pilots.items()
        }
        pilots |= _pilots_by_seat(agent_a, agent_b, remote)
        build = compile_build(self.view, contract, pilots)
        folders = [pilots[seat].cwd for seat in sorted({task.agent for task in contract.tasks})]
        if not remote:
            for folder in folders:
                await asyncio.to_thread(require_a_commit, Path(folder), env or {})
        orchestrator = Orchestrator(workspace=self.view.workspace, logger=self._gateway.logger)
        return await orchestrator.start(
            build.flow,
            build.input,
            run_id=run_id or build.run_id,
            cwd=folders[0],
            max_budget_usd=max_budget_usd,
            billing=billing,
            pool=pool,
            env=env,
        )

    async def _call_for_view(
        self, method: str, route: str, body: Mapping[str, Any] | None = None
    ) -> RelayView:
        self.view = await self._gateway.call(RelayView, method, self._path + route, body)
        return self.view

    async def _post_remark(self, route: str, body: Mapping[str, Any]) -> str:
        path = f"{self._path}/{route}"
        receipt = await self._gateway.call(RemarkReceipt, "POST", path, body)
        return receipt.id


def is_on_autopilot(relay: RelayView) -> bool:
    """Return whether the Relay has an autopilot that has not stopped."""
    return relay.autopilot is not None and relay.autopilot.state != "stopped"


def relay_path(relay_id: str) -> str:
    """Return the route of a Relay."""
    return f"/v1/relays/{path_segment(relay_id, 'Relay')}"


def _pilots_by_seat(
    agent_a: GivenPilot, agent_b: GivenPilot, remote: bool
) -> dict[BuilderSeat, Pilot]:
    """Parse the agents that are given. A `remote` spawner's folders cannot be checked here."""
    pilots = {}
    for seat, given in zip(BUILDERS, (agent_a, agent_b), strict=True):
        if given is not None:
            pilot = _parse_pilot(seat, given)
            cwd = absolute_path(pilot.cwd) if remote else existing_folder(pilot.cwd, seat)
            pilots[seat] = pilot.model_copy(update={"cwd": str(cwd)})
    return pilots


def _parse_pilot(seat: BuilderSeat, given: str | Mapping[str, Any]) -> Pilot:
    if isinstance(given, str):
        program, _, folder = given.partition(":")
        cli, _, model = program.partition("/")
        given = {"cli": cli, "cwd": folder, "model": model or None}
    advice = "Give an agent as CLI:FOLDER, such as claude:../shop-api. This one has faults:"
    try:
        pilot = Pilot.model_validate(given)
    except ValidationError as error:
        raise InvalidRequest(advice, faults_of(error, seat)) from None
    if faults := vendor_faults(pilot.cli, f"{seat}.cli"):
        raise InvalidRequest(advice, faults)
    return pilot
