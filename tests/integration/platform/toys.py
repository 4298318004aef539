"""A toy domain, the tally, and the few helpers that these tests share."""

import asyncio
import inspect
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import Append, StreamChange
from relay_proto.content import Content
from relay_proto.decider import Decider, StreamSchedule, Wake
from relay_proto.errors import InvalidRequest
from relay_proto.model import Model
from relay_proto.streams import Command, Event, Origin, Stream, new_id
from relay_proto.traces import traceparent_or_new

WORKSPACE = "shop"
A, B, C = (Stream("tally", name, WORKSPACE) for name in "abc")


class Total(Model):
    total: int


class Add(Command[Total]):
    amount: int = 1
    times: int = 1


class Record(Command[Total]):
    """Appends the event that it carries."""

    event: Any


class Added(Event):
    type = "toy.added"
    amount: int = 1


class Noted(Event):
    type = "toy.noted"
    value: Any = None
    content: Content | None = None

    def contents(self):
        return (self.content,)


class Needed(Event):
    """Replaces what the tally needs from outside."""

    type = "toy.needed"
    wake_at: datetime | None = None
    holders: tuple[str, ...] = ()
    closed: bool = False


class Rang(Event):
    type = "toy.rang"


@dataclass
class Tally:
    total: int = 0
    rings: int = 0
    needs: Needed | None = None


class Tallies(Decider[Tally]):
    """A total that never goes below zero. Like the real deciders, it changes its state in place."""

    category = "tally"
    state_type = Tally
    evolved = 0

    def decide(self, state, command, now):
        state = state or Tally()
        match command:
            case Add() if state.total + command.amount * command.times < 0:
                raise InvalidRequest(f"There is only {state.total}.")
            case Add():
                return [Added(amount=command.amount)] * command.times
            case Record():
                return [command.event]
            case Wake() if (at := self.schedule(state, now).wake_at) and at <= now:
                return [Rang()]
        return []

    def evolve(self, state, event, at):
        self.evolved += 1
        state = state or self.state_type()
        match event:
            case Added():
                state.total += event.amount
            case Needed():
                state.needs = event
            case Rang():
                state.rings, state.needs = state.rings + 1, None
        return state

    def answer(self, state, command, events):
        return Total(total=state.total)

    def schedule(self, state, now):
        needs = state.needs or Needed()
        return StreamSchedule(needs.wake_at, needs.holders, needs.closed)


def runtime_on(platform, decider=None, after_commit=None):
    deciders = [decider or Tallies()]
    return Runtime(deciders, platform.stores, after_commit)


def origin(id=None, **fields):
    return Origin(**{"id": id or new_id(), "workspace": WORKSPACE, "actor": "owner", **fields})


async def add(runtime, stream, amount=1, times=1, id=None):
    answer = await runtime.execute(origin(id), Add(amount=amount, times=times), stream)
    return Total.model_validate_json(answer.body).total


async def record(runtime, stream, event, **fields):
    return await runtime.execute(origin(**fields), Record(event=event), stream)


async def total(runtime, stream):
    return await runtime.read(stream, lambda tally: tally and tally.total)


def appending(stream, *events, at=0, id=None):
    changes = [StreamChange(stream.key, at, events)]
    return Append(origin(id), "digest", b"{}", traceparent_or_new(), datetime.now(UTC), changes)


async def insert_event(database, stream, version, kind, data, schema=1, imported=False):
    """A row that this release would not write."""
    await database.execute(
        "INSERT INTO events (position, stream, version, type, schema_version, time, command_id,"
        " actor, traceparent, imported, data) SELECT coalesce(max(position), 0) + 1,"
        " $1, $2, $3, $4, now(), 'id', 'owner', $5, $6, $7 FROM events",
        *(stream.key, version, kind, schema, traceparent_or_new(), imported, data),
    )


async def column(database, query, *arguments):
    return [row[0] for row in await database.fetch(query, *arguments)]


async def eventually(check, seconds=15):
    async with asyncio.timeout(seconds):
        while True:
            result = check()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(0.01)
