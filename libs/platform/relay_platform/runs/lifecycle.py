"""Starts, resumes and forks runs, wherever they are stored.

The gateway uses these functions for runs on the services, and the SDK for runs in the caller's
process. Each supplies a `RunStore` for its own storage.

A start, a resume and a fork each build the run's environment variables from these layers. A later
layer overrides an earlier layer.

1. The caller's own environment.
2. The values stored with the flow, if the flow was pushed to the workspace.
3. The values stored with the trigger, if a trigger started the run.
4. The values kept from earlier requests for the run.
5. The values in this request.

Layers 2 to 5 are the explicit values, which someone gave by name. The log has only their names. The
values from requests are kept for resumes and forks until the run is pruned.
"""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from relay_domain.runs.fork_files import FlowSource, compare_files
from relay_proto.content import Content
from relay_proto.errors import InvalidRequest
from relay_proto.model import Model
from relay_proto.runs.commands import GetRun, PlanFork, ResumeRun, RunCommand, StartRun
from relay_proto.runs.events import RunStarted
from relay_proto.runs.requests import id_taken_message
from relay_proto.runs.values import EnvSource, RunOptions, describe_missing_variables, flow_stream
from relay_proto.runs.views import ForkPlan, RunReceipt, StartAnswer
from relay_proto.streams import AnswerT, RecordedEvent


@dataclass(frozen=True)
class RunRequest:
    """What every request to start, resume or fork a run says about its sender."""

    env_source: EnvSource
    caller_env: Mapping[str, str]
    """The sender's own environment, which counts if `env_source` is `caller`."""
    explicit_env: Mapping[str, str]
    """The values that the sender gave by name."""
    depth: int
    """How deeply the sender is nested in the steps of other runs."""
    traceparent: str


class CallerRecord(Model):
    """The environment of a caller's shell, without the values of its credentials."""

    variables: dict[str, str] = {}
    credentials: dict[str, str] = {}
    """A digest of each credential, by its name."""


class KeptEnvironment(Model):
    """What is kept of a run's environment for its resumes and forks."""

    values: dict[str, str] = {}
    stored_in: tuple[str, ...] = ()
    """The streams of the run's pushed flow and trigger. Each resume reads their newest values."""
    callers: CallerRecord | None = None
    """The last caller's environment, for a later request that brings none."""


@dataclass(frozen=True)
class RunEnvironment:
    """The environment that one request gives a run."""

    source: EnvSource
    values: dict[str, str]
    """All the layers, merged. The values are secret, so they are sent outside the command."""
    explicit_names: tuple[str, ...]
    kept: KeptEnvironment


class RunStore(Protocol):
    """One request's access to the runs of a workspace."""

    @property
    def workspace(self) -> str: ...

    @property
    def command_id(self) -> str:
        """The id under which `submit` records its command."""

    def new_run_id(self) -> str:
        """Return the id for a run whose sender has chosen none. Repeats return the same id."""

    async def first_event(self, run_id: str) -> RecordedEvent:
        """Return the run's start, or its tombstone if the run has been pruned."""

    async def read_blob(self, run_id: str, content: Content) -> bytes:
        """Return the bytes of `content`, which the run must have access to."""

    async def kept_environment(self, run_id: str) -> KeptEnvironment:
        """Return what the run's latest start or resume has kept."""

    async def stored_values(self, streams: Sequence[str]) -> dict[str, str]:
        """Return the variables of these pushed flows and triggers. A later stream wins."""

    def base_environment(
        self, request: RunRequest, earlier: CallerRecord | None, explicit_names: Collection[str]
    ) -> tuple[Mapping[str, str], CallerRecord | None]:
        """Return the lowest layer of the environment, and what to keep of it for later."""

    async def ask(
        self, query: RunCommand[AnswerT], environment: RunEnvironment | None = None
    ) -> AnswerT:
        """Answer a query about a run. The environment is for any validators that this calls."""

    async def share_blobs(self, parent_id: str, fork: StartRun, plan: ForkPlan) -> None:
        """Make sure that a fork can read the blobs that it takes over from its parent."""

    async def submit(
        self, command: StartRun | ResumeRun, environment: RunEnvironment
    ) -> RunReceipt:
        """Carry out the command, and keep the environment if the command takes effect."""


