"""Why a step or a run failed.

A failure is a result, which the log stores. A request that is refused raises a `RelayError`
instead.
"""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Literal

from pydantic import field_validator

from relay_proto.jsontext import clean
from relay_proto.model import Model

MAX_MESSAGE_CHARACTERS = 4000


class FailureCode(StrEnum):
    """The stable code of a failure, for programs to test."""

    STEP_FAILED = "STEP_FAILED"
    """The command or the provider failed, and no other code applies."""
    AUTHENTICATION = "AUTHENTICATION"
    """The vendor refused the login. The step is not retried."""
    HANDOFF_SCHEMA = "HANDOFF_SCHEMA"
    """The output is not JSON, or does not fit its schema or validators."""
    TIMEOUT = "TIMEOUT"
    """The step ran, was silent or waited for longer than it may."""
    NO_PROVIDER = "NO_PROVIDER"
    """The step's provider is missing, or cannot do what the step needs."""
    BUDGET = "BUDGET"
    """A budget is spent. Resume with a higher `max_budget_usd`."""
    RATE_LIMIT = "RATE_LIMIT"
    """The vendor's rate limit or usage limit lasts longer than the run may wait."""
    MISSING_VALUE = "MISSING_VALUE"
    """A reference or a template needs a value that is absent."""
    PERMISSION_DENIED = "PERMISSION_DENIED"
    """The model needed more than the step's permissions allow."""
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    """A value is over one of Relay's limits."""
    LOOP_EXHAUSTED = "LOOP_EXHAUSTED"
    """A loop reached `max_iterations`."""
    INVALID_VALUE = "INVALID_VALUE"
    """A referenced value is of the wrong kind, as when a map's `over` is no list."""
    AGENTS_RESOLUTION = "AGENTS_RESOLUTION"
    """The step's subagents cannot be put together."""
    LOST = "LOST"
    """The step's spawner was lost too often."""
    TERMINAL = "TERMINAL"
    """A `terminal` step ended the run with an exit code other than 0."""
    CANCELLED = "CANCELLED"
    """The run was cancelled."""


class Failure(Model):
    """Why an attempt, a step or a run failed."""

    code: FailureCode
    """The kind of failure."""
    message: str
    """What happened, and what to do next."""
    step: str | None = None
    """The step that failed."""
    reason: str | None = None
    """A finer cause, for programs."""
    retry_at: datetime | None = None
    """When the vendor says that a rate limit ends."""

    @field_validator("message", mode="before")
    @classmethod
    def _shorten_message(cls, message: str) -> str:
        too_long = len(message) > MAX_MESSAGE_CHARACTERS
        return clean(message[: MAX_MESSAGE_CHARACTERS - 1] + "…" if too_long else message)

    @field_validator("retry_at")
    @classmethod
    def _add_time_zone(cls, time: datetime | None) -> datetime | None:
        """Take a time with no zone as local to the process that reports it."""
        return time.astimezone(UTC) if time and not time.tzinfo else time


class StepFailureError(Exception):
    """Raise this in a provider or an executor to fail the attempt under way.

    The arguments become the fields of `failure`. With the code `RATE_LIMIT`, the step waits until
    `retry_at`, and uses no retry.
    """

    def __init__(
        self,
        message: str,
        code: FailureCode = FailureCode.STEP_FAILED,
        *,
        reason: str | None = None,
        retry_at: datetime | None = None,
    ) -> None:
        super().__init__(message)
        self.failure = Failure(code=code, message=message, reason=reason, retry_at=retry_at)


AgentsReason = Literal[
    "handoff-shape-invalid",
    "extends-not-found",
    "duplicate-name",
    "handoff-missing",
    "frontmatter-parse-error",
]


class AgentsResolutionError(StepFailureError):
    """A step's subagents cannot be put together, for the given `reason`.

    No provider has been called, and the step is not retried.
    """

    def __init__(self, reason: AgentsReason, message: str) -> None:
        super().__init__(message, FailureCode.AGENTS_RESOLUTION, reason=reason)
        self.reason = reason
