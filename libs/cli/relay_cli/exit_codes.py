"""What `relay` exits with."""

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

FAILED, USAGE, AUTHENTICATION, NO_PROVIDER, UNREACHABLE, PAUSED = 1, 2, 3, 6, 69, 75
TIMED_OUT, OVER_BUDGET, INTERRUPTED, BROKEN_PIPE = 5, 7, 130, 141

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


def of_run(run: RunDetails) -> int:
    if run.status == "paused":
        return PAUSED
    if run.exit_code is not None:
        return run.exit_code
    return BY_FAILURE.get(run.error.code, FAILED) if run.error else 0


def of_relay(relay: RelayView) -> int:
    if relay.status in FINAL_STATUSES or not relay.autopilot:
        return 0 if relay.status == "agreed" else FAILED
    return {"budget": OVER_BUDGET, "deadline": TIMED_OUT}.get(
        str(relay.autopilot.stopped_by), FAILED
    )


def of_refusal(error: RelayError) -> int:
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
