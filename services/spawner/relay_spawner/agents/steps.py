"""The `agent` step: spawn one, wait for its result, and release it."""

import asyncio
import time
from contextlib import suppress
from hashlib import sha256

from relay.home import Home
from relay.settings import read_agent_settings
from relay_domain.agents.decide import agent_ended_error
from relay_domain.agents.roster import Roster
from relay_domain.agents.state import AgentState
from relay_domain.runs.replies import asks_for_text
from relay_flows.templates import render_with_context
from relay_harness.providers.base import Meter
from relay_harness.providers.registry import find_vendor
from relay_harness.sessions.envelopes import message_ids
from relay_harness.steps.attempts.context import AttemptContext, StepOutputs
from relay_harness.steps.attempts.outputs import build_outputs
from relay_harness.steps.attempts.validators import validators_for
from relay_host.processes.step_lock import Superseded
from relay_platform.log.blobs import PostgresBlobs
from relay_platform.outages import retry_on_outage
from relay_platform.postgres.vault import Vault
from relay_proto import jsontext
from relay_proto.agents.commands import SpawnAgent
from relay_proto.agents.values import (
    STEP_WAITS_FOR_LIMIT,
    AgentEnvironment,
    AgentSpec,
    agent_stream,
    roster_stream,
)
from relay_proto.content import Content
from relay_proto.errors import NameTaken, Pruned, RelayError
from relay_proto.messages.commands import ForwardMail
from relay_proto.messages.values import Party
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import AgentStep
from relay_proto.spend import UNKNOWN_SPEND, Spend, sum_by_model
from relay_proto.streams import Stream
from relay_spawner.agents.handlers import CommandHandlers
from relay_spawner.agents.store import AgentStore
from relay_spawner.lease import SpawnerLease

POLL_SECONDS = 0.1
LAST_TURN_SECONDS = 30
"""A result comes in the middle of a turn, and the turn's cost at its end."""
NAME_FREED_SECONDS = 3
"""The agent of a lost attempt keeps its name until it is found to be lost, too."""
_COPIED_FIELDS = {
    *("cli", "runtime", "model", "args", "channels", "skip_relay_prompt"),
    *("permission_mode", "trust_cwd", "restart"),
}


class AgentStepRunner:
    def __init__(
        self,
        admissions: CommandHandlers,
        ledger: AgentStore,
        lease: SpawnerLease,
        vault: Vault,
        blobs: PostgresBlobs,
    ) -> None:
        self._admissions, self._ledger, self._lease = admissions, ledger, lease
        self._vault, self._blobs = vault, blobs

    async def run(
        self, workspace: str, step: AgentStep, job: AttemptContext, meter: Meter
    ) -> StepOutputs:
        """The agent's keeper is this spawner's lease, so it ends with a lost attempt."""
        command = _spawn_command(workspace, step, job, keeper=self._lease.claimant.holder)
        stream = agent_stream(workspace, command.agent_id)
        family: dict[str, AgentState] = {}
        spawning = asyncio.create_task(self._spawn(workspace, command, step, job))
        try:
            await asyncio.shield(spawning)
            self._ledger.tasks.start(self._forward_mail(stream, job))
            meter.invoked = True
            vendor = find_vendor(step.cli)
            meter.cost_follows = vendor is not None and vendor.reports_turn_cost
            agent = await self._follow(stream, family, job, meter)
        finally:
            with suppress(RelayError):  # If the spawn was refused, that is being raised.
                await spawning
                await self._release(stream)
                await self._refresh(stream, family)
                # A helper that is still in a turn ends with its parent, and then tells no more.
                is_cut_off = any(one.turn_began_at for one in family.values())
                meter.spend = [*_total_spend(family), *([UNKNOWN_SPEND] if is_cut_off else [])]
        if not agent.result:
            if command.keeper != self._lease.claimant.holder:
                raise Superseded
            raise StepFailureError(f"The agent gave no result. {agent_ended_error(agent).message}")
        json_text = await self._ledger.text(agent.result.data, stream)
        text = jsontext.parse(json_text) if asks_for_text(step.output.json_schema) else json_text
        return build_outputs(step, text.encode(errors="replace"), json_text)

    async def _spawn(
        self, workspace: str, command: SpawnAgent, step: AgentStep, job: AttemptContext
    ) -> None:
        around = AgentEnvironment(
            base_env={jsontext.clean(k): jsontext.clean(v) for k, v in job.run_context.env.items()},
            env=job.step_env(step),
            env_allow=job.assignment.options.env_allow,
            harnesses=read_agent_settings(Home.current()).get("harnesses", {}),
        )
        facts = {
            "sealed": self._vault.seal(around.encode()),
            "traceparent": job.assignment.span,
        }
        origin = self._ledger.origin(workspace).model_copy(update=facts)
        await retry_on_outage(
            lambda: self._blobs.put(workspace, command.blobs().values()), "putting blobs"
        )
        deadline = time.monotonic() + NAME_FREED_SECONDS * (job.assignment.attempt > 1)
        while True:
            try:
                await retry_on_outage(lambda: self._admissions.spawn(origin, command), "spawning")
                return
            except NameTaken:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(POLL_SECONDS)

    async def _forward_mail(self, stream: Stream, job: AttemptContext) -> None:
        """Give the agent the messages that the agent of the step's last attempt did not get."""
        for attempt in range(job.assignment.attempt - 1, 0, -1):
            earlier_id = _agent_id(stream.workspace, job, attempt)
            try:
                earlier = await self._ledger.find(agent_stream(stream.workspace, earlier_id))
            except Pruned:
                return
            if earlier:
                break
        else:
            return
        unanswered = earlier.unanswered if earlier.waits_for_limit else None
        cut_off_turn = await self._ledger.text(unanswered, stream) if unanswered else ""
        name = (await self._ledger.agent(stream)).name
        forward = ForwardMail(
            earlier_id=earlier_id,
            earlier_life=earlier.life,
            recipient=Party(id=stream.id, name=name, is_agent=True),
            unanswered=tuple(message_ids(cut_off_turn)),
        )
        await self._ledger.ask(forward, stream)

    async def _follow(
        self, stream: Stream, family: dict[str, AgentState], job: AttemptContext, meter: Meter
    ) -> AgentState:
        told, deadline = "", float("inf")
        while True:
            await self._refresh(stream, family)
            agent = family[stream.id]
            meter.spend = _total_spend(family)
            meter.session_id = agent.conversation_id
            meter.replied = bool(agent.result)
            if told != (told := _describe_state(agent)):
                job.transcript.write(told.encode())
            if agent.result:
                deadline = min(deadline, time.monotonic() + LAST_TURN_SECONDS)
            if (
                agent.ended_at
                or (agent.result and agent.status != "busy")
                or time.monotonic() > deadline
            ):
                return agent
            if not any(one.status == "busy" for one in family.values()):
                _fail_if_stuck(agent)
            await asyncio.sleep(POLL_SECONDS)

    async def _refresh(self, stream: Stream, family: dict[str, AgentState]) -> None:
        """The agent and those that it has spawned, whose cost is the step's too."""

        def descendants(roster: Roster) -> list[str]:
            return [id for id, member in roster.live.items() if stream.id in member.ancestors]

        roster = roster_stream(stream.workspace)
        found = await retry_on_outage(
            lambda: self._ledger.runtime.read(roster, descendants), "reading"
        )
        for id in {stream.id, *found, *family}:
            if id not in family or not family[id].ended_at:
                family[id] = await self._ledger.agent(agent_stream(stream.workspace, id))

    async def _release(self, stream: Stream) -> None:
        agent = await self._ledger.agent(stream)
        goes_on = agent.waits_for_limit and not agent.result
        await self._ledger.release(
            stream, STEP_WAITS_FOR_LIMIT if goes_on else "Its step has ended."
        )
        while not (await self._ledger.agent(stream)).ended_at:
            await asyncio.sleep(POLL_SECONDS / 5)


