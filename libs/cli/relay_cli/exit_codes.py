"""The exit codes of `relay`, and which code each kind of outcome gets.

Scripts depend on these numbers, so they never change between releases.
"""

from relay_proto.errors import (
    AgentEnded,
    NoProvider,
    NotLoggedIn,
    RelayError,
    StackError,
    Unauthenticated,
    Unavailable,
)
from relay_proto.planrelay.values import FINAL_STATUSES
from relay_proto.planrelay.views import RelayView
from relay_proto.runs.failures import FailureCode
from relay_proto.runs.views import RunDetails

FAILED = 1
USAGE = 2
AUTHENTICATION = 3
TIMED_OUT = 5
NO_PROVIDER = 6
OVER_BUDGET = 7
UNREACHABLE = 69
PAUSED = 75
INTERRUPTED = 130
BROKEN_PIPE = 141

BY_FAILURE = {
    FailureCode.AUTHENTICATION: AUTHENTICATION,
    FailureCode.HANDOFF_SCHEMA: 4,
    FailureCode.TIMEOUT: TIMED_OUT,
    FailureCode.NO_PROVIDER: NO_PROVIDER,
    FailureCode.BUDGET: OVER_BUDGET,
    FailureCode.RATE_LIMIT: 8,
    FailureCode.LOOP_EXHAUSTED: 9,
    FailureCode.CANCELLED: INTERRUPTED,
}
"""The exit code for the failure that ended a run. Any other failure exits with `FAILED`."""


def of_run(run: RunDetails) -> int:
    """Return the exit code for a run that has ended or paused. A terminal step's own code wins."""
    if run.status == "paused":
        return PAUSED
    if run.exit_code is not None:
        return run.exit_code
    return BY_FAILURE.get(run.error.code, FAILED) if run.error else 0


def of_relay(relay: RelayView) -> int:
    """Return 0 for an agreed Relay, or else the exit code for why it or its autopilot stopped."""
    if relay.status in FINAL_STATUSES or not relay.autopilot:
        return 0 if relay.status == "agreed" else FAILED
    by_stop_reason = {"budget": OVER_BUDGET, "deadline": TIMED_OUT}
    return by_stop_reason.get(str(relay.autopilot.stopped_by), FAILED)


def of_refusal(error: RelayError) -> int:
    """Return the exit code for an error that Relay raised or answered with."""
    match error:
        case Unavailable() | StackError():
            return UNREACHABLE
        case Unauthenticated() | NotLoggedIn():
            return AUTHENTICATION
        case NoProvider():
            return NO_PROVIDER
        case AgentEnded():
            return FAILED
    return USAGE if error.status < 500 else FAILED
