"""Where runs live: on the services, or in this process."""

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


class Backend(Protocol):
    async def start(
        self, run: PreparedRun, run_id: str | None, env: Env, wait: bool = False
    ) -> StartAnswer:
        """With `wait`, a run that is quick may come back with its result."""

    async def fork(self, fork: PreparedFork, run_id: str | None, env: Env) -> StartAnswer: ...

    async def resume(self, run_id: str, env: Env, max_budget_usd: float | None) -> str: ...

    async def cancel(self, run_id: str) -> str: ...

    async def answer(self, run_id: str, step: str | None, answers: Mapping[str, Any]) -> None: ...

    async def emit(self, event: dict[str, Any]) -> PublishReceipt: ...

    async def get(self, run_id: str, wait: bool = False, at: int | None = None) -> RunResult:
        """The run now, at a version, or once it has ended or paused."""

    async def read(self, run: RunDetails, content: Content) -> bytes:
        """The bytes of what one of its events names."""

    async def with_artifacts_if_writable(self, run: RunResult, logger: logging.Logger) -> RunResult:
        """With its artifacts on disk. A full disk must not cost the caller the result."""

    def events(
        self, run_id: str, after: int = 0, follow: bool = True, until: WaitUntil = "end"
    ) -> AsyncGenerator[CloudEvent, None]:
        """Each event once, and in order, whatever crashes in between."""


def caller_depth() -> int:
    """Return the depth of a run that this process starts: 0, unless the process is a step's."""
    given = os.environ.get(DEPTH_VARIABLE) or "0"
    if not (given.isdecimal() and len(given) < 5):
        raise InvalidSettings(f"{DEPTH_VARIABLE} is {given!r}. Relay sets it for steps: unset it.")
    return int(given)
