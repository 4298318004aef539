"""Queries on Relays: read one as its caller may see it, wait for it to change, and list them.

One Relay is read straight from the log, so a wait needs no other service. The list comes from the
read models.
"""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from fastapi import Response

from relay_domain.planrelay import export, views
from relay_domain.planrelay.decide import require_relay
from relay_domain.planrelay.state import Relay
from relay_gateway.calls import Call
from relay_gateway.responses import MARKDOWN, NO_SNIFF
from relay_gateway.sql import next_cursor, where_clause
from relay_platform.postgres.database import Database
from relay_platform.tasks import wait_for_signal
from relay_proto import jsontext
from relay_proto.errors import Forbidden, InvalidRequest
from relay_proto.planrelay.seat_views import ContractView, RelayTranscript, TaskView
from relay_proto.planrelay.values import OWNER, RELAY, Participant, autopilot_stream
from relay_proto.planrelay.views import ExportFormat, RelayPage, RelaySummary, RelayView
from relay_proto.streams import Stream

ResultT = TypeVar("ResultT")

DEFAULT_WAIT_SECONDS = 25


class RelayAccess(NamedTuple):
    """A Relay's stream, and who the caller is in that Relay."""

    stream: Stream
    participant: Participant


async def find_relay(call: Call, relay_id: str | None) -> RelayAccess:
    """Find the Relay that a request is about. A seat's token names its Relay, so needs no id."""
    if seat := call.seat:
        if relay_id not in (None, seat.stream.id):
            raise Forbidden(f"Your token opens only the Relay {seat.stream.id}.")
        return RelayAccess(seat.stream, seat.participant)
    if relay_id is None:
        raise InvalidRequest("Your token is the owner's, so name the Relay in `relay_id`.")
    found = await call.find_stream(RELAY, relay_id, "`relay planrelay list --all`")
    return RelayAccess(found.stream, OWNER)


async def read_relay(
    call: Call, access: RelayAccess, query: Callable[[Relay], ResultT], fresh: bool = True
) -> ResultT:
    """Check that the caller still has its seat, and apply `query` to the Relay's state.

    With `fresh=False`, a cached state is used unless the gateway has heard of a later commit.
    """

    def query_if_seated(state: Relay | None) -> ResultT:
        relay = require_relay(state)
        relay.require_seated(access.participant)
        return query(relay)

    return await call.gateway.runtime.read(access.stream, query_if_seated, fresh=fresh)


async def get_task(call: Call, access: RelayAccess) -> TaskView:
    """Return the caller's task, with what it should do next."""
    role = access.participant.role
    return await read_relay(call, access, lambda relay: views.task(relay, access.stream.id, role))


async def get_contract(call: Call, access: RelayAccess, hash: str | None = None) -> ContractView:
    """Return the contract's revision with this hash, or else the latest."""
    role = access.participant.role
    return await read_relay(call, access, lambda relay: views.contract(relay, role, hash))


async def export_contract(
    call: Call, access: RelayAccess, format: ExportFormat, repo: str | None = None
) -> Response:
    """Return the contract as a document. With `repo`, give only that repository's part."""
    view, contract = await read_relay(
        call, access, lambda relay: export.export_sources(relay, access.stream)
    )
    if format == "json":
        return call.reply(jsontext.dump(export.as_json(view, contract, repo), indent=2).encode())
    return Response(export.as_markdown(view, contract, repo), 200, NO_SNIFF, MARKDOWN)


async def get_transcript(
    call: Call,
    access: RelayAccess,
    after: int,
    wait: float,
    until_due: bool,
    since: int | None = None,
    max_bytes: int | None = None,
) -> RelayTranscript:
    """Return the turns after turn `after`. With none, wait up to `wait` seconds for any change.

    With `until_due`, return at once if it is the caller's turn to act. With `since`, from the last
    answer, return at once if anything has followed that answer. The wait asks Postgres only when it
    hears of a commit, and once more when its time is up.
    """
    role = access.participant.role
    deadline = time.monotonic() + wait
    summaries: list[object] = []

    def transcript_if_ready(relay: Relay) -> RelayTranscript | None:
        summaries.append(views.poll_fingerprint(relay))
        has_changed = summaries[0] != summaries[-1]
        is_late = time.monotonic() >= deadline
        if has_changed or is_late or views.has_news(relay, role, after, until_due, since):
            return views.transcript(relay, role, after, max_bytes)
        return None

    fresh = not call.seat  # A seat's Relay has just been read, to check its token.
    with call.gateway.watch.signal(access.stream.key) as grown:
        while True:
            if transcript := await read_relay(call, access, transcript_if_ready, fresh):
                return transcript
            heard_of_commit = await wait_for_signal(grown, deadline - time.monotonic())
            fresh = not heard_of_commit


async def get_relay(
    call: Call, access: RelayAccess, after_version: int = 0, wait: float = 0
) -> RelayView:
    """Return a Relay with its autopilot, waiting up to `wait` seconds for a later version.

    The view's version is the sum of the two streams' versions.
    """
    stream = access.stream
    autopilot = autopilot_stream(stream.workspace, stream.id)
    deadline = time.monotonic() + wait
    with call.gateway.watch.signal(stream.key, autopilot.key) as grown:
        while True:
            # The autopilot is read first, so that its stop is never shown beside an older Relay.
            autopilot_version, autopilot_view = await call.gateway.runtime.read(
                autopilot, lambda state: (state.version, state.view()) if state else (0, None)
            )
            view = await read_relay(call, access, lambda relay: views.overview(relay, stream))
            version = view.version + autopilot_version
            remaining = deadline - time.monotonic()
            if version > after_version or remaining <= 0:
                return view.model_copy(update={"version": version, "autopilot": autopilot_view})
            await wait_for_signal(grown, remaining)


async def list_relays(
    database: Database, workspace: str | None, status: str | None, before: int | None, limit: int
) -> RelayPage:
    """Return a page of Relays, newest first. A `workspace` of None means all workspaces."""
    condition, arguments = where_clause(
        {"workspace =": workspace, "status =": status, "position <": before}
    )
    rows = await database.fetch(
        "SELECT *, (SELECT count(*) FROM relay_turns t WHERE t.stream = relays.stream) AS turns"
        f" FROM relays WHERE {condition} ORDER BY position DESC LIMIT {limit + 1}",
        *arguments,
    )
    return RelayPage(
        relays=[RelaySummary(**row) for row in rows[:limit]],
        next_cursor=next_cursor(rows, limit, "position"),
    )
