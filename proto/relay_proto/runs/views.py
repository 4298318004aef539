"""What callers are told of runs, their costs, their forks and pushed flows.

`RunResult` is what the SDK returns for a run, and what `relay show --json` prints.
"""

from datetime import datetime
from typing import Any, Literal

from relay_proto.content import Content
from relay_proto.fields import Billing, JsonSchema
from relay_proto.model import Model
from relay_proto.runs.events import StepEnded
from relay_proto.runs.failures import Failure
from relay_proto.runs.step_options import Question
from relay_proto.runs.values import AttemptEndStatus, RunOptions, RunStatus, StepStatus
from relay_proto.spend import SpendTotal

WaitReason = Literal["rate_limit", "retry", "parallelism", "spawner", "session", "timer"]
CostGrouping = Literal["flow", "model", "run", "step"]


class RunReceipt(Model):
    """A run's id, and its status just after a command."""

    run_id: str
    status: RunStatus


class AttemptView(SpendTotal):
    """One attempt of a step, with what it cost."""

    attempt: int
    """The attempt's number, from 1."""
    status: Literal["running", AttemptEndStatus]
    """How it ended, or `running`. It is `lost` if its spawner's lease ended."""
    started_at: datetime
    """When a spawner claimed it."""
    ended_at: datetime | None = None
    """When it ended, if it has."""
    exit_code: int | None = None
    """The exit code of its command."""
    error: Failure | None = None
    """Why it failed."""


class StepWait(Model):
    """Why a step that is due has not started or ended."""

    reason: WaitReason
    """What the step waits for, for programs."""
    message: str
    """What the step waits for, in words."""
    since: datetime
    """When the wait began."""
    until: datetime | None = None
    """When the wait ends, if that is known."""


class StepView(SpendTotal):
    """One step of a run, with the cost of all its attempts."""

    kind: str
    """The kind of step, such as `prompt` or `script`."""
    status: StepStatus
    """Where the step stands."""
    attempts: int
    """How many attempts have started."""
    provider: str | None = None
    """The provider of a prompt step."""
    queued_for: str | None = None
    """The pool whose spawners may claim the step now."""
    waiting: StepWait | None = None
    """Why the step is held up, if it is."""
    blocked_by: tuple[str, ...] = ()
    """The failed steps because of which this one was skipped."""
    route: str | None = None
    """The step to which this one routed the run."""
    error: Failure | None = None
    """Why the step failed."""
    history: tuple[AttemptView, ...] = ()
    """Its attempts, the oldest first."""
    kept_from: str | None = None
    """The run whose result this fork has kept. What the step cost is counted there."""


class OpenAsk(Model):
    """An `ask` step that waits for answers."""

    step: str
    """The step's id, to name when you answer."""
    message: str | None = None
    """The text to show above the questions."""
    questions: tuple[Question, ...]
    """The questions to answer."""
    until: datetime | None = None
    """When the step times out, if it does."""


class OpenWait(Model):
    """A `wait` step that waits for an event."""

    step: str
    """The step's id."""
    event: str
    """The type of the event."""
    match: dict[str, str] = {}
    """The value, as text, that the event must have at each path."""
    until: datetime | None = None
    """When the step times out, if it does."""


class StepCounts(Model):
    """The steps of a run that failed or were skipped, those of items and iterations included."""

    steps_failed: int = 0
    """How many steps failed."""
    steps_skipped: int = 0
    """How many steps were skipped."""
    failed_steps: tuple[str, ...] = ()
    """The ids of the failed steps. A list of runs has only the first ten."""
    skipped_steps: tuple[str, ...] = ()
    """The ids of the skipped steps. A list of runs has only the first ten."""


