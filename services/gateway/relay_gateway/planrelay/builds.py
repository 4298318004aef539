"""Keeping a run of `relay planrelay implement` from going on without the owner's authorization."""

from relay_domain.planrelay.build_flow import Mandate
from relay_gateway.calls import Call
from relay_proto.errors import NotAuthorized
from relay_proto.planrelay.values import relay_stream
from relay_proto.runs.events import RunStarted
from relay_proto.streams import Stream


async def require_mandate(call: Call, run: Stream) -> None:
    """Refuse, before any cost, to resume or fork a build that would only be cancelled again."""
    [first] = await call.platform.log.read_stream(run.key, 0, 1)
    started = first.event()
    if not (isinstance(started, RunStarted) and (mandate := Mandate.of(started))):
        return
    relay = relay_stream(run.workspace, mandate.relay_id)
    if reason := await call.gateway.runtime.read(relay, mandate.why_withdrawn):
        raise NotAuthorized(
            f"{reason} This run goes on only once its contract is agreed and authorized: "
            f"`relay planrelay authorize {mandate.relay_id} --implement "
            f"--hash {mandate.short_hash}`."
        )
