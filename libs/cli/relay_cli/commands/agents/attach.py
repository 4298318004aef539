"""`relay attach`."""

import asyncio
import os
import signal
from contextlib import suppress

from relay.agents.client import AgentClient, require_reached
from relay.caller import open_caller
from relay_cli import raw_terminal
from relay_cli.flags import AgentArgument, JsonFlag, WorkspaceFlag
from relay_cli.raw_terminal import DETACH_KEY, STDIN, STDOUT
from relay_cli.terminal import err, logger, plain, print_json
from relay_proto.errors import AgentEnded, InvalidRequest

LAST_KEYS_SECONDS = 2
"""How long a detach waits for the keys before it to be sent."""
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


async def attach(
    name: AgentArgument, /, *, workspace: WorkspaceFlag = None, json: JsonFlag = False
) -> int:
    """Use an agent's terminal as your own. Ctrl-] detaches, and the agent goes on."""
    if not (os.isatty(STDIN) and os.isatty(STDOUT)):
        raise InvalidRequest("Attaching needs a terminal. `relay screen NAME` prints its screen.")
    async with open_caller(workspace, logger) as caller:
        client = AgentClient(caller)
        agent = await client.get(name)
        if agent.ended_at:
            require_reached(agent, "ready", None)
        if agent.runtime == "guest":
            raise InvalidRequest(f"{agent.name} is a guest, so Relay does not have its terminal.")
        err.print(f"Attaching to {agent.name}. {DETACH_KEY} detaches.", style="dim")
        try:
            code = await _Attachment(client, agent.id).run()
        except AgentEnded:
            code, agent = 0, await client.wait(agent.id, "exit", LAST_KEYS_SECONDS)
            err.print(plain(f"{agent.name} has ended. {agent.reason or ''}".rstrip()))
        else:
            with suppress(OSError):  # After a hang-up, there is nobody to tell.
                err.print(f"Detached. {agent.name} goes on.")
    if json:
        print_json({"id": agent.id, "name": agent.name, "ended": bool(agent.ended_at)})
    return code


class _Attachment:
    def __init__(self, client: AgentClient, agent_id: str) -> None:
        self._client, self._agent_id = client, agent_id
        self._loop = asyncio.get_running_loop()
        self._keys: asyncio.Queue[bytes] = asyncio.Queue()
        self._resized = asyncio.Event()
        self._left: asyncio.Future[int] = self._loop.create_future()

    async def run(self) -> int:
        """Until the user leaves. Gives the exit code."""
        self._loop.add_signal_handler(signal.SIGWINCH, self._resized.set)
        for number in _ENDING:
            self._loop.add_signal_handler(number, self._leave, 128 + number)
        await self._resize()
        with raw_terminal.raw_terminal():
            self._loop.add_reader(STDIN, self._read_keys)
            work = [self._show_output(), self._send_keys(), self._follow_size()]
            tasks = [asyncio.create_task(each) for each in work]
            try:
                return await self._until_left(tasks)
            finally:
                self._loop.remove_reader(STDIN)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _until_left(self, tasks: "list[asyncio.Task[None]]") -> int:
        waits: list[asyncio.Future[object]] = [self._left, *tasks]  # type: ignore[list-item]
        done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        if not self._left.done():
            done.pop().result()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._keys.join(), LAST_KEYS_SECONDS)
        return self._left.result()

    def _leave(self, code: int) -> None:
        self._loop.remove_reader(STDIN)
        if not self._left.done():
            self._left.set_result(code)

    def _read_keys(self) -> None:
        try:
            typed = os.read(STDIN, 65536)
        except OSError:
            typed = b""
        keys, detaches = raw_terminal.split_at_detach(typed)
        if keys:
            self._keys.put_nowait(keys)
        if detaches or not typed:
            self._leave(0 if typed else 128 + signal.SIGHUP)

    async def _send_keys(self) -> None:
        """One request at a time, to keep their order. What is typed meanwhile goes as one."""
        while True:
            pieces = [await self._keys.get()]
            pieces += [self._keys.get_nowait() for _ in range(self._keys.qsize())]
            with suppress(AgentEnded):  # The output says so, after its last piece.
                await self._client.write(self._agent_id, b"".join(pieces))
            for _ in pieces:
                self._keys.task_done()

    async def _show_output(self) -> None:
        piece = await self._client.terminal(self._agent_id, None)
        data = raw_terminal.with_hint(piece.data, piece.size.columns)
        while True:
            try:
                raw_terminal.show(data)
            except OSError:
                self._leave(128 + signal.SIGHUP)
            piece = await self._client.terminal(self._agent_id, piece.next_offset)
            data = piece.data

    async def _follow_size(self) -> None:
        while await self._resized.wait():
            self._resized.clear()
            with suppress(AgentEnded):
                await self._resize()

    async def _resize(self) -> None:
        size = raw_terminal.size()
        await self._client.resize(self._agent_id, size.rows, size.columns)
