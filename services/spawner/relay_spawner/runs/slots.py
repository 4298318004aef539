"""Decides which attempts a spawner has room for, and when an offer that does not fit comes back.

The worker uses both classes. They do no I/O.
"""

from collections import Counter
from typing import NamedTuple

from relay_platform.bus.jetstream import OFFERED_AGAIN_SECONDS

ONE_SLOT_RESERVED_IN = 16
"""One slot in so many, and at least one, is kept from any single run, for the other runs."""
SHORTEST_DELAY_SECONDS = 0.5
RETURNS_PER_SECOND = 100


class Slot(NamedTuple):
    """The place that one attempt takes. `depth` is 0 for a run that no step started."""

    depth: int
    workspace: str
    run_id: str


class Slots:
    """Counts the slots in use. Each depth of run has `size`, and no run may take all of them.

    A step that waits for a run which it started holds a slot of a lesser depth than that run's. So
    the deepest runs can always go on, and each that ends lets a step above it end.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._max_per_run = max(size - max(size // ONE_SLOT_RESERVED_IN, 1), 1)
        self._by_depth = Counter[int]()
        self._by_run = Counter[Slot]()

    def free(self, depth: int) -> int:
        """Return how many slots are free for runs of this depth."""
        return self._size - self._by_depth[depth]

    def take(self, slot: Slot) -> bool:
        """Take the slot if there is room, and return whether there was."""
        if not self.free(slot.depth) or self._by_run[slot] >= self._max_per_run:
            return False
        self._by_depth[slot.depth] += 1
        self._by_run[slot] += 1
        return True

    def release(self, slot: Slot) -> None:
        """Give back a slot that `take` granted."""
        self._by_depth[slot.depth] -= 1
        self._by_run[slot] -= 1
        if not self._by_run[slot]:
            del self._by_run[slot]


class OfferBackoff:
    """Spaces out the offers that go back to the queue, which delivers them before new ones.

    Without that, the thousands of offers of one large run would keep all others from being seen.
    """

    def __init__(self) -> None:
        self._last_return = float("-inf")

    def delay(self, age: float, now: float) -> float | None:
        """Return the seconds until an offer should come back, or None if it can be dropped.

        It can be dropped if the orchestrator will have made the offer again by then.
        """
        returns_at = max(now + SHORTEST_DELAY_SECONDS, self._last_return + 1 / RETURNS_PER_SECOND)
        if age + returns_at - now > OFFERED_AGAIN_SECONDS:
            return None
        self._last_return = returns_at
        return returns_at - now
