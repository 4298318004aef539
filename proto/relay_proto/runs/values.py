"""The statuses, options and other values that the commands, events and views of runs share."""

from collections.abc import Collection, Iterable
from typing import Annotated, Literal

from pydantic import Field

from relay_proto.content import Content
from relay_proto.errors import NotFound
from relay_proto.fields import (
    DEFAULT_POOL,
    Billing,
    Dollars,
    InputModel,
    Parallelism,
    Text,
    VariableName,
)
from relay_proto.model import Model, Slug
from relay_proto.runs.failures import Failure
from relay_proto.runs.flow import FlowCode
from relay_proto.spend import Spend
from relay_proto.streams import Stream, named_stream
from relay_proto.traces import attempt_span, root_span

RUN = "run"
"""The category of runs' streams."""
FLOW = "flow"
"""The category of pushed flows, which are kept under a name for runs that have no caller."""
MAX_BASE_COMMITS = 100
MISSING_ENV = "missing-env"
"""The `reason` of a failure that no `on_fail` catches, since every step would meet it."""
DEPTH_VARIABLE = "RELAY_RUN_DEPTH"
"""The environment variable that tells a step the depth of any run that it starts."""

EndStatus = Literal["succeeded", "failed", "cancelled"]
RunStatus = Literal["running", "paused", EndStatus]
StepStatus = Literal["pending", "running", "waiting", "skipped", EndStatus]
AttemptEndStatus = Literal[EndStatus, "lost"]
RateLimitWait = Annotated[float, Field(ge=0, lt=1e9)]
CommitHash = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
EnvSource = Literal["caller", "spawner"]
"""Whose environment steps start from. What the caller sent is laid over the spawner's."""
Depth = Annotated[int, Field(ge=0, le=10_000)]
"""0 for a run that no step started or resumed, and else one more than that of the step's run.

Each depth has slots of its own, so a step that waits for a run never holds a slot which that run
needs.
"""


def run_stream(workspace: str, run_id: str) -> Stream:
    """Return the stream of a run."""
    return Stream(RUN, run_id, workspace)


def flow_stream(workspace: str, name: str) -> Stream:
    """Return the stream of a pushed flow."""
    return named_stream(FLOW, name, workspace)


def flow_not_pushed(name: str) -> NotFound:
    """Return the error for a name under which no flow was pushed."""
    return NotFound(f"No flow was pushed as {name!r}. See `relay flows`, and `relay push`.")


def describe_missing_variables(needed: Iterable[str], available: Collection[str]) -> str | None:
    """Say which of a run's explicit variables have lost their values, as in an import.

    Return None if they are all available.
    """
    missing = [name for name in needed if name not in available]
    if not missing:
        return None
    flags = " ".join(f"--env {name}=VALUE" for name in missing[:10])
    return (
        f"The run was given {', '.join(missing[:10])}, and no value for that is stored here. "
        f"Resume or fork it with {flags} (in Python, `env=`)."
    )


class RunOptions(Model):
    """The options of a run. They hold until it ends, resumes included."""

    cwd: Annotated[Text, Field(max_length=4096)] | None = None
    """With none, the steps run in a fresh folder."""
    provider: Slug | None = None
    """The provider of the prompt steps that name none."""
    billing: Billing = "subscription"
    env_allow: tuple[VariableName, ...] = ()
    """More of the caller's variables that a vendor's CLI may see."""
    pool: Slug = DEFAULT_POOL
    """The pool of spawners for the steps that name none."""
    worktree: bool = False
    """The steps run in a git worktree of `cwd`, on a new branch."""
    base_commits: dict[Text, CommitHash] = Field(default={}, max_length=MAX_BASE_COMMITS)
    """What worktrees start from, by the git dir of a checkout. The spawner fixes any other's."""
    parallelism: Parallelism | None = None
    """How many steps may run at once. By default, the flow's number."""
    max_budget_usd: Dollars | None = None
    """The most that the run may cost, in US dollars."""
    max_rate_limit_wait: RateLimitWait = 6 * 3600
    """The most seconds that a step waits for a vendor's rate limit."""


class OptionOverrides(InputModel):
    """Options for a run of a pushed flow. Those that are left out stay as they were pushed."""

    cwd: Annotated[Text, Field(max_length=4096)] | None = None
    provider: Slug | None = None
    billing: Billing | None = None
    pool: Slug | None = None
    worktree: bool | None = None
    parallelism: Parallelism | None = None
    max_budget_usd: Dollars | None = None


