"""Looking after the stack."""

from fastapi import APIRouter

from relay_gateway.calls import CalledForTheStack
from relay_proto import __version__
from relay_proto.agents.values import AGENT
from relay_proto.runs.values import RUN
from relay_proto.stack import Replay, ReplayReport, StackStatus

router = APIRouter(prefix="/v1", tags=["operations"])


@router.get("/status")
async def get_status(call: CalledForTheStack) -> StackStatus:
    projected = await call.projected()
    position = await call.platform.log.head()
    [(parked, live_runs, live_agents)] = await call.platform.database.fetch(
        "SELECT (SELECT count(*) FROM parked_events),"
        " (SELECT count(*) FROM streams WHERE NOT resting AND starts_with(stream, $1)),"
        " (SELECT count(*) FROM streams WHERE NOT resting AND starts_with(stream, $2))",
        *(f"{RUN}/", f"{AGENT}/"),
    )
    return StackStatus(
        version=__version__,
        position=position,
        lag=position - projected,
        parked=parked,
        live_runs=live_runs,
        live_agents=live_agents,
    )


@router.post("/replay")
async def replay_log(command: Replay, call: CalledForTheStack) -> ReplayReport:
    """Build the read models again. Repeat it, with its `Idempotency-Key`, until it is `done`."""
    return await call.send(command, call.workspace)
