"""Talking to the orchestrator, for as long as it takes."""

from dataclasses import dataclass

from relay_platform.bus.client import Bus
from relay_platform.outages import persist
from relay_proto.streams import AnswerT, Command, Origin, new_id


@dataclass(frozen=True)
class Orchestrator:
    bus: Bus
    node: str

    async def ask(
        self, command: Command[AnswerT], workspace: str, traceparent: str | None = None
    ) -> AnswerT:
        """Every try has the same id, so a claim whose answer was lost is not lost with it."""
        origin = Origin(
            id=new_id(), workspace=workspace, actor=f"spawner:{self.node}", traceparent=traceparent
        )
        answer, _ = await persist(lambda: self.bus.request(origin, command), command.subject)
        return answer