async def start_run(
    store: RunStore,
    request: RunRequest,
    run_id: str | None,
    *,
    flow: Content,
    bundle: Content | None,
    input: Content,
    input_validated: bool,
    options: RunOptions,
    pushed_as: str | None = None,
) -> StartAnswer:
    """Start a run. If `run_id` is taken, leave that run as it is, and answer with a warning."""
    stored_in = (flow_stream(store.workspace, pushed_as).key,) if pushed_as else ()
    environment = await _merge_environment(store, KeptEnvironment(stored_in=stored_in), request)
    command = StartRun(
        run_id=run_id or store.new_run_id(),
        flow=flow,
        bundle=bundle,
        input=input,
        input_validated=input_validated,
        options=options,
        env_source=environment.source,
        env_names=environment.explicit_names,
        depth=request.depth,
        traceparent=request.traceparent,
        pushed_as=pushed_as,
    )
    return await _submit_start(store, command, environment, id_was_chosen=bool(run_id))


async def resume_run(
    store: RunStore, request: RunRequest, run_id: str, max_budget_usd: float | None
) -> RunReceipt:
    """Restart a failed or cancelled run from its checkpoints. Any other run is left as it is."""
    environment = await _inherit_environment(store, run_id, request)
    command = ResumeRun(
        run_id=run_id,
        env_source=environment.source,
        env_names=environment.explicit_names,
        depth=request.depth,
        max_budget_usd=max_budget_usd,
    )
    return await store.submit(command, environment)


async def fork_run(
    store: RunStore, request: RunRequest, query: PlanFork, fork_id: str | None
) -> StartAnswer:
    """Start a run that keeps each result of its parent that the edits in `query` leave valid."""
    environment = await _inherit_environment(store, query.run_id, request)
    query = query.model_copy(update={"env_source": environment.source})
    plan = await store.ask(await _with_file_changes(store, query), environment)
    command = query.start(
        plan,
        fork_id or store.new_run_id(),
        environment.source,
        request.traceparent,
        request.depth,
        environment.explicit_names,
    )
    await store.share_blobs(query.run_id, command, plan)
    return await _submit_start(store, command, environment, id_was_chosen=bool(fork_id))


async def _submit_start(
    store: RunStore, command: StartRun, environment: RunEnvironment, id_was_chosen: bool
) -> StartAnswer:
    accepted = await store.submit(command, environment)
    warnings = []
    if id_was_chosen:
        first = await store.first_event(command.run_id)
        if first.command_id != store.command_id:
            warnings.append(id_taken_message(command.run_id))
    return StartAnswer(**vars(accepted), warnings=tuple(warnings))


async def _inherit_environment(store: RunStore, run_id: str, request: RunRequest) -> RunEnvironment:
    """Build the environment for a resume or a fork. Refuse if an explicit value has been lost."""
    environment = await _merge_environment(store, await store.kept_environment(run_id), request)
    run = await store.ask(GetRun(run_id=run_id))
    if problem := describe_missing_variables(run.facts.env_names, environment.explicit_names):
        raise InvalidRequest(problem)
    return environment


async def _merge_environment(
    store: RunStore, earlier: KeptEnvironment, request: RunRequest
) -> RunEnvironment:
    """Merge the layers of the environment, in the order that the module's docstring gives."""
    values = {**earlier.values, **request.explicit_env}
    explicit = await store.stored_values(earlier.stored_in) | values
    base, caller = store.base_environment(request, earlier.callers, explicit)
    return RunEnvironment(
        source="caller" if caller else request.env_source,
        values={**base, **explicit},
        explicit_names=tuple(sorted(explicit)),
        # A copy skips validation, since a value may be any text that an environment can hold.
        kept=earlier.model_copy(update={"values": values, "callers": caller}),
    )


async def _with_file_changes(store: RunStore, query: PlanFork) -> PlanFork:
    """Add to the query how the fork's edits affect the files that each step uses.

    The flow's old and new folders (bundles) are compared in a thread, so that no decider waits.
    """
    if not (query.flow or query.input):
        return query
    parent = (await store.first_event(query.run_id)).event()
    if not isinstance(parent, RunStarted):  # The parent has been pruned, so the plan is refused.
        return query

    async def read_source(flow: Content, bundle: Content | None) -> FlowSource:
        return FlowSource(
            await store.read_blob(query.run_id, flow),
            await store.read_blob(query.run_id, bundle) if bundle else None,
        )

    before = await read_source(parent.flow, parent.bundle)
    after = await read_source(query.flow, query.bundle) if query.flow else before
    files = await asyncio.to_thread(compare_files, before, after, parent.options.provider)
    return query.model_copy(update={"files": files})