class RunDetails(StepCounts, SpendTotal):
    """All that is known of a run, except its handoffs and artifacts."""

    run_id: str
    """The run's id, with which to resume, fork or show it."""
    workspace: str
    """The workspace that the run is in."""
    flow: str
    """The flow's name."""
    flow_version: str
    """The flow's version."""
    status: RunStatus
    """Where the run stands. While it is `paused`, see `asks` and `waits`."""
    version: int
    """How many events the run has."""
    cwd: str | None = None
    """The directory that the steps run in. With none, they run in a fresh folder."""
    provider: str | None = None
    """The provider of the prompt steps that name none."""
    providers: tuple[str, ...] = ()
    """All the providers that the run's prompt steps use."""
    billing: Billing
    """`subscription` or `api`."""
    env_names: tuple[str, ...] = ()
    """The variables that the run was given by name, which a resume or a fork gets again."""
    forked_from: str | None = None
    """The id of the run that this one is a fork of."""
    reruns: dict[str, str] = {}
    """For a fork: why each step runs again, as a sentence."""
    trigger: str | None = None
    """The trigger that started the run."""
    started_at: datetime
    """When the run started."""
    ended_at: datetime | None = None
    """When the run ended, if it has."""
    duration: float
    """Seconds from the run's start to its end, or to its newest event."""
    steps: dict[str, StepView]
    """Each step by its id. A step in a body has an id such as `build[1].do`."""
    models: dict[str, SpendTotal]
    """The cost and the tokens of each model."""
    asks: tuple[OpenAsk, ...] = ()
    """The steps that wait for answers."""
    waits: tuple[OpenWait, ...] = ()
    """The steps that wait for an event."""
    worktrees: dict[str, str] = {}
    """The branch of each worktree that a step has run in, by the worktree's path."""
    error: Failure | None = None
    """Why the run failed."""
    message: str | None = None
    """The message of the terminal step that ended the run."""
    exit_code: int | None = None
    """The exit code of the terminal step that ended the run."""


class StoredRun(Model):
    """A run as the orchestrator gives it, with handoffs and artifacts that are not loaded."""

    facts: RunDetails
    handoffs: dict[str, Content]
    artifacts: dict[str, Content]


class RunResult(RunDetails):
    """A run with its results. Check `status`, and then read `handoffs` and `artifacts`."""

    handoffs: dict[str, Any]
    """The value of each handoff, by name."""
    artifacts: dict[str, str]
    """Each artifact by name: a URL over HTTP, and a local path from the SDK and the CLI."""


class RunSummary(StepCounts, SpendTotal):
    """One run in a list of runs."""

    run_id: str
    workspace: str
    flow: str
    status: RunStatus
    provider: str | None = None
    steps_done: int
    steps_total: int
    started_at: datetime
    ended_at: datetime | None = None


class RunPage(Model):
    """A page of runs. Send `next_cursor` to get the next page."""

    runs: list[RunSummary]
    next_cursor: str | None = None


class Checkpoint(Model):
    """The end of a step, and the run's version at that event."""

    version: int
    step: str
    status: StepStatus
    time: datetime


class CheckpointPage(Model):
    """A page of a run's checkpoints. Send `next_cursor` to get the next page."""

    checkpoints: list[Checkpoint]
    next_cursor: str | None = None


class CostReport(Model):
    """What runs have cost, in all and for each group."""

    total: SpendTotal
    by: CostGrouping
    groups: dict[str, SpendTotal]


class KeptSteps(Model):
    """The results that a fork takes from its parent."""

    endings: dict[str, StepEnded] = {}
    """A step that is named here ends this way as soon as the fork comes to it."""
    iterations: dict[str, int] = {}
    """How far each loop is kept. A resume may have taken it past its `max_iterations`."""
    derived: dict[str, StepStatus] = {}
    """How the steps ended that follow from `endings` at no cost: skips, joins, loops and maps."""
    reruns: dict[str, str] = {}
    """Why each step's result is not kept, as a sentence."""


class ForkPlan(Model):
    """All that is needed to start a fork."""

    lineage: str
    flow: Content
    bundle: Content | None = None
    input: Content
    options: RunOptions
    keepsake: KeptSteps
    """The results that the fork keeps."""


class FlowSummary(Model):
    """A flow that was pushed, with the options of its runs."""

    name: str
    version: str
    description: str
    options: RunOptions


class PushedFlow(FlowSummary):
    """One flow in the list of pushed flows."""

    pushed_at: datetime


class FlowDetail(PushedFlow):
    """A pushed flow, with the JSON Schema of its input."""

    input: JsonSchema | None = None


class FlowList(Model):
    """A workspace's pushed flows."""

    flows: list[PushedFlow]


class StartAnswer(RunReceipt):
    """The response to a request that starts a run."""

    warnings: tuple[str, ...] = ()
    result: RunResult | None = None
    """The run, if the request asked to wait, and the run stopped running in that time."""