class Fork(Model):
    """Where a run was forked from."""

    parent: Slug
    step: str
    """The step from which the fork runs again."""
    lineage: Slug
    """The run's first ancestor, whose fresh folder and worktrees the fork goes on with."""
    keepsake: Content
    """The results that the fork keeps: a `KeptSteps`, as JSON."""


class StepFileUsage(Model):
    """What a fork must know of the files that a step uses in the flow's folder."""

    changed_file: str | None = None
    """One of those files that differs from the parent's copy."""
    reads_input: bool = False
    """The step's command or scripts name `RELAY_INPUT_JSON`."""


class WorktreeRef(Model):
    """A step's or an item's `worktree`, with its references looked up."""

    repo: str | None = None
    key: str


class CreatedWorktree(Model):
    """A worktree that a spawner has made."""

    branch: str
    path: str


class AttemptRef(Model):
    """Identifies one attempt of a step. Attempts count from 1."""

    run_id: Slug
    step: str
    attempt: int


class Claimant(Model):
    """A spawner that claims an attempt: its id, its present lease and its pool."""

    node: Slug
    holder: str
    pool: Slug


class KeptOutput(Model):
    """What an attempt printed: all of it, or both ends with the cut marked."""

    content: Content
    written: int
    """How many bytes the attempt printed in all."""
    cut: int = 0
    """How many bytes are left out of the middle."""
    tail: int = 0
    """If there is a cut, how many bytes at the end of `content` come after it."""

    def since(self, offset: int, data: bytes) -> bytes:
        """Return the part of the kept `data` that follows the first `offset` printed bytes."""
        head = len(data)
        if self.cut:
            head -= self.tail + len(truncation_marker(self.cut))
        if offset <= head:
            return data[offset:]
        unread = max(0, self.written - offset)
        if unread <= self.tail:
            return data[len(data) - unread :]
        return truncation_marker(unread - self.tail) + data[len(data) - self.tail :]


class AttemptOutcome(Model):
    """How an attempt went, as its spawner saw it."""

    status: AttemptEndStatus
    error: Failure | None = None
    exit_code: int | None = None
    handoff: Content | None = None
    artifact: Content | None = None
    output: KeptOutput | None = None
    spend: tuple[Spend, ...] = ()
    session_id: str | None = None
    """The vendor's conversation, which a later attempt may resume."""
    worktree: CreatedWorktree | None = None

    def contents(self) -> tuple[Content | None, ...]:
        """Return the content that the outcome names."""
        return self.handoff, self.artifact, self.output.content if self.output else None


class Assignment(AttemptRef):
    """All that a spawner needs to run an attempt."""

    flow: Content
    bundle: Content | None = None
    input: Content
    options: RunOptions
    env_source: EnvSource
    env_names: tuple[str, ...] = ()
    """The variables that the run was given by name, and that no step may go without."""
    depth: Depth = 0
    epoch: int
    """How often the run was resumed. Each resume brings its own environment."""
    traceparent: str
    lineage: Slug
    """The run's id or, for a fork, that of its first ancestor."""
    values: dict[str, Content]
    """The handoffs that the step refers to and, in a map, `item` and `index`."""
    handoffs_written: int
    """A count that grows whenever the handoffs that the step can see change."""
    absent_handoffs: tuple[str, ...] = ()
    """The handoffs that a loop has ended without, of which the step must see no older value."""
    worktree: WorktreeRef | None = None
    """The worktree of the map's item that the step is part of."""
    call: int
    """Numbers the calls of all the steps of this name, from 0. A lost attempt's is used again."""
    correction: str | None = None
    """Why the last reply was refused."""
    interruption: str | None = None
    """What to tell the model of the last attempt, if that one was cut off."""
    resume_session: str | None = None
    """The vendor's conversation to go on with."""
    budget_left_usd: float | None = None

    def with_interruption(self, task: str) -> str:
        """Add to a prompt or a task what cut off the last attempt, if anything did."""
        return f"{task}\n\n{self.interruption}" if self.interruption else task

    @property
    def span(self) -> str:
        """The `traceparent` of what the attempt starts."""
        run = root_span(self.traceparent, RUN, self.run_id)
        return attempt_span(run, self.step, self.attempt).traceparent


class ValidatorsRef(Model):
    """Names the Pydantic type of a flow whose validators must run, and says where they run."""

    run_id: Slug
    step: str | None = None
    """The path of the step whose output has the type. None means the flow's input."""
    code: FlowCode
    bundle: Content | None = None
    pool: Slug
    cwd: str | None = None
    env_source: EnvSource


def truncation_marker(left_out: int) -> bytes:
    """Return the line that stands in for the middle of a long output."""
    return f"\n[... {left_out:,} bytes left out ...]\n".encode()
