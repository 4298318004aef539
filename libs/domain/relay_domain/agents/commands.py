"""What a spawner puts to its own streams. None of these travels on the bus."""

from pydantic import SerializeAsAny

from relay_proto.agents.commands import AgentCommand, Spawned
from relay_proto.agents.events import AgentSpawned, AgentStarted
from relay_proto.streams import Done, Event


class Admit(AgentCommand[Spawned]):
    """For the agent and the roster together, so that a name is never without its agent."""

    spawned: AgentSpawned
    started: AgentStarted | None


class StartLife(AgentCommand[Done]):
    started: AgentStarted


class ReportLife(AgentCommand[Done]):
    """Refused once that life has ended, which tells its spawner to end the process."""

    life: int
    facts: tuple[SerializeAsAny[Event], ...]


class EndLife(AgentCommand[Done]):
    """For the agent, and for the roster too unless it `restarts`."""

    life: int
    lost_with: str | None = None
    """The lease whose end is the only sign of this."""
    exit_code: int | None = None
    reason: str
    screen: str = ""
