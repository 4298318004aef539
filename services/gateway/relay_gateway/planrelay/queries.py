"""Reading one Relay straight from the log, and waiting for it to change."""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from relay_domain.planrelay import views
from relay_domain.planrelay.decide import require_relay
from relay_domain.planrelay.state import Relay
from relay_gateway.calls import Call
from relay_platform.tasks import wait_for_signal
from relay_proto.errors import Forbidden, InvalidRequest
from relay_proto.planrelay.seat_views import ContractView, RelayTranscript, TaskView
from relay_proto.planrelay.values import OWNER, RELAY, Participant, autopilot_stream
from relay_proto.planrelay.views import RelayView
from relay_proto.streams import Stream

ResultT = TypeVar("ResultT")

DEFAULT_WAIT_SECONDS = 25


class Place(NamedTuple):
    """A Relay, and who the caller is in it."""

    stream: Stream
    by: Participant


async def locate(call: Call, relay_id: str | None) -> Place:
    if seat := call.seat:
        if relay_id not in (None, seat.stream.id):
            raise Forbidden(f"Your token opens only the Relay {seat.stream.id}.")
        return Place(seat.stream, seat.who)
    if relay_id is None:
        raise InvalidRequest("Your token is the owner's, so name the Relay in `relay_id`.")
    return Place((await call.find(RELAY, relay_id, "`relay planrelay list --all`")).stream, OWNER)


async def ask(
    call: Call, place: Place, query: Callable[[Relay], ResultT], fresh: bool = True
) -> ResultT:
    def as_seated(state: Relay | None) -> ResultT:
        (relay := require_relay(state)).require_seated(place.by)
        return query(relay)

    return await call.gateway.runtime.read(place.stream, as_seated, fresh=fresh)


async def task(call: Call, place: Place) -> TaskView:
    return await ask(call, place, lambda relay: views.task(relay, place.stream.id, place.by.role))


async def contract(call: Call, place: Place, hash: str | None = None) -> ContractView:
    return await ask(call, place, lambda relay: views.contract(relay, place.by.role, hash))


async def transcript(
    call: Call,
    place: Place,
    after: int,
    wait: float,
    until_due: bool,
    since: int | None = None,
    room: int | None = None,
) -> RelayTranscript:
    """It asks Postgres only when it is told of a commit, and once more when its time is up."""
    role, deadline = place.by.role, time.monotonic() + wait
    seen: list[object] = []

    def look(relay: Relay) -> RelayTranscript | None:
        seen.append(views.poll_fingerprint(relay))
        is_over = seen[0] != seen[-1] or time.monotonic() >= deadline
        if is_over or views.has_news(relay, role, after, until_due, since):
            return views.transcript(relay, role, after, room)
        return None

    fresh = not call.seat  # A seat's Relay has just been read, to check its token.
    with call.gateway.watch.signal(place.stream.key) as grown:
        while not (page := await ask(call, place, look, fresh)):
            fresh = not await wait_for_signal(grown, deadline - time.monotonic())
    return page


async def overview(call: Call, place: Place, after_version: int = 0, wait: float = 0) -> RelayView:
    """With its autopilot, which is read first: a stop is never shown beside an older Relay."""
    stream, deadline = place.stream, time.monotonic() + wait
    autopilot = autopilot_stream(stream.workspace, stream.id)
    with call.gateway.watch.signal(stream.key, autopilot.key) as grown:
        while True:
            version, flown = await call.gateway.runtime.read(
                autopilot, lambda state: (state.version, state.view()) if state else (0, None)
            )
            view = await ask(call, place, lambda relay: views.overview(relay, stream))
            view = view.model_copy(update={"version": view.version + version, "autopilot": flown})
            if view.version > after_version or (left := deadline - time.monotonic()) <= 0:
                return view
            await wait_for_signal(grown, left)
