"""The events that were emitted to the runs of a `run_dir`, stored as one file each.

`LocalBackend.emit` stores them, and whoever drives or follows a run offers them to the run's `wait`
steps. On the services, the gateway and the orchestrator do these two jobs.
"""

import os
from collections import defaultdict
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

from relay.runs.local.folder import WORKSPACE, RunFolder
from relay_domain.runs.state import Run
from relay_platform.runs.waits import OpenWait, fitting_wait_key, offer_oldest_first, wait_key
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.events.views import PublishReceipt
from relay_proto.runs.commands import CloseWaits, EventOfferResult, OfferEvent

INBOX = ".events"
"""The inbox's folder in `run_dir`. No run's id starts with a dot."""


class _StoredEvent(NamedTuple):
    received_at: datetime
    key: str
    text: str


def store_event(run_dir: Path, event: dict[str, Any]) -> PublishReceipt:
    """Store an event, unless one with the same `source` and `id` is there already."""
    inbox = run_dir / INBOX
    inbox.mkdir(mode=0o700, parents=True, exist_ok=True)
    (inbox / ".gitignore").write_text("*\n")
    key = sha256(jsontext.dump([event["source"], event["id"]]).encode()).hexdigest()[:32]
    with NamedTemporaryFile(dir=inbox, prefix=".") as draft:
        draft.write(jsontext.dump(event | {"time": datetime.now(UTC).isoformat()}).encode())
        draft.flush()
        try:
            os.link(draft.name, inbox / f"{key}.json")
        except FileExistsError:
            return PublishReceipt(stored=0, duplicates=1)
    return PublishReceipt(stored=1, duplicates=0)


async def settle_waits(folder: RunFolder) -> None:
    """Give a run's waits their events, and then time out the waits that are overdue."""
    now = datetime.now(UTC)
    while await _offer_events(folder):
        pass  # A step that has taken an event may have opened the next wait.
    if await folder.read_state(lambda run: run.has_overdue_waits(now)):
        await folder.send(CloseWaits(run_id=folder.run_id, as_of=now))


async def _offer_events(folder: RunFolder) -> bool:
    """Offer the inbox to the waits that are open now. Return whether any event was taken."""
    inbox = folder.path.with_name(INBOX)
    waits, events = await folder.read_state(
        lambda run: (_open_waits(run), _unused_events(run, inbox))
    )
    answers: list[EventOfferResult] = []

    async def offer(event: _StoredEvent, steps: list[str]) -> EventOfferResult:
        command = OfferEvent(
            run_id=folder.run_id,
            steps=tuple(steps),
            key=event.key,
            received_at=event.received_at,
            event=Content(text=event.text),
        )
        answers.append(await folder.send(command))
        return answers[-1]

    await offer_oldest_first(waits, events, offer)
    return any(answer.taken for answer in answers)


def _open_waits(run: Run) -> list[OpenWait]:
    return [
        OpenWait(step, wait_key(WORKSPACE, wait.event, wait.match), opened)
        for opened, (step, wait) in enumerate(run.listening.items())
    ]


def _unused_events(run: Run, inbox: Path) -> dict[str, list[_StoredEvent]]:
    """Return the events since the run's start that it has not taken, by the waits they fit."""
    if run.stop or not run.listening:
        return {}
    path_sets = {frozenset(wait.match) for wait in run.listening.values()}
    events_by_key = defaultdict(list)
    for file in inbox.glob("[!.]*.json"):
        text = file.read_text("utf-8")
        event = Content(text=text).value
        stored = _StoredEvent(datetime.fromisoformat(event["time"]), file.stem, text)
        if stored.key in run.heard or stored.received_at < run.started_at:
            continue
        for paths in path_sets:
            if key := fitting_wait_key(WORKSPACE, event["type"], event, paths):
                events_by_key[key].append(stored)
    return events_by_key
