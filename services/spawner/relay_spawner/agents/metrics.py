"""What a spawner logs and counts of each commit to an agent's stream."""

from collections.abc import Sequence

from relay_domain.agents.state import AgentState
from relay_platform.logging import logger
from relay_platform.metrics import count_spend
from relay_proto.agents.events import AgentStarted, IncarnationEnded, TurnEnded
from relay_proto.streams import Event, Stream


def record_commit(stream: Stream, agent: AgentState, events: Sequence[Event]) -> None:
    """Count the spend of each turn that ended, and log the start and end of each process."""

    def log_event(message: str, **facts: object) -> None:
        logger.info(message, stream=stream.key, traceparent=agent.spawned.span(stream.id), **facts)

    for event in events:
        match event:
            case TurnEnded():
                count_spend(event.spend)
            case AgentStarted():
                log_event("an agent's process starts", life=event.life)
            case IncarnationEnded():
                log_event("an agent's process ended", life=event.life, exit_code=event.exit_code)
