"""What a stack's spawners are working on. It is read from the log, so it needs no service."""

import asyncio
import json
from collections.abc import Collection, Iterable
from typing import Any

import asyncpg

from relay_cli.stack.health import PROBE_SECONDS
from relay_cli.stack.programs import spawner_id
from relay_cli.stack.state import Stack
from relay_platform.outages import OUTAGES
from relay_platform.postgres import database
from relay_platform.postgres.url import DatabaseUrl
from relay_proto.agents import events as agents
from relay_proto.errors import InvalidSettings
from relay_proto.model import Model
from relay_proto.runs import events as runs
from relay_proto.streams import Stream

_BEGINS = (runs.AttemptStarted.type, agents.AgentBusy.type, agents.AgentBlocked.type)
_ENDS = (
    *(runs.AttemptEnded.type, runs.AttemptLost.type),
    *(agents.AgentIdle.type, agents.AgentReady.type, agents.AgentCrashed.type),
)
_DESCRIBES = (agents.AgentSpawned.type, agents.AgentStarted.type)


class Work(Model):
    """A running step, with its run, or an agent that is in a turn."""

    workspace: str
    run_id: str | None = None
    step: str | None = None
    agent: str | None = None

    def __str__(self) -> str:
        what = f"agent {self.agent}" if self.agent else f"step {self.step} of run {self.run_id}"
        return f"{what}, in {self.workspace}"


def running_work(stack: Stack, spawners: Iterable[str]) -> list[Work]:
    """List the work of the named spawners. The list is empty if Postgres does not answer."""
    try:
        events = asyncio.run(_read_events(stack))
    except (*OUTAGES, asyncpg.PostgresError, InvalidSettings):
        return []
    return _unfinished(events, {spawner_id(stack, name) for name in spawners})


async def _read_events(stack: Stack) -> list[asyncpg.Record]:
    connection = await database.open_connection(DatabaseUrl.parse(stack.database_url))
    try:
        return await connection.fetch(
            "SELECT stream, type, data FROM streams JOIN events USING (stream)"
            " WHERE NOT resting AND holders <> '{}' AND type = ANY($1) ORDER BY position",
            [*_BEGINS, *_ENDS, *_DESCRIBES],
            timeout=5 * PROBE_SECONDS,
        )
    finally:
        connection.terminate()


def _unfinished(events: Iterable[asyncpg.Record], nodes: Collection[str]) -> list[Work]:
    agent_facts: dict[Stream, dict[str, Any]] = {}
    begun: dict[tuple[Stream, str | None, int | None], dict[str, Any]] = {}
    for key, kind, data in events:
        stream, fields = Stream.of(key), json.loads(data)
        attempt = (stream, fields.get("step"), fields.get("attempt"))
        if kind in _DESCRIBES:
            agent_facts.setdefault(stream, {}).update(fields)
        elif kind in _BEGINS:
            begun[attempt] = agent_facts.get(stream, fields)
        else:
            begun.pop(attempt, None)
    return [
        Work(workspace=stream.workspace, run_id=stream.id, step=step)
        if step
        else Work(workspace=stream.workspace, agent=facts["name"])
        for (stream, step, _), facts in begun.items()
        if facts.get("node") in nodes
    ]
