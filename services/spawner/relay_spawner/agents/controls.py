"""What a person does with an agent's terminal."""

from collections import deque
from contextlib import suppress

from relay_platform.log.stores import Answer
from relay_platform.tasks import until_set
from relay_proto.agents.commands import (
    AgentCommand,
    InterruptAgent,
    NoteTools,
    ReadScreen,
    ReadTerminal,
    ResizeTerminal,
    SaveOutput,
    StopAgent,
    WriteKeys,
)
from relay_proto.agents.values import agent_stream
from relay_proto.agents.views import ScreenView, TerminalPiece
from relay_proto.errors import Unavailable
from relay_proto.streams import AnswerT, Done, Origin
from relay_spawner.agents.host import Host
from relay_spawner.agents.incarnation import Life

PATIENCE_SECONDS = 1.5
"""Under the bus's timeout."""


class Controls:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._done: deque[tuple[str, str]] = deque(maxlen=1024)

    async def write(self, origin: Origin, command: WriteKeys) -> Answer:
        """A request that comes again is not typed again."""
        if (request := (command.agent_id, origin.id)) not in self._done:
            self._life(origin, command).session.write(command.keys)
            self._done.append(request)
        return Answer.of(Done())

    async def resize(self, origin: Origin, command: ResizeTerminal) -> Answer:
        self._life(origin, command).session.resize(command.size)
        return Answer.of(Done())

    async def interrupt(self, origin: Origin, command: InterruptAgent) -> Answer:
        await self._life(origin, command).session.interrupt()
        return Answer.of(Done())

    async def note_tools(self, origin: Origin, command: NoteTools) -> Answer:
        self._life(origin, command).session.got_tools()
        return Answer.of(Done())

    async def stop(self, origin: Origin, command: StopAgent) -> Answer:
        with suppress(Unavailable):
            self._life(origin, command).stop("It was released.")
        return Answer.of(Done())

    async def screen(self, origin: Origin, query: ReadScreen) -> Answer:
        return Answer.of(ScreenView(text=self._life(origin, query).screen()))

    async def terminal(self, origin: Origin, query: ReadTerminal) -> Answer:
        life = self._life(origin, query)
        if query.offset == life.tape.written:
            await until_set(life.tape.grown, PATIENCE_SECONDS)
        data = None if query.offset is None else life.tape.since(query.offset)
        piece = TerminalPiece(
            data=life.session.snapshot() if data is None else data,
            next_offset=life.tape.written,
            size=life.session.size,
        )
        return Answer.of(piece)

    async def save_output(self, origin: Origin, command: SaveOutput) -> Answer:
        await self._life(origin, command).tape.save()
        return Answer.of(Done())

    def _life(self, origin: Origin, command: AgentCommand[AnswerT]) -> Life:
        if life := self._host.life_of(agent_stream(origin.workspace, command.agent_id)):
            return life
        raise Unavailable("The agent's process has only just started, or ended. Try again.")
