"""The log and the router, as a spawner's agents need them: for as long as it takes."""

from contextlib import suppress
from copy import copy
from typing import Any

from relay_domain.agents.commands import EndLife
from relay_domain.agents.state import Agent
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import Answer
from relay_platform.outages import persist
from relay_platform.postgres.outputs import Outputs
from relay_platform.service.process import Platform
from relay_platform.tasks import Tasks
from relay_proto.agents.commands import ReleaseAgent
from relay_proto.agents.values import roster_stream
from relay_proto.content import Content
from relay_proto.errors import AgentEnded, IdempotencyConflict, NotFound
from relay_proto.streams import AnswerT, Command, Origin, Stream, new_id


class Ledger:
    def __init__(self, platform: Platform, runtime: Runtime, node: str) -> None:
        self._platform, self._node = platform, node
        self.runtime = runtime
        self.outputs = Outputs(platform.database)
        self.tasks = Tasks()

    def origin(self, workspace: str) -> Origin:
        id = new_id()
        return Origin(id=id, workspace=workspace, actor=f"spawner:{self._node}", digest=id)

    async def find(self, stream: Stream) -> Agent | None:
        """A copy, since the runtime's own may change."""
        return await persist(lambda: self.runtime.read(stream, copy), "reading an agent")

    async def agent(self, stream: Stream) -> Agent:
        if agent := await self.find(stream):
            return agent
        raise NotFound(f"There is no agent {stream.id}. `relay agents` lists them.")

    async def text(self, content: Content, stream: Stream) -> str:
        blobs = self._platform.blobs
        return (await persist(lambda: blobs.read(stream.workspace, content), "reading")).decode()

    async def record(
        self, command: Command[Any], *streams: Stream, origin: Origin | None = None
    ) -> Answer:
        """Every try has the same id, so a command whose answer was lost counts once."""
        fixed = origin or self.origin(streams[0].workspace)
        return await persist(
            lambda: self.runtime.execute(fixed, command, *streams), type(command).__name__
        )

    async def release(self, stream: Stream, reason: str, origin: Origin | None = None) -> Answer:
        """Its name is free at once, while its process is still being ended."""
        command = ReleaseAgent(agent_id=stream.id, reason=reason)
        return await self.record(command, stream, roster_stream(stream.workspace), origin=origin)

    async def end_life(self, stream: Stream, command: EndLife) -> None:
        """Whether it restarts is fixed for a life, unless it is released, which frees its name."""
        restarts = (await self.agent(stream)).restarts_after(command.exit_code)
        with suppress(AgentEnded, IdempotencyConflict):  # Another spawner was first.
            await self.record(command, stream, *[roster_stream(stream.workspace)] * (not restarts))

    async def ask(self, command: Command[AnswerT], stream: Stream) -> AnswerT:
        origin, bus = self.origin(stream.workspace), self._platform.bus
        answer, _ = await persist(lambda: bus.request(origin, command), command.subject)
        return answer
