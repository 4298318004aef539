"""The events that were emitted to the runs of a `run_dir`: a file for each."""

import os
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from relay.runs.local.folder import RunFolder
from relay_domain.runs.decide.waits import take_event
from relay_domain.runs.state import Run
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.events.views import PublishReceipt
from relay_proto.runs.commands import CloseWaits, OfferEvent

INBOX = ".events"
"""No run's id starts with a dot."""


def store(run_dir: Path, event: dict[str, Any]) -> PublishReceipt:
    (folder := run_dir / INBOX).mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    key = sha256(jsontext.dump([event["source"], event["id"]]).encode()).hexdigest()[:32]
    with NamedTemporaryFile(dir=folder, prefix=".") as draft:
        draft.write(jsontext.dump(event | {"time": datetime.now(UTC).isoformat()}).encode())
        draft.flush()
        try:
            os.link(draft.name, folder / f"{key}.json")
        except FileExistsError:
            return PublishReceipt(stored=0, duplicates=1)
    return PublishReceipt(stored=1, duplicates=0)


async def attend_to_waits(folder: RunFolder) -> None:
    """Gives a run's waits their events, and then times out those that are overdue."""
    now = datetime.now(UTC)
    while offer := await folder.look(lambda run: _first_offer(run, folder.path.with_name(INBOX))):
        await folder.send(offer)
    if await folder.look(lambda run: run.has_overdue_waits(now)):
        await folder.send(CloseWaits(run_id=folder.run_id, as_of=now))


def _first_offer(run: Run, inbox: Path) -> OfferEvent | None:
    offers = []
    for file in inbox.glob("[!.]*.json") if run.listening else ():
        event = Content(text=file.read_text("utf-8"))
        offer = OfferEvent(
            run_id=run.started.run_id,
            steps=tuple(run.listening),
            key=file.stem,
            received_at=event.value["time"],
            event=event,
        )
        if offer.received_at >= run.started_at and take_event(run, offer):
            offers.append(offer)
    return min(offers, key=lambda offer: offer.received_at, default=None)
