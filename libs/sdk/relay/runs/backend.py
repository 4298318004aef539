"""The interface between an `Orchestrator` and the place where its runs live.

`relay.runs.client.RunClient` implements it for the services, and
`relay.runs.local.backend.LocalBackend` for the caller's own process.
"""

import logging
import os
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Protocol

from relay.runs.preparation import PreparedFork, PreparedRun
from relay_proto.content import Content
from relay_proto.errors import InvalidSettings
from relay_proto.events.cloudevents import CloudEvent
from relay_proto.events.views import PublishReceipt
from relay_proto.runs.requests import WaitUntil
from relay_proto.runs.values import DEPTH_VARIABLE
from relay_proto.runs.views import RunDetails, RunResult, StartAnswer

Env = Mapping[str, str] | None
"""The environment values that a caller gives by name, if any."""


class Backend(Protocol):
    """Stores and steers runs. A method that refuses raises a `RelayError`."""

    async def start(
        self, run: PreparedRun, run_id: str | None, env: Env, wait: bool = False
    ) -> StartAnswer:
        """Store a new run. With `wait`, a quick run may come back with its result."""

    async def fork(self, fork: PreparedFork, run_id: str | None, env: Env) -> StartAnswer:
        """Store a new run that is forked from another."""

    async def resume(self, run_id: str, env: Env, max_budget_usd: float | None) -> str:
        """Restart a failed or cancelled run from its checkpoints, and return its id."""

    async def cancel(self, run_id: str) -> str:
        """Ask a run to stop, and return its id without waiting for its processes to end."""

    async def answer(self, run_id: str, step: str | None, answers: Mapping[str, Any]) -> None:
        """Answer an open `ask` step."""

    async def emit(self, event: dict[str, Any]) -> PublishReceipt:
        """Publish a CloudEvent."""

    async def get(self, run_id: str, wait: bool = False, at: int | None = None) -> RunResult:
        """Return the run as it is now, or `at` a version. With `wait`, wait until it rests.

        A run rests when it has ended or paused. Its artifacts are not yet on disk under their
        names.
        """

    async def read(self, run: RunDetails, content: Content) -> bytes:
        """Return the bytes of content that one of the run's events names."""

    async def with_artifacts_if_writable(self, run: RunResult, logger: logging.Logger) -> RunResult:
        """Write the run's artifacts to disk, and return the run with their paths.

        A full disk must not cost the caller the result, so a failure is only logged.
        """

    def events(
        self, run_id: str, after: int = 0, follow: bool = True, until: WaitUntil = "end"
    ) -> AsyncGenerator[CloudEvent, None]:
        """Yield the events after version `after`, once and in order, across any crash."""


def caller_depth() -> int:
    """Return how deeply this process is nested in the steps of runs: 0 outside any step."""
    given = os.environ.get(DEPTH_VARIABLE) or "0"
    if not (given.isdecimal() and len(given) < 5):
        raise InvalidSettings(f"{DEPTH_VARIABLE} is {given!r}. Relay sets it for steps: unset it.")
    return int(given)
