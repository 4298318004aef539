"""Checks that do not depend on each other are all made, so that faults come all at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from relay_proto.errors import Fault, RelayError


class Refusals:
    def __init__(self) -> None:
        self._errors: dict[str, RelayError] = {}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except RelayError as error:
            self._errors.setdefault(str(error), error)

    def raise_any(self) -> None:
        """Several are raised as one, of the first one's kind."""
        match list(self._errors.values()):
            case [only]:
                raise only
            case [first, *_] as errors:
                faults = [
                    f for e in errors for f in e.faults or [Fault(path="", message=e.message)]
                ]
                raise type(first)("The run cannot start until these are mended:", faults)
