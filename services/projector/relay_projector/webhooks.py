"""Sends events to webhooks: in order, at least once, and to each webhook at its own pace.

The log is the queue. A webhook has only a position in the log, its cursor, so a dead webhook holds
nothing up. One replica at a time sends to a webhook, under a lease.
"""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Literal, NoReturn

from relay_platform.bus.commits import StreamWatch
from relay_platform.log.event_log import EventFilter, load_cloud_event
from relay_platform.outages import OUTAGE_ERRORS, run_every
from relay_platform.postgres.vault import Vault
from relay_platform.service.platform import Platform
from relay_platform.tasks import BackgroundTasks, wait_for_signal
from relay_proto.events.events import WebhookAdded
from relay_proto.events.values import WEBHOOK
from relay_proto.streams import RecordedEvent, Stream, new_id
from relay_proto.subjects import CommitHint

if TYPE_CHECKING:
    from relay_projector.webhook_client import WebhookClient

LONGEST_PAUSE_SECONDS = 300
GATHER_SECONDS = 0.05
"""A sender that is woken waits this long, so that one read of the log brings several events."""
POLL_SECONDS = 5
FEWEST_TRIES = 3
"""How often an event is tried before a refusal makes the sender drop it."""
_REFUSES_THE_EVENT = (413, 422)
"""Not 400 or 415: a receiver with a wrong secret or a wrong parser says that of every event."""

# Gives each webhook a cursor, deletes the cursors of removed webhooks, and leases to the holder $1
# each webhook that it holds already or whose lease has run out.
_RENEW_LEASES = f"""
WITH open AS (
    SELECT stream, position FROM streams JOIN events USING (stream, version)
    WHERE stream > '{WEBHOOK}/' AND stream < '{WEBHOOK}/~' AND NOT closed AND NOT imported
), removed AS (
    DELETE FROM webhook_cursors WHERE stream NOT IN (SELECT stream FROM open)
)
INSERT INTO webhook_cursors AS c (stream, position, holder, held_until)
SELECT stream, position, $1, now() + $2 FROM open ORDER BY stream
ON CONFLICT (stream) DO UPDATE SET holder = $1, held_until = now() + $2
WHERE NOT c.disabled AND (c.holder = $1 OR c.held_until < now())
RETURNING stream
"""
_RECORD_PROGRESS = """
UPDATE webhook_cursors SET
    position = CASE WHEN $4 IN ('again', 'disabled') THEN position ELSE $3 END,
    failures = CASE WHEN $4 = 'again' THEN failures + 1 ELSE 0 END,
    delivered = delivered + ($4 = 'delivered')::integer,
    dropped = dropped + ($4 = 'dropped')::integer,
    disabled = ($4 = 'disabled'),
    last_error = coalesce($5, last_error)
WHERE (stream, holder) = ($1, $2) RETURNING true
"""


def delivery_outcome(
    status: int | None, tries: int
) -> Literal["delivered", "again", "dropped", "disabled"]:
    """Decide what follows a try. `status` is None if no answer came."""
    if status and 200 <= status < 300:
        return "delivered"
    if status == 410:
        return "disabled"
    return "dropped" if status in _REFUSES_THE_EVENT and tries >= FEWEST_TRIES else "again"


def retry_delay(tries: int, asked_for: float = 0) -> float:
    """Return the seconds before the next try: doubling, at least those `asked_for`, and capped."""
    return min(max(0.5 * 2.0 ** min(tries - 1, 20), asked_for), LONGEST_PAUSE_SECONDS)