def _agent_id(workspace: str, job: AttemptContext, attempt: int) -> str:
    """Derive the id of an attempt's agent, so that the next attempt can find it."""
    key = f"{workspace}/{job.assignment.run_id}/{job.assignment.step}/{attempt}"
    return sha256(key.encode()).hexdigest()[:16]


def _total_spend(family: dict[str, AgentState]) -> list[Spend]:
    return sum_by_model(spend for one in family.values() for spend in one.spend_so_far)


def _fail_if_stuck(agent: AgentState) -> None:
    """End the attempt of an agent that cannot work on.

    After a usage limit the run does the waiting: it shows why, frees the slot, stops the step's
    timeout and outlives this spawner. The next attempt goes on with the conversation.
    """
    if agent.waits_for_limit and agent.status == "blocked":
        raise StepFailureError(
            f"{agent.name} cannot work. {agent.reason}",
            FailureCode.RATE_LIMIT,
            retry_at=agent.limit_resets_at,
        )
    if agent.turn_error and agent.reminded and agent.status == "idle":
        raise StepFailureError(f"The agent gave no result, and its turn failed: {agent.turn_error}")


def _spawn_command(workspace: str, step: AgentStep, job: AttemptContext, keeper: str) -> SpawnAgent:
    options = job.assignment.options
    if step.billing == "api" and options.billing != "api":
        raise StepFailureError(
            "A flow cannot choose to pay by the token. Run it with --billing api."
        )
    spec = AgentSpec(
        **step.model_dump(include=_COPIED_FIELDS),
        cwd=str(job.cwd(step)),
        billing=step.billing or options.billing,
        pool=step.pool or options.pool,
    )
    task = step.task and render_with_context(step.task, step.context_from, job.values)
    task = task and job.assignment.with_interruption(task)
    return SpawnAgent(
        agent_id=_agent_id(workspace, job, job.assignment.attempt),
        name=step.name,
        spec=spec,
        task=Content.of(jsontext.clean(task).encode()) if task else None,
        result_schema=Content.of(jsontext.dump(step.output.json_schema or {}).encode()),
        result_validators=validators_for(step, job),
        keeper=keeper,
        conversation_id=job.assignment.resume_session,
    )


def _describe_state(agent: AgentState) -> str:
    if agent.status == "blocked" and agent.waits_for_limit:
        return f"{agent.name} is blocked. {agent.reason}\n"
    if agent.status == "blocked":
        way_on = f"Answer it with `relay attach {agent.name}`."
        return f"{agent.name} is blocked. {agent.reason} {way_on}\n{agent.screen}\n"
    return f"{agent.name} is {agent.status}.\n"
