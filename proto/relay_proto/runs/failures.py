"""Why a step or a run failed. A failure is a result; a refusal is a `RelayError`."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Literal

from pydantic import field_validator

from relay_proto.jsontext import clean
from relay_proto.model import Model

MAX_MESSAGE_CHARACTERS = 4000


class FailureCode(StrEnum):
    STEP_FAILED = "STEP_FAILED"
    AUTHENTICATION = "AUTHENTICATION"
    HANDOFF_SCHEMA = "HANDOFF_SCHEMA"
    TIMEOUT = "TIMEOUT"
    NO_PROVIDER = "NO_PROVIDER"
    BUDGET = "BUDGET"
    RATE_LIMIT = "RATE_LIMIT"
    MISSING_VALUE = "MISSING_VALUE"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    LOOP_EXHAUSTED = "LOOP_EXHAUSTED"
    INVALID_VALUE = "INVALID_VALUE"
    AGENTS_RESOLUTION = "AGENTS_RESOLUTION"
    LOST = "LOST"
    TERMINAL = "TERMINAL"
    CANCELLED = "CANCELLED"


class Failure(Model):
    code: FailureCode
    message: str
    step: str | None = None
    reason: str | None = None
    """A finer cause, for programs."""
    retry_at: datetime | None = None
    """When the vendor says that a rate limit ends."""

    @field_validator("message", mode="before")
    @classmethod
    def _fits_in_an_event(cls, message: str) -> str:
        too_long = len(message) > MAX_MESSAGE_CHARACTERS
        return clean(message[: MAX_MESSAGE_CHARACTERS - 1] + "…" if too_long else message)

    @field_validator("retry_at")
    @classmethod
    def _has_a_zone(cls, time: datetime | None) -> datetime | None:
        """A time with no zone is local to the process that reports it."""
        return time.astimezone(UTC) if time and not time.tzinfo else time


class StepFailureError(Exception):
    """Raised by a provider or an executor to fail the attempt under way."""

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
    """A step's subagents cannot be put together. No provider has been called."""

    def __init__(self, reason: AgentsReason, message: str) -> None:
        super().__init__(message, FailureCode.AGENTS_RESOLUTION, reason=reason)
        self.reason = reason
