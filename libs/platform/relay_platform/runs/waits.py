"""Matches events to the `wait` steps of a run, and offers them in a fair order.

A wait and each event that fits it have the same key, so matches are found by look-up. The key only
narrows the search: the run's decider has the last word on each offer. The orchestrator uses this
module with events from the log, and the SDK with the events in a `run_dir`.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json

from relay_proto.events.patterns import as_text, value_at
from relay_proto.runs.commands import EventOfferResult

EventT = TypeVar("EventT", bound=tuple[Any, ...])
"""An event, as a tuple that sorts from the oldest to the newest."""

OFFERED_AT_ONCE = 10
"""The most steps in one offer, so that an event costs the same however many steps wait alike."""


class OpenWait(NamedTuple):
    """A step that waits for an event."""

    step: str
    key: str
    opened: int
    """Orders the waits of a run: the wait that opened first takes an event first."""


def wait_key(workspace: str, event_type: str, values: Mapping[str, str]) -> str:
    """Return the key of a wait for an event of this type with these values, by path."""
    return sha256(to_json([workspace, event_type, sorted(values.items())])).hexdigest()[:32]


def fitting_wait_key(
    workspace: str, event_type: str, event: Mapping[str, Any], paths: Iterable[str]
) -> str | None:
    """Return the key of the waits on `paths` that an event fits, or None if it lacks a path."""
    try:
        values = {path: as_text(value_at(event, path)) for path in paths}
    except LookupError:
        return None
    return wait_key(workspace, event_type, values)


async def offer_oldest_first(
    waits: Sequence[OpenWait],
    events_by_key: Mapping[str, Sequence[EventT]],
    offer: Callable[[EventT, list[str]], Awaitable[EventOfferResult]],
) -> set[str]:
    """Offer events to the waits of one run, and return the steps that wait no longer.

    `waits` are in the order in which they opened. `offer` puts one event to some steps of the run.
    """
    key_of_step = {wait.step: wait.key for wait in waits}
    queues: dict[str, dict[str, OpenWait]] = defaultdict(dict)
    for wait in waits:
        queues[wait.key][wait.step] = wait
    keys_of_event: dict[EventT, list[str]] = defaultdict(list)
    for key in queues:
        for event in events_by_key.get(key, ()):
            keys_of_event[event].append(key)

    closed: set[str] = set()
    for event, keys in sorted(keys_of_event.items()):
        while steps := _longest_waiting(queues[key] for key in keys):
            heard = await offer(event, steps)
            newly_closed = set(steps).difference(heard.unheard)
            for step in newly_closed:
                del queues[key_of_step[step]][step]
            closed |= newly_closed
            # If these steps had only timed out, the event goes on to the next in the queue.
            if heard.taken or not newly_closed:
                break
    return closed


def _longest_waiting(queues: Iterable[Mapping[str, OpenWait]]) -> list[str]:
    heads = [wait for queue in queues for wait in islice(queue.values(), OFFERED_AT_ONCE)]
    heads.sort(key=lambda wait: wait.opened)
    return [wait.step for wait in heads[:OFFERED_AT_ONCE]]
