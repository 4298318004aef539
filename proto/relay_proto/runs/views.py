"""Runs as readers see them."""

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


class AttemptView(SpendTotal):
    attempt: int
    status: Literal["running", AttemptEndStatus]
    started_at: datetime
    ended_at: datetime | None = None
    exit_code: int | None = None
    error: Failure | None = None


WaitReason = Literal["rate_limit", "retry", "parallelism", "spawner", "session", "timer"]


class StepWait(Model):
    """Why a step that is due has not started or ended."""

    reason: WaitReason
    message: str
    """What it waits for, in words."""
    since: datetime
    until: datetime | None = None


class StepView(SpendTotal):
    kind: str
    status: StepStatus
    attempts: int
    provider: str | None = None
    queued_for: str | None = None
    """The pool whose spawners may claim it now."""
    waiting: StepWait | None = None
    blocked_by: tuple[str, ...] = ()
    """The failed steps because of which it was skipped."""
    route: str | None = None
    error: Failure | None = None
    history: tuple[AttemptView, ...] = ()
    kept_from: str | None = None
    """The run whose result this fork has kept. What it cost is counted there."""


class OpenAsk(Model):
    step: str
    message: str | None = None
    questions: tuple[Question, ...]
    until: datetime | None = None


class OpenWait(Model):
    step: str
    event: str
    match: dict[str, str] = {}
    until: datetime | None = None


class StepCounts(Model):
    """The steps of a run that failed or were skipped, those of items and iterations included."""

    steps_failed: int = 0
    steps_skipped: int = 0
    failed_steps: tuple[str, ...] = ()
    """Their ids. In a list of runs, only the first ten."""
    skipped_steps: tuple[str, ...] = ()
    """Their ids. In a list of runs, only the first ten."""


class RunDetails(StepCounts, SpendTotal):
    run_id: str
    workspace: str
    flow: str
    flow_version: str
    status: RunStatus
    version: int
    """How many events the run has."""
    cwd: str | None = None
    provider: str | None = None
    providers: tuple[str, ...] = ()
    """All that its prompt steps use."""
    billing: Billing
    env_names: tuple[str, ...] = ()
    """The variables that it was given by name, which a resume or a fork gets again."""
    forked_from: str | None = None
    reruns: dict[str, str] = {}
    """For a fork: why each step runs again, as a sentence."""
    trigger: str | None = None
    started_at: datetime
    ended_at: datetime | None = None
    duration: float
    """Seconds from its start to its end, or to its newest event."""
    steps: dict[str, StepView]
    models: dict[str, SpendTotal]
    asks: tuple[OpenAsk, ...] = ()
    waits: tuple[OpenWait, ...] = ()
    """The steps that wait for an event."""
    worktrees: dict[str, str] = {}
    """The branch of each, by its path."""
    error: Failure | None = None
    message: str | None = None
    exit_code: int | None = None
    """Of the terminal step that ended it."""


class StoredRun(Model):
    """From the orchestrator, which reads no handoff."""

    facts: RunDetails
    handoffs: dict[str, Content]
    artifacts: dict[str, Content]


class RunResult(RunDetails):
    handoffs: dict[str, Any]
    artifacts: dict[str, str]
    """By name: a URL over HTTP, and a local path from the SDK and the CLI."""


class RunSummary(StepCounts, SpendTotal):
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
    runs: list[RunSummary]
    next_cursor: str | None = None


class Checkpoint(Model):
    version: int
    step: str
    status: StepStatus
    time: datetime


class CheckpointPage(Model):
    checkpoints: list[Checkpoint]
    next_cursor: str | None = None


CostGrouping = Literal["flow", "model", "run", "step"]


class CostReport(Model):
    total: SpendTotal
    by: CostGrouping
    groups: dict[str, SpendTotal]


class KeptSteps(Model):
    """A step that is named here ends this way as soon as the fork comes to it."""

    endings: dict[str, StepEnded] = {}
    iterations: dict[str, int] = {}
    """How far each loop is kept. A resume may have taken it past its `max_iterations`."""
    derived: dict[str, StepStatus] = {}
    """How the steps ended that follow from `endings` at no cost: skips, joins, loops and maps."""
    reruns: dict[str, str] = {}
    """Why each step's result is not kept, as a sentence."""


class ForkPlan(Model):
    lineage: str
    flow: Content
    bundle: Content | None = None
    input: Content
    options: RunOptions
    keepsake: KeptSteps


class FlowSummary(Model):
    name: str
    version: str
    description: str
    options: RunOptions


class PushedFlow(FlowSummary):
    pushed_at: datetime


class FlowDetail(PushedFlow):
    input: JsonSchema | None = None


class FlowList(Model):
    flows: list[PushedFlow]


class RunReceipt(Model):
    run_id: str
    status: RunStatus


class StartAnswer(RunReceipt):
    warnings: tuple[str, ...] = ()
    result: RunResult | None = None
    """If the request asked to wait, and the run stopped running in that time."""
