"""Sends the work that a service's rules defer to a spawner."""

from typing import Any

from relay_platform.bus.client import Bus
from relay_platform.log.deferred_work import DeferredWork
from relay_proto.runs.validators import RunValidators
from relay_proto.streams import Command, Origin


def sent_to_spawners(bus: Bus) -> DeferredWork:
    """For a service whose rules defer validators, which only a spawner may run."""

    async def send(origin: Origin, command: Command[Any]) -> Any:
        assert isinstance(command, RunValidators)
        answer, _ = await bus.request(origin, command, command.validators.pool)
        return answer

    return DeferredWork(send)
