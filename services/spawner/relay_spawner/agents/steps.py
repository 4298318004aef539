"""Runs the `agent` step of a flow: it spawns an agent, waits for its result, and releases it.

The worker calls this for each attempt of such a step. The step's cost is that of its family: the
agent, and all the agents that it has spawned.
"""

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
from relay_proto.messages.commands import ForwardMessages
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
"""How long to wait for a turn to end after its result, since the cost comes only at the end."""
NAME_FREED_SECONDS = 3
"""How long a retry waits for its name. A lost attempt's agent has it until it is found lost too."""
_COPIED_FIELDS = {
    "cli",
    "runtime",
    "model",
    "args",
    "channels",
    "skip_relay_prompt",
    "permission_mode",
    "trust_cwd",
    "restart",
}
"""The fields that the agent's spec takes unchanged from the step."""


class AgentStepRunner:
    """Runs attempts of `agent` steps, with agents on this spawner."""

    def __init__(
        self,
        handlers: CommandHandlers,
        store: AgentStore,
        lease: SpawnerLease,
        vault: Vault,
        blobs: PostgresBlobs,
    ) -> None:
        self._handlers = handlers
        self._store = store
        self._lease = lease
        self._vault = vault
        self._blobs = blobs

    async def run(
        self, workspace: str, step: AgentStep, job: AttemptContext, meter: Meter
    ) -> StepOutputs:
        """Run one attempt, and return the agent's result as the step's output.

        The agent's client lease is this spawner's own lease, so the agent ends if the attempt is
        lost.
        """
        command = _spawn_command(workspace, step, job, spawner_lease=self._lease.claimant.holder)
        stream = agent_stream(workspace, command.agent_id)
        family: dict[str, AgentState] = {}
        spawning = asyncio.create_task(self._spawn(workspace, command, step, job))
        try:
            await asyncio.shield(spawning)
            self._store.tasks.start(self._forward_messages(stream, job))
            meter.invoked = True
            vendor = find_vendor(step.cli)
            meter.cost_follows = vendor is not None and vendor.reports_turn_cost
            agent = await self._wait_for_result(stream, family, job, meter)
        finally:
            with suppress(RelayError):  # If the spawn was refused, that error is already raised.
                await spawning
                await self._release(stream)
                await self._refresh_family(stream, family)
                # A subagent that is still in a turn ends with its parent, and reports no more cost.
                is_cut_off = any(member.turn_began_at for member in family.values())
                unknown = [UNKNOWN_SPEND] if is_cut_off else []
                meter.spend = [*_total_spend(family), *unknown]
        if not agent.result:
            if command.keeper != self._lease.claimant.holder:
                raise Superseded
            raise StepFailureError(f"The agent gave no result. {agent_ended_error(agent).message}")
        json_text = await self._store.read_text(agent.result.data, stream)
        text = jsontext.parse(json_text) if asks_for_text(step.output.json_schema) else json_text
        return build_outputs(step, text.encode(errors="replace"), json_text)

    async def _spawn(
        self, workspace: str, command: SpawnAgent, step: AgentStep, job: AttemptContext
    ) -> None:
        """Spawn the agent on this spawner, in the run's environment."""
        surroundings = AgentEnvironment(
            base_env={
                jsontext.clean(name): jsontext.clean(value)
                for name, value in job.run_context.env.items()
            },
            env=job.step_env(step),
            env_allow=job.assignment.options.env_allow,
            harnesses=read_agent_settings(Home.current()).get("harnesses", {}),
        )
        facts = {
            "sealed": self._vault.seal(surroundings.encode()),
            "traceparent": job.assignment.span,
        }
        origin = self._store.new_origin(workspace).model_copy(update=facts)
        await retry_on_outage(
            lambda: self._blobs.put(workspace, command.blobs().values()), "putting blobs"
        )
        is_retry = job.assignment.attempt > 1
        deadline = time.monotonic() + (NAME_FREED_SECONDS if is_retry else 0)
        while True:
            try:
                await retry_on_outage(lambda: self._handlers.spawn(origin, command), "spawning")
                return
            except NameTaken:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(POLL_SECONDS)

    async def _forward_messages(self, stream: Stream, job: AttemptContext) -> None:
        """Give the agent the messages that the agent of the step's last attempt did not get."""
        for attempt in range(job.assignment.attempt - 1, 0, -1):
            earlier_id = _agent_id(stream.workspace, job, attempt)
            try:
                earlier = await self._store.find(agent_stream(stream.workspace, earlier_id))
            except Pruned:
                return
            if earlier:
                break
        else:
            return
        unanswered = earlier.unanswered if earlier.waits_for_limit else None
        cut_off_turn = await self._store.read_text(unanswered, stream) if unanswered else ""
        name = (await self._store.get(stream)).name
        forward = ForwardMessages(
            earlier_id=earlier_id,
            earlier_life=earlier.incarnation,
            recipient=Party(id=stream.id, name=name, is_agent=True),
            unanswered=tuple(message_ids(cut_off_turn)),
        )
        await self._store.ask(forward, stream)

    async def _wait_for_result(
        self, stream: Stream, family: dict[str, AgentState], job: AttemptContext, meter: Meter
    ) -> AgentState:
        """Poll until the agent has a result or has ended, and update the step's cost and output."""
        last_state = ""
        deadline = float("inf")
        while True:
            await self._refresh_family(stream, family)
            agent = family[stream.id]
            meter.spend = _total_spend(family)
            meter.session_id = agent.conversation_id
            meter.replied = bool(agent.result)
            state = _describe_state(agent)
            if state != last_state:
                job.transcript.write(state.encode())
                last_state = state
            if agent.result:
                deadline = min(deadline, time.monotonic() + LAST_TURN_SECONDS)
            has_finished = agent.result and agent.status != "busy"
            if agent.ended_at or has_finished or time.monotonic() > deadline:
                return agent
            if not any(member.status == "busy" for member in family.values()):
                _fail_if_stuck(agent)
            await asyncio.sleep(POLL_SECONDS)

    async def _refresh_family(self, stream: Stream, family: dict[str, AgentState]) -> None:
        """Update `family` with the agent and its descendants. Those that have ended stay in it."""

        def descendants(roster: Roster) -> list[str]:
            return [id for id, member in roster.live.items() if stream.id in member.ancestors]

        roster = roster_stream(stream.workspace)
        found = await retry_on_outage(
            lambda: self._store.runtime.read(roster, descendants), "reading"
        )
        for id in {stream.id, *found, *family}:
            if id not in family or not family[id].ended_at:
                family[id] = await self._store.get(agent_stream(stream.workspace, id))

    async def _release(self, stream: Stream) -> None:
        """Release the agent, and wait until it has ended."""
        agent = await self._store.get(stream)
        resumes_after_limit = agent.waits_for_limit and not agent.result
        reason = STEP_WAITS_FOR_LIMIT if resumes_after_limit else "Its step has ended."
        await self._store.release(stream, reason)
        while not (await self._store.get(stream)).ended_at:
            await asyncio.sleep(POLL_SECONDS / 5)


