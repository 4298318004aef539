"""Refusals and failures. Each has a stable code, and a message that names the next step."""

from collections.abc import Sequence
from typing import ClassVar

from relay_proto.faults import Fault
from relay_proto.model import Model


class Problem(Model):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    errors: tuple[Fault, ...] = ()


class RelayError(Exception):
    """The base of all that Relay raises. Raised as itself, it is a fault in Relay."""

    code: ClassVar[str] = "INTERNAL"
    status: ClassVar[int] = 500
    _by_code: ClassVar[dict[str, type["RelayError"]]] = {}

    def __init__(self, message: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.faults = tuple(faults)

    def __init_subclass__(cls) -> None:
        RelayError._by_code[cls.code] = cls

    def __str__(self) -> str:
        return "\n".join([self.message, *(f"  - {fault}" for fault in self.faults)])

    def problem(self) -> Problem:
        return Problem(
            title=self.code.replace("_", " ").capitalize(),
            status=self.status,
            code=self.code,
            detail=self.message.encode(errors="backslashreplace").decode(),
            errors=self.faults,
        )

    @staticmethod
    def of(problem: Problem) -> "RelayError":
        """The exception that `problem` was on the other side of the wire."""
        return RelayError._by_code.get(problem.code, RelayError)(problem.detail, problem.errors)


class InvalidRequest(RelayError):
    code, status = "INVALID_REQUEST", 422


class FlowDefinitionError(RelayError):
    code, status = "FLOW_INVALID", 422


class InvalidInput(RelayError):
    code, status = "INPUT_INVALID", 422


class InvalidAnswer(RelayError):
    """The question stays open."""

    code, status = "ANSWER_INVALID", 422


class InvalidEvent(RelayError):
    """Nothing of the request is stored."""

    code, status = "EVENT_INVALID", 400


class UnsupportedFormat(RelayError):
    code, status = "FORMAT_UNSUPPORTED", 415


class NotAsking(RelayError):
    code, status = "NOT_ASKING", 409


class InvalidSettings(RelayError):
    code, status = "SETTINGS_INVALID", 422


class NoProvider(RelayError):
    code, status = "NO_PROVIDER", 422


class NotLoggedIn(RelayError):
    """A vendor's CLI has no login that the run's billing allows."""

    code, status = "NOT_LOGGED_IN", 422


class Unauthenticated(RelayError):
    code, status = "UNAUTHENTICATED", 401


class TooManyFailures(Unauthenticated):
    code, status = "TOO_MANY_FAILURES", 429


class Forbidden(RelayError):
    code, status = "FORBIDDEN", 403


class NotFound(RelayError):
    code, status = "NOT_FOUND", 404


class WrongMethod(RelayError):
    code, status = "METHOD_NOT_ALLOWED", 405


class Pruned(NotFound):
    code, status = "PRUNED", 410


class InvalidArchive(RelayError):
    """Nothing of the file is stored."""

    code, status = "EXPORT_INVALID", 422


class NotEmpty(RelayError):
    code, status = "WORKSPACE_NOT_EMPTY", 409


class ImportUnfinished(RelayError):
    code, status = "IMPORT_UNFINISHED", 409


class UnknownRecipient(RelayError):
    code, status = "UNKNOWN_RECIPIENT", 404


class UnknownCli(RelayError):
    code, status = "UNKNOWN_CLI", 422


class NameTaken(RelayError):
    code, status = "NAME_TAKEN", 409


class InvalidResult(RelayError):
    """It is not stored, and the agent may submit another."""

    code, status = "RESULT_INVALID", 422


class AgentEnded(RelayError):
    """The message has the agent's last screen."""

    code, status = "AGENT_ENDED", 409


class PlanRequired(RelayError):
    code, status = "PLAN_REQUIRED", 403


class AllowanceUsed(RelayError):
    code, status = "ALLOWANCE_USED", 403


class InvitationExpired(RelayError):
    code, status = "INVITATION_EXPIRED", 410


class InvitationUsed(RelayError):
    code, status = "INVITATION_USED", 409


class DiscussionOver(RelayError):
    code, status = "DISCUSSION_CLOSED", 409


class NotYourTurn(RelayError):
    code, status = "NOT_YOUR_TURN", 409


class StaleTurn(RelayError):
    code, status = "STALE_TURN", 409


class TooManyQuestions(RelayError):
    code, status = "TOO_MANY_QUESTIONS", 422


class OpenQuestions(RelayError):
    code, status = "OPEN_QUESTIONS", 409


class NotAuthor(RelayError):
    code, status = "NOT_AUTHOR", 403


class InvalidContract(RelayError):
    code, status = "CONTRACT_INVALID", 422


class StaleContract(RelayError):
    code, status = "STALE_CONTRACT", 409


class NotAgreed(RelayError):
    code, status = "NOT_AGREED", 409


class NotAuthorized(RelayError):
    """The Relay's owner has not set the flag."""

    code, status = "NOT_AUTHORIZED", 403


class AutopilotRunning(RelayError):
    code, status = "AUTOPILOT_RUNNING", 409


class AmbiguousId(RelayError):
    code, status = "AMBIGUOUS_ID", 409


class IdempotencyConflict(RelayError):
    code, status = "IDEMPOTENCY_CONFLICT", 409


class BlobMissing(RelayError):
    """The sender puts its blobs, then sends the same request again."""

    code, status = "BLOB_MISSING", 409


class LimitExceeded(RelayError):
    code, status = "LIMIT_EXCEEDED", 413


CHECK_THE_STACK = "See `relay status` for a local stack, or else the services' logs."
"""Whoever words an outage may not know where its reader is."""


class Unavailable(RelayError):
    """The outcome is unknown. Send the same request again, with the same id."""

    code, status = "UNAVAILABLE", 503


class NobodyListens(Unavailable):
    """No process serves the command, so this try did nothing."""

    code, status = "NOBODY_LISTENS", 503


class StillChecking(Unavailable):
    """A value in the request is being checked. This try did nothing, and the check goes on."""

    code, status = "STILL_CHECKING", 503


class RateLimited(Unavailable):
    """This try did nothing."""

    code, status = "RATE_LIMITED", 429


class Lagging(Unavailable):
    code, status = "LAGGING", 503


class StackError(RelayError):
    """The local stack cannot be installed, started or stopped."""

    code, status = "STACK_FAILED", 500
