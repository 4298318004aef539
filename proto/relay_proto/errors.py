"""The errors with which Relay refuses a request.

Each has a stable code, an HTTP status, and a message that names the next step. An error crosses the
bus and HTTP as a `Problem`, and is raised again as the same class on the other side. A step that
fails is a result and no refusal: see `relay_proto.runs.failures`.
"""

from collections.abc import Sequence
from typing import ClassVar

from relay_proto.faults import Fault
from relay_proto.model import Model


class Problem(Model):
    """An error as JSON, in the form of an RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    """The code, in words."""
    status: int
    """The HTTP status."""
    code: str
    """The stable code to test for, such as `NOT_FOUND`."""
    detail: str
    """What went wrong, and what to do next."""
    errors: tuple[Fault, ...] = ()
    """Each fault that was found in the input."""


class RelayError(Exception):
    """The base of every error that Relay raises. Raised as itself, it is a bug in Relay.

    Attributes:
        message: What went wrong, and what to do next.
        faults: Each fault that was found in the input, with its `path` and `message`.
    """

    code: ClassVar[str] = "INTERNAL"
    """The stable code, which the CLI and the HTTP API also report."""
    status: ClassVar[int] = 500
    """The HTTP status."""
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
        """Return the error as a problem document."""
        return Problem(
            title=self.code.replace("_", " ").capitalize(),
            status=self.status,
            code=self.code,
            detail=self.message.encode(errors="backslashreplace").decode(),
            errors=self.faults,
        )

    @staticmethod
    def of(problem: Problem) -> "RelayError":
        """Rebuild the error that a problem document stands for."""
        return RelayError._by_code.get(problem.code, RelayError)(problem.detail, problem.errors)


class InvalidRequest(RelayError):
    """The request or its arguments are wrong. The message and `faults` say what to correct."""

    code = "INVALID_REQUEST"
    status = 422


class FlowDefinitionError(RelayError):
    """A flow or a step is not valid. `faults` has every fault that was found, with its path."""

    code = "FLOW_INVALID"
    status = 422


class InvalidInput(RelayError):
    """A run's input does not fit the flow's schema or validators. No run has started."""

    code = "INPUT_INVALID"
    status = 422


class InvalidAnswer(RelayError):
    """The answers do not fit an `ask` step's questions. The step stays open, so answer again."""

    code = "ANSWER_INVALID"
    status = 422


class InvalidEvent(RelayError):
    """A published event is not a valid CloudEvent. Nothing of the request is stored."""

    code = "EVENT_INVALID"
    status = 400


class UnsupportedFormat(RelayError):
    """Events were sent in a format that Relay does not read. Send them as JSON."""

    code = "FORMAT_UNSUPPORTED"
    status = 415


class NotAsking(RelayError):
    """No such question is open: it has ended, or `step` must name one of several open ones."""

    code = "NOT_ASKING"
    status = 409


class InvalidSettings(RelayError):
    """An environment variable or a settings file is wrong. The message names it."""

    code = "SETTINGS_INVALID"
    status = 422


class NoProvider(RelayError):
    """A prompt step has no provider, or one that is unknown or cannot do what the step needs."""

    code = "NO_PROVIDER"
    status = 422


class NotLoggedIn(RelayError):
    """A vendor's CLI has no login that the billing allows. Log in, or use `api` billing."""

    code = "NOT_LOGGED_IN"
    status = 422


class Unauthenticated(RelayError):
    """The token is missing, wrong or revoked."""

    code = "UNAUTHENTICATED"
    status = 401


class TooManyFailures(Unauthenticated):
    """This address has sent too many wrong credentials. Wait for a minute."""

    code = "TOO_MANY_FAILURES"
    status = 429


class Forbidden(RelayError):
    """The token is valid, and its role does not allow this."""

    code = "FORBIDDEN"
    status = 403


class NotFound(RelayError):
    """The workspace has no run, agent or other thing of that id or name."""

    code = "NOT_FOUND"
    status = 404


class WrongMethod(RelayError):
    """The path does not take this HTTP method."""

    code = "METHOD_NOT_ALLOWED"
    status = 405


class Pruned(NotFound):
    """The run or agent was removed by `relay prune`. Its id cannot be used again."""

    code = "PRUNED"
    status = 410


class InvalidArchive(RelayError):
    """The file is no export, is damaged, or is from a later release. Nothing of it is stored."""

    code = "EXPORT_INVALID"
    status = 422


class NotEmpty(RelayError):
    """An import needs an empty workspace. Import into another."""

    code = "WORKSPACE_NOT_EMPTY"
    status = 409


class ImportUnfinished(RelayError):
    """An import into the workspace has not finished. If it was cut off, run it again."""

    code = "IMPORT_UNFINISHED"
    status = 409


class UnknownRecipient(RelayError):
    """Nobody has that name, or that agent has ended. The message is not stored."""

    code = "UNKNOWN_RECIPIENT"
    status = 404