def _agent_id(workspace: str, job: AttemptContext, attempt: int) -> str:
    """Derive the id of an attempt's agent, so that the next attempt can find it."""
    key = f"{workspace}/{job.assignment.run_id}/{job.assignment.step}/{attempt}"
    return sha256(key.encode()).hexdigest()[:16]


def _total_spend(family: dict[str, AgentState]) -> list[Spend]:
    return sum_by_model(spend for member in family.values() for spend in member.spend_so_far)


def _fail_if_stuck(agent: AgentState) -> None:
    """Fail the attempt if its agent cannot go on working.

    After a usage limit, the run does the waiting: it shows why, frees the slot, stops the step's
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


def _spawn_command(
    workspace: str, step: AgentStep, job: AttemptContext, spawner_lease: str
) -> SpawnAgent:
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
        keeper=spawner_lease,
        conversation_id=job.assignment.resume_session,
    )


def _describe_state(agent: AgentState) -> str:
    """Return the agent's state as a line for the step's output."""
    if agent.status == "blocked" and agent.waits_for_limit:
        return f"{agent.name} is blocked. {agent.reason}\n"
    if agent.status == "blocked":
        hint = f"Answer it with `relay attach {agent.name}`."
        return f"{agent.name} is blocked. {agent.reason} {hint}\n{agent.screen}\n"
    return f"{agent.name} is {agent.status}.\n"
