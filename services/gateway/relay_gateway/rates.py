"""The limits on how often. Each replica counts for itself."""

from collections import Counter
from dataclasses import dataclass, field

from relay_proto.errors import RateLimited, TooManyFailures
from relay_proto.limits import limits

MOST_KEYS = 100_000


@dataclass
class Window:
    seconds: int
    number: int = 0
    counts: Counter[str] = field(default_factory=Counter)

    def count(self, key: str, now: float) -> int:
        """How often `key` has come in this window. Past so many keys, the rest share one count."""
        if (number := int(now // self.seconds)) != self.number:
            self.number, self.counts = number, Counter()
        key = key if key in self.counts or len(self.counts) < MOST_KEYS else ""
        self.counts[key] += 1
        return self.counts[key]


class Rates:
    def __init__(self) -> None:
        self._requests, self._failures = Window(1), Window(60)

    def admit(self, credential: str, now: float) -> None:
        if self._requests.count(credential, now) > limits().requests_per_second:
            limit = limits().cite("requests_per_second")
            raise RateLimited(f"This token's requests in one second are over {limit}. Try again.")

    def after_failure(self, address: str, now: float) -> TooManyFailures | None:
        """Asked only once a credential has proved wrong, so it never holds up a right one."""
        if self._failures.count(address, now) <= limits().failed_sign_ins:
            return None
        return TooManyFailures(
            "That credential is wrong, and this address's wrong ones in a minute are over "
            f"{limits().cite('failed_sign_ins')}. A right one still works."
        )