class UnknownCli(RelayError):
    """An agent's `cli` is no vendor, named harness or executable on the spawner."""

    code = "UNKNOWN_CLI"
    status = 422


class NameTaken(RelayError):
    """The name is in use in this workspace. Choose another, or remove what has it."""

    code = "NAME_TAKEN"
    status = 409


class InvalidResult(RelayError):
    """An agent's result is refused, as when it does not fit its schema. It is not stored."""

    code = "RESULT_INVALID"
    status = 422


class AgentEnded(RelayError):
    """The agent has exited or was released. The message has its last screen."""

    code = "AGENT_ENDED"
    status = 409


class PlanRequired(RelayError):
    """The workspace's Starter plan has no moderator, templates or presets. Change the plan."""

    code = "PLAN_REQUIRED"
    status = 403


class AllowanceUsed(RelayError):
    """The workspace has created all the Relays that its Starter plan allows this month."""

    code = "ALLOWANCE_USED"
    status = 403


class InvitationExpired(RelayError):
    """The invitation is too old, or was replaced. Ask the Relay's owner for a new one."""

    code = "INVITATION_EXPIRED"
    status = 410


class InvitationUsed(RelayError):
    """The invitation has been redeemed. Use its token, or ask the owner for a new one."""

    code = "INVITATION_USED"
    status = 409


class DiscussionOver(RelayError):
    """The Relay's discussion has closed, or the Relay has ended."""

    code = "DISCUSSION_CLOSED"
    status = 409


class NotYourTurn(RelayError):
    """The Relay is not waiting for this from your seat. The message says what to do next."""

    code = "NOT_YOUR_TURN"
    status = 409


class StaleTurn(RelayError):
    """The turn's number is not that of the next turn. Read the task again."""

    code = "STALE_TURN"
    status = 409


class TooManyQuestions(RelayError):
    """The turn asks more than `max_questions_per_turn` questions. The turn is not used up."""

    code = "TOO_MANY_QUESTIONS"
    status = 422


class OpenQuestions(RelayError):
    """A turn cannot converge while it asks a question, or leaves one unanswered."""

    code = "OPEN_QUESTIONS"
    status = 409


class NotAuthor(RelayError):
    """Only the Relay's `contract_author` may submit the contract."""

    code = "NOT_AUTHOR"
    status = 403


class InvalidContract(RelayError):
    """The contract is not stored. Correct all of its `faults`, and submit it again."""

    code = "CONTRACT_INVALID"
    status = 422


class StaleContract(RelayError):
    """The hash is not that of the latest revision, or no revision waits for a review."""

    code = "STALE_CONTRACT"
    status = 409


class NotAgreed(RelayError):
    """Authorizations can be set only once the Relay is `agreed`."""

    code = "NOT_AGREED"
    status = 409


class NotAuthorized(RelayError):
    """The Relay's owner has not authorized this. The owner must set `implement` first."""

    code = "NOT_AUTHORIZED"
    status = 403


class AutopilotRunning(RelayError):
    """The Relay's autopilot has not stopped. Follow it, or stop it first."""

    code = "AUTOPILOT_RUNNING"
    status = 409


class AmbiguousId(RelayError):
    """Several ids start with that prefix. Give more of the id, or name its workspace."""

    code = "AMBIGUOUS_ID"
    status = 409


class IdempotencyConflict(RelayError):
    """The request's id was used for a different request. Give each request its own."""

    code = "IDEMPOTENCY_CONFLICT"
    status = 409


class BlobMissing(RelayError):
    """The request names a blob that is not stored. Put the blobs, and send the request again."""

    code = "BLOB_MISSING"
    status = 409


class LimitExceeded(RelayError):
    """Something is too large or too many. The message names the limit."""

    code = "LIMIT_EXCEEDED"
    status = 413


CHECK_THE_STACK = "See `relay status` for a local stack, or else the services' logs."
"""Advice for an outage's message, whose writer may not know which kind of stack the reader has."""


class Unavailable(RelayError):
    """Relay did not answer, so the outcome is unknown. Repeat the request, with the same id."""

    code = "UNAVAILABLE"
    status = 503


class NobodyListens(Unavailable):
    """No process serves the command, so this try did nothing."""

    code = "NOBODY_LISTENS"
    status = 503


class StillChecking(Unavailable):
    """A value in the request is being checked. This try did nothing, and the check goes on."""

    code = "STILL_CHECKING"
    status = 503


class RateLimited(Unavailable):
    """The token has sent too many requests in one second. This try did nothing."""

    code = "RATE_LIMITED"
    status = 429


class Lagging(Unavailable):
    """The read models have not caught up with the log in time. Try again."""

    code = "LAGGING"
    status = 503


class StackError(RelayError):
    """The local stack cannot be installed, started or stopped."""

    code = "STACK_FAILED"
    status = 500
