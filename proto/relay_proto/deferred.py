"""Lets a pure rule use the result of work that is too slow for a service's event loop.

The rule calls `result_of(work)`. If the result is not there yet, that raises `Deferred`. The
caller of the rule has the work done in another process, and runs the rule again.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Generic, TypeVar, cast, overload

from relay_proto.streams import AnswerT, Command

ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Computation(Generic[ResultT]):
    """A call of a pure, module-level function, with a limit on its CPU time."""

    function: Callable[..., ResultT]
    arguments: tuple[Any, ...]
    """JSON values."""
    cpu_seconds: float
    if_too_slow: ResultT
    """The result, if the call reaches its limit."""

    def run(self) -> ResultT:
        """Make the call in this process, with no limit."""
        return self.function(*self.arguments)


Work = Computation[Any] | Command[Any]
"""A command stands for work that another service does."""


class Deferred(Exception):
    """A rule needs the result of `work`."""

    def __init__(self, work: Work, key: str) -> None:
        super().__init__(f"{type(work).__name__} has no result yet")
        self.work = work
        self.key = key


_results: ContextVar[Mapping[str, Any] | None] = ContextVar("results", default=None)


@contextmanager
def deferring(results: Mapping[str, Any]) -> Iterator[None]:
    """Make `result_of` look in `results`, by the key of each `Deferred` that it has raised."""
    token = _results.set(results)
    try:
        yield
    finally:
        _results.reset(token)


@overload
def result_of(work: Computation[ResultT]) -> ResultT: ...
@overload
def result_of(work: Command[AnswerT]) -> AnswerT: ...
def result_of(work: Work) -> object:
    """Return the result, or raise `Deferred`. Outside `deferring`, a computation runs at once."""
    results = _results.get()
    if results is None and isinstance(work, Computation):
        return work.run()
    key = _key_of(work)
    if results is None or key not in results:
        raise Deferred(work, key)
    return cast(object, results[key])


def _key_of(work: Work) -> str:
    if isinstance(work, Command):
        return sha256(work.encode()).hexdigest()
    parts = (part if isinstance(part, str) else repr(part) for part in work.arguments)
    digests = [sha256(part.encode(errors="surrogatepass")).hexdigest() for part in parts]
    return " ".join([work.function.__qualname__, *digests])
