"""Lets spawners finish their steps and turns before `relay down` or `relay up` stops them.

The supervisor and every other process keep running meanwhile, so a step can still use the stack.
What the spawners are working on is read straight from the log, which needs no service.
"""

import asyncio
import json
import math
import os
import signal
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import asyncpg
import psutil

from relay_cli.stack import processes
from relay_cli.stack.health import PROBE_SECONDS
from relay_cli.stack.layout import StackLayout
from relay_cli.stack.plan import SPAWNER, service_of
from relay_cli.stack.programs import spawner_id
from relay_cli.stack.state import Stack
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.postgres import database
from relay_platform.postgres.url import DatabaseUrl
from relay_platform.service.settings import DRAIN_SECONDS
from relay_proto import is_newer
from relay_proto.agents.events import (
    AgentBlocked,
    AgentBusy,
    AgentCrashed,
    AgentIdle,
    AgentReady,
    AgentSpawned,
    AgentStarted,
)
from relay_proto.errors import InvalidSettings, StackError
from relay_proto.model import Model
from relay_proto.runs.events import AttemptEnded, AttemptLost, AttemptStarted
from relay_proto.streams import Stream

_WORK_BEGINS = (AttemptStarted.type, AgentBusy.type, AgentBlocked.type)
_WORK_ENDS = (
    AttemptEnded.type,
    AttemptLost.type,
    AgentIdle.type,
    AgentReady.type,
    AgentCrashed.type,
)
_AGENT_FACTS = (AgentSpawned.type, AgentStarted.type)

_POLL_SECONDS = 0.02
_FIRST_VERSION_WITH_SIGUSR1 = "0.2.0"
"""From this release on, SIGUSR1 drains a spawner with no time limit of its own."""

Spawners = Mapping[str, psutil.Process]


class RunningWork(Model):
    """A step that is running, with its run, or an agent that is in a turn."""

    workspace: str
    run_id: str | None = None
    step: str | None = None
    agent: str | None = None

    def __str__(self) -> str:
        what = f"agent {self.agent}" if self.agent else f"step {self.step} of run {self.run_id}"
        return f"{what}, in {self.workspace}"


def running_work(stack: Stack, spawners: Iterable[str]) -> list[RunningWork]:
    """List the work of the named spawners. The list is empty if Postgres does not answer."""
    try:
        events = asyncio.run(_read_events(stack))
    except (*OUTAGE_ERRORS, asyncpg.PostgresError, InvalidSettings):
        return []
    return _unfinished_work(events, {spawner_id(stack, name) for name in spawners})


async def _read_events(stack: Stack) -> list[asyncpg.Record]:
    """Read the events that begin and end work, from the streams that a spawner holds."""
    connection = await database.open_connection(DatabaseUrl.parse(stack.database_url))
    try:
        return await connection.fetch(
            "SELECT stream, type, data FROM streams JOIN events USING (stream)"
            " WHERE NOT resting AND holders <> '{}' AND type = ANY($1) ORDER BY position",
            [*_WORK_BEGINS, *_WORK_ENDS, *_AGENT_FACTS],
            timeout=5 * PROBE_SECONDS,
        )
    finally:
        connection.terminate()


def _unfinished_work(events: Iterable[asyncpg.Record], nodes: Collection[str]) -> list[RunningWork]:
    """Return the attempts and turns that have begun on one of the `nodes`, and have not ended."""
    agent_facts: dict[Stream, dict[str, Any]] = {}
    begun: dict[tuple[Stream, str | None, int | None], dict[str, Any]] = {}
    for key, event_type, data in events:
        stream = Stream.of(key)
        fields = json.loads(data)
        attempt = (stream, fields.get("step"), fields.get("attempt"))  # A turn has only its stream.
        if event_type in _AGENT_FACTS:
            agent_facts.setdefault(stream, {}).update(fields)
        elif event_type in _WORK_BEGINS:
            begun[attempt] = agent_facts.get(stream, fields)
        else:
            begun.pop(attempt, None)
    work = []
    for (stream, step, _), facts in begun.items():
        if facts.get("node") not in nodes:
            continue
        if step:
            work.append(RunningWork(workspace=stream.workspace, run_id=stream.id, step=step))
        else:
            work.append(RunningWork(workspace=stream.workspace, agent=facts["name"]))
    return work


