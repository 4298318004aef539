"""Driving one decider, with no store and a clock that the test moves."""

from datetime import UTC, datetime, timedelta

from pydantic import TypeAdapter

from relay_proto.decider import PendingTransition
from relay_proto.streams import decode_event


class Driven:
    def __init__(self, decider):
        self.decider, self.state, self.log = decider, None, []
        self.now = datetime(2026, 1, 1, tzinfo=UTC)

    def do(self, command):
        """The events that it makes. Its answer is then in `answer`."""
        unfolding = PendingTransition(self.decider, self.state, command, self.now)
        unfolding.apply(self.decider.decide(self.state, command, self.now))
        self.state, events = unfolding.finish(), unfolding.events
        self.log += [(event, self.now) for event in events]
        self.answer = self.decider.answer(self.state, command, events)
        return events

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    @property
    def schedule(self):
        return self.decider.schedule(self.state, self.now)

    def survives_storage(self):
        """Whether a replay and a snapshot both give its state."""
        replayed = None
        for event, at in self.log:
            stored = decode_event(event.type, event.schema_version(), event.encode())
            replayed = self.decider.evolve(replayed, stored, at)
        adapter = TypeAdapter(self.decider.state_type)
        snapshot = adapter.dump_json(self.state, by_alias=True, exclude_defaults=True)
        states = (self.state, replayed, adapter.validate_json(snapshot))
        first, *others = (adapter.dump_python(state) for state in states)
        return others == [first, first]
