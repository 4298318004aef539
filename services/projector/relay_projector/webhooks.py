"""Sending events to webhooks: in order, at least once, and each target at its own pace.

The log is the queue. A target has only a position in it, so a dead one holds nothing up.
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

LONGEST_PAUSE_SECONDS, GATHER_SECONDS, POLL_SECONDS = 300, 0.05, 5
FEWEST_TRIES = 3
_REFUSES_THE_EVENT = (413, 422)
"""Not 400 or 415: a receiver with a wrong secret or a wrong parser says that of every event."""

_HOLD = f"""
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
_NOTE = """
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
    """Decide what follows a try. `status` is None when no answer came."""
    if status and 200 <= status < 300:
        return "delivered"
    if status == 410:
        return "disabled"
    return "dropped" if status in _REFUSES_THE_EVENT and tries >= FEWEST_TRIES else "again"


def retry_delay(tries: int, asked_for: float = 0) -> float:
    return min(max(0.5 * 2.0 ** min(tries - 1, 20), asked_for), LONGEST_PAUSE_SECONDS)


def parse_retry_after(retry_after: str, now: datetime) -> float:
    """`Retry-After` holds seconds, or a date. Anything else asks for nothing."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after).replace(tzinfo=UTC) - now).total_seconds()
    except (ValueError, OverflowError):
        return 0


class WebhookSender:
    """Each is sent by one replica, which holds it under a lease."""

    def __init__(self, platform: Platform, vault: Vault, lease_seconds: float) -> None:
        self._platform, self._vault, self._lease_seconds = platform, vault, lease_seconds
        self._holder, self._watch, self._tasks = new_id(), StreamWatch(), BackgroundTasks()
        self._senders: dict[str, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()

    def on_commit(self, committed: CommitHint) -> None:
        if self._senders:
            self._watch.on_commit(committed)
        if any(key.startswith(WEBHOOK) for key in committed.resting):
            self._changed.set()

    async def run(self) -> NoReturn:
        await run_every(0, self._hold, "holding webhooks")

    async def _hold(self) -> None:
        lease = timedelta(seconds=self._lease_seconds)
        held = {row[0] for row in await self._platform.database.fetch(_HOLD, self._holder, lease)}
        for key in [key for key, task in self._senders.items() if key not in held or task.done()]:
            self._senders.pop(key).cancel()
        for key in held - self._senders.keys():
            self._senders[key] = self._tasks.start(self._send_all(Stream.of(key)))
        await wait_for_signal(self._changed, self._lease_seconds / 3)

    async def _send_all(self, stream: Stream) -> None:
        """After an outage it is started again, from its stored position."""
        from relay_projector.webhook_client import WebhookClient  # Most stacks need no HTTP client.

        log = self._platform.log
        with suppress(*OUTAGE_ERRORS), self._watch.signal(stream.workspace) as grown:
            [first] = await log.read_stream(stream.key, 0, 1)
            added = WebhookAdded.model_validate_json(first.data)
            choice = EventFilter(stream.workspace, types=added.types)
            url = (await self._vault.open(stream.key) or b"").decode()
            position = await self._platform.database.fetchval(
                "SELECT position FROM webhook_cursors WHERE stream = $1", stream.key
            )
            async with WebhookClient(
                url, self._vault.signing_secret(stream, added.nonce)
            ) as target:
                while position is not None:
                    if position >= (head := await log.head()):
                        await wait_for_signal(grown, POLL_SECONDS)
                        await asyncio.sleep(GATHER_SECONDS)
                        continue
                    events, end = await log.read_workspace(choice, position, head)
                    for event in events:
                        if not (event.imported or await self._send(stream, target, event)):
                            return
                    position = end if await self._note(stream, end) else None

    async def _send(self, stream: Stream, target: "WebhookClient", event: RecordedEvent) -> bool:
        """Whether to go on with the next."""
        body, tries = (await load_cloud_event(self._platform.stores, event)).data, 0
        while True:
            status, said, retry_after = await target.post(f"msg_{stream.id}_{event.position}", body)
            outcome = delivery_outcome(status, tries := tries + 1)
            error = None if outcome == "delivered" else said
            if outcome == "dropped":
                error = f"{said} The event at position {event.position} was dropped."
            if (
                not await self._note(stream, event.position, outcome, error)
                or outcome == "disabled"
            ):
                return False
            if outcome != "again":
                return True
            await asyncio.sleep(
                retry_delay(tries, parse_retry_after(retry_after, datetime.now(UTC)))
            )

    async def _note(
        self, stream: Stream, position: int, outcome: str = "passed", error: str | None = None
    ) -> bool:
        """False if another replica has it now."""
        values = (stream.key, self._holder, position, outcome, error)
        return bool(await self._platform.database.fetchval(_NOTE, *values))