@dataclass
class Drain:
    """How one command waits for running work before it stops spawners."""

    notify: Callable[[str], None]
    now: bool = False
    """Do not wait at all."""
    attended: bool = False
    """A person is at the terminal and can press Ctrl-C, so the wait has no time limit."""
    cut: list[RunningWork] = field(default_factory=list)
    """Afterwards, the work that was cut off before it had finished."""

    @contextmanager
    def stopping_spawners(self, layout: StackLayout, keep: Collection[str] = ()) -> Iterator[None]:
        """Drain each spawner except those in `keep`. None is restarted until the block ends."""
        running = processes.find_all(layout)
        spawners = {
            name: process
            for name, process in running.items()
            if service_of(name) == SPAWNER and name not in keep
        }
        with ExitStack() as holds:
            stack = _find_stack(layout) if spawners else None
            if stack:
                for process in running.values():
                    processes.send_signal(process, signal.SIGCONT)  # A drain needs them all awake.
                if not self.now:
                    with suppress(OSError):  # A full disk must not keep the stack from stopping.
                        for name in spawners:
                            holds.enter_context(layout.holding_restart(name))
                    self._wait(stack, spawners)
                self._record_cut_work(stack, spawners)
            yield

    def end_other_drains(self, layout: StackLayout) -> None:
        """Stop the spawners that another command waits for, so that it frees the home's lock."""
        running = processes.find_all(layout)
        draining = {name: running[name] for name in running if layout.is_restart_held(name)}
        stack = _find_stack(layout) if draining else None
        if stack:
            self._record_cut_work(stack, draining)
            for process in draining.values():
                processes.send_signal(process, signal.SIGINT)

    def _wait(self, stack: Stack, spawners: Spawners) -> None:
        """Tell the spawners to drain, and wait until they exit, the time is up, or Ctrl-C."""
        spawner_seconds = max(map(_drain_seconds_of, spawners.values()))
        seconds = _drain_seconds(os.environ, default=spawner_seconds)
        is_older = is_newer(_FIRST_VERSION_WITH_SIGUSR1, than=stack.plan.version)
        if is_older:
            # An older spawner cuts its work off at its own deadline, so stop waiting just before.
            seconds = min(seconds, max(spawner_seconds - 1, 0))
        for process in spawners.values():
            processes.send_signal(process, signal.SIGTERM if is_older else signal.SIGUSR1)

        with suppress(KeyboardInterrupt):
            work = running_work(stack, spawners)
            if work and self.attended and not is_older:
                seconds = math.inf
                self._list_work("Waiting for this to finish. Ctrl-C cuts it off:", work)
            elif work:
                self._list_work(f"Waiting up to {seconds:g} s for this to finish:", work)
            deadline = time.monotonic() + seconds
            while any(map(processes.is_alive, spawners.values())) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)

    def _record_cut_work(self, stack: Stack, spawners: Spawners) -> None:
        """Add the work of the spawners that are still alive to `cut`, and tell the user."""
        alive = [name for name, process in spawners.items() if processes.is_alive(process)]
        work = running_work(stack, alive) if alive else []
        if work:
            self.cut += work
            self._list_work("Cutting this off before it has finished:", work)

    def _list_work(self, heading: str, work: list[RunningWork]) -> None:
        self.notify("\n  ".join([heading, *map(str, work)]))


def _find_stack(layout: StackLayout) -> Stack | None:
    try:
        return Stack.find(layout.home)
    except StackError:
        return None  # A damaged file must not keep `relay down` from stopping the processes.


def _drain_seconds_of(spawner: psutil.Process) -> float:
    """Return the drain time that a running spawner was started with."""
    try:
        return _drain_seconds(spawner.environ(), default=DRAIN_SECONDS)
    except (psutil.Error, InvalidSettings):
        return DRAIN_SECONDS


def _drain_seconds(environment: Mapping[str, str], default: float) -> float:
    text = environment.get("RELAY_DRAIN_SECONDS")
    with suppress(ValueError):
        seconds = float(text or default)
        if seconds >= 0:
            return seconds
    raise InvalidSettings(f"RELAY_DRAIN_SECONDS takes a number of seconds, not {text!r}.")