def parse_retry_after(retry_after: str, now: datetime) -> float:
    """Return the seconds that a `Retry-After` asks for, or 0 if it is no number and no date."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after).replace(tzinfo=UTC) - now).total_seconds()
    except (ValueError, OverflowError):
        return 0


class WebhookSender:
    """Runs one sending task for each webhook whose lease this replica holds."""

    def __init__(self, platform: Platform, vault: Vault, lease_seconds: float) -> None:
        self._platform = platform
        self._vault = vault
        self._lease_seconds = lease_seconds
        self._holder = new_id()
        self._watch = StreamWatch()
        self._tasks = BackgroundTasks()
        self._senders: dict[str, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()

    def on_commit(self, committed: CommitHint) -> None:
        """Wake the tasks that a commit concerns, and notice a new or removed webhook."""
        if self._senders:
            self._watch.on_commit(committed)
        if any(key.startswith(WEBHOOK) for key in committed.resting):
            self._changed.set()

    async def run(self) -> NoReturn:
        """Keep the leases, and the tasks that go with them, until the process ends."""
        await run_every(0, self._renew_leases, "holding webhooks")

    async def _renew_leases(self) -> None:
        lease = timedelta(seconds=self._lease_seconds)
        rows = await self._platform.database.fetch(_RENEW_LEASES, self._holder, lease)
        held = {row["stream"] for row in rows}
        for key, task in list(self._senders.items()):
            if key not in held or task.done():
                self._senders.pop(key).cancel()
        for key in held - self._senders.keys():
            self._senders[key] = self._tasks.start(self._send_all(Stream.of(key)))
        await wait_for_signal(self._changed, self._lease_seconds / 3)

    async def _send_all(self, stream: Stream) -> None:
        """Send one webhook its events until it is disabled or its lease is lost.

        An outage ends the task. The next renewal of the leases starts it again, from the stored
        position.
        """
        # Imported late, since most stacks have no webhook and so need no HTTP client.
        from relay_projector.webhook_client import WebhookClient

        log = self._platform.log
        with suppress(*OUTAGE_ERRORS), self._watch.signal(stream.workspace) as grown:
            [first] = await log.read_stream(stream.key, 0, 1)
            added = WebhookAdded.model_validate_json(first.data)
            event_filter = EventFilter(stream.workspace, types=added.types)
            url = (await self._vault.open(stream.key) or b"").decode()
            position = await self._platform.database.fetchval(
                "SELECT position FROM webhook_cursors WHERE stream = $1", stream.key
            )
            async with WebhookClient(
                url, self._vault.signing_secret(stream, added.nonce)
            ) as client:
                while position is not None:
                    head = await log.head()
                    if position >= head:
                        await wait_for_signal(grown, POLL_SECONDS)
                        await asyncio.sleep(GATHER_SECONDS)
                        continue
                    events, end = await log.read_workspace(event_filter, position, head)
                    for event in events:
                        if not (event.imported or await self._send(stream, client, event)):
                            return
                    position = end if await self._record_progress(stream, end) else None

    async def _send(self, stream: Stream, client: "WebhookClient", event: RecordedEvent) -> bool:
        """Try one event until it is delivered or dropped. Return whether to go on."""
        body = (await load_cloud_event(self._platform.stores, event)).data
        tries = 0
        while True:
            response = await client.post(f"msg_{stream.id}_{event.position}", body)
            tries += 1
            outcome = delivery_outcome(response.status, tries)
            error = None if outcome == "delivered" else response.summary
            if outcome == "dropped":
                error = f"{error} The event at position {event.position} was dropped."
            is_still_held = await self._record_progress(stream, event.position, outcome, error)
            if not is_still_held or outcome == "disabled":
                return False
            if outcome != "again":
                return True
            asked_for = parse_retry_after(response.retry_after, datetime.now(UTC))
            await asyncio.sleep(retry_delay(tries, asked_for))

    async def _record_progress(
        self, stream: Stream, position: int, outcome: str = "passed", error: str | None = None
    ) -> bool:
        """Store an outcome and the position. Return False if the lease has been lost."""
        values = (stream.key, self._holder, position, outcome, error)
        return bool(await self._platform.database.fetchval(_RECORD_PROGRESS, *values))
