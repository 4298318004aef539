"""How a spawner gets an agent's events into the log."""

from unittest.mock import Mock

import pytest

from relay_proto.agents.events import ConversationBegan
from relay_spawner.agents.store import EventBuffer


@pytest.mark.parametrize("bad", [{0}, {57}, {99, 100}])
async def test_a_bad_event_costs_no_other_its_place_in_the_log(bad, monkeypatch):
    stored = []
    logger = Mock()
    monkeypatch.setattr("relay_spawner.agents.store.logger", logger)

    async def append(events):
        numbers = [int(event.conversation_id) for event in events]
        if bad.intersection(numbers):
            raise ValueError("It cannot be stored.")
        stored.extend(numbers)

    buffer = EventBuffer(append, on_given_up=pytest.fail)
    for number in range(150):
        buffer.add(ConversationBegan(conversation_id=str(number)))
    await buffer.flush()
    assert stored == [number for number in range(150) if number not in bad]
    assert logger.exception.call_count == len(bad)
