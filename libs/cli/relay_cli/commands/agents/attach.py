"""`relay attach`, which connects the user's terminal to an agent's, and restores it afterwards.

Keys and output travel through the gateway, so the agent may be on any spawner.
"""

import asyncio
import os
import re
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from select import select

from relay.agents.client import AgentClient, require_reached
from relay.caller import open_caller
from relay_cli.flags import AgentArgument, JsonFlag, WorkspaceFlag
from relay_cli.terminal import err, logger, plain_text, print_json
from relay_host.terminal.escapes import Tokenizer
from relay_proto.agents.values import TerminalSize
from relay_proto.errors import AgentEnded, InvalidRequest

LAST_KEYS_SECONDS = 2
"""How long a detach waits for the keys before it to be sent."""
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)

STDIN = 0
STDOUT = 1
DETACH_KEY = "Ctrl-]"
_DETACH = re.compile(rb"\x1d|\x1b\[93(:\d*)*;(5|69|133|197)(:1)?u|\x1b\[27;5;93~")
"""The detach key, also as kitty's and xterm's keyboard protocols send it.

The agent's program may have turned one of those on.
"""

_SAVE_TITLE = b"\x1b[22;0t"
_RESET = b"".join(
    [
        b"\x18",  # Ends a sequence that was cut off.
        b"\x1b[<99u\x1b[?1049l\x1b[<99u\x1b[>4;0m",  # Each screen has its own key modes.
        *(b"\x1b[?%dl" % mode for mode in (1, 6, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016)),
        b"\x1b[?2004l\x1b[?2026l\x1b[?2031l\x1b[?2048l\x1b[?7h\x1b[?25h",
        b"\x1b>\x1b(B\x1b[4l\x1b[r\x1b[0m\x1b[0 q\x1b[23;0t",
        b"\x1b[999H\r\n",
    ]
)
"""Undoes every terminal mode that the agent's program may have set."""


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
            code = 0
            agent = await client.wait(agent.id, "exit", LAST_KEYS_SECONDS)
            err.print(plain_text(f"{agent.name} has ended. {agent.reason or ''}".rstrip()))
        else:
            with suppress(OSError):  # After a hang-up, there is nobody to tell.
                err.print(f"Detached. {agent.name} goes on.")
    if json:
        print_json({"id": agent.id, "name": agent.name, "ended": bool(agent.ended_at)})
    return code


class _Attachment:
    """Copies keys to an agent and its output back, and keeps the two terminals the same size."""

    def __init__(self, client: AgentClient, agent_id: str) -> None:
        self._client = client
        self._agent_id = agent_id
        self._loop = asyncio.get_running_loop()
        self._keys: asyncio.Queue[bytes] = asyncio.Queue()
        self._resized = asyncio.Event()
        self._exit_code: asyncio.Future[int] = self._loop.create_future()

    async def run(self) -> int:
        """Run until the user detaches or a signal arrives, and return the exit code.

        Raises `AgentEnded` if the agent ends first.
        """
        self._loop.add_signal_handler(signal.SIGWINCH, self._resized.set)
        for number in _ENDING_SIGNALS:
            self._loop.add_signal_handler(number, self._detach, 128 + number)
        await self._resize()
        with raw_mode():
            self._loop.add_reader(STDIN, self._read_keys)
            loops = [self._show_output(), self._send_keys(), self._follow_size()]
            tasks = [asyncio.create_task(loop) for loop in loops]
            try:
                return await self._wait_for_detach(tasks)
            finally:
                self._loop.remove_reader(STDIN)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _wait_for_detach(self, tasks: "list[asyncio.Task[None]]") -> int:
        """Wait for the detach, and then briefly for the last keys to be sent."""
        waits: list[asyncio.Future[object]] = [self._exit_code, *tasks]  # type: ignore[list-item]
        done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        if not self._exit_code.done():
            done.pop().result()  # The tasks never return, so this raises the error of one.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._keys.join(), LAST_KEYS_SECONDS)
        return self._exit_code.result()

    def _detach(self, code: int) -> None:
        self._loop.remove_reader(STDIN)
        if not self._exit_code.done():
            self._exit_code.set_result(code)

    def _read_keys(self) -> None:
        """Queue what was typed. Detach at the detach key, or when the terminal hangs up."""
        try:
            typed = os.read(STDIN, 65536)
        except OSError:
            typed = b""
        keys, detaches = split_at_detach(typed)
        if keys:
            self._keys.put_nowait(keys)
        if detaches or not typed:
            self._detach(0 if typed else 128 + signal.SIGHUP)

    async def _send_keys(self) -> None:
        """Send keys one request at a time, to keep their order. Keys that pile up go as one."""
        while True:
            pieces = [await self._keys.get()]
            pieces += [self._keys.get_nowait() for _ in range(self._keys.qsize())]
            with suppress(AgentEnded):  # The output loop reports the end, after the last output.
                await self._client.write(self._agent_id, b"".join(pieces))
            for _ in pieces:
                self._keys.task_done()

    async def _show_output(self) -> None:
        """Show a snapshot of the agent's screen, and then its output as it comes."""
        piece = await self._client.terminal(self._agent_id, None)
        data = with_detach_hint(piece.data, piece.size.columns)
        while True:
            try:
                write_to_terminal(data)
            except OSError:
                self._detach(128 + signal.SIGHUP)
            piece = await self._client.terminal(self._agent_id, piece.next_offset)
            data = piece.data

    async def _follow_size(self) -> None:
        while await self._resized.wait():
            self._resized.clear()
            with suppress(AgentEnded):
                await self._resize()

    async def _resize(self) -> None:
        size = terminal_size()
        await self._client.resize(self._agent_id, size.rows, size.columns)


@contextmanager
def raw_mode() -> Iterator[None]:
    """Put the user's terminal in raw mode for the block, and afterwards restore it as it was."""
    saved_settings = termios.tcgetattr(STDIN)
    try:
        tty.setraw(STDIN, termios.TCSADRAIN)
        # What was on the screen scrolls into the history, where a snapshot cannot erase it.
        write_to_terminal(_SAVE_TITLE + b"\r\n" * terminal_size().rows)
        yield
    finally:
        with suppress(OSError, termios.error):  # The terminal may be gone.
            write_to_terminal(_RESET)
            termios.tcsetattr(STDIN, termios.TCSAFLUSH, saved_settings)


def terminal_size() -> TerminalSize:
    """Return the user's terminal size, within the limits of an agent's terminal.

    A terminal that reports no size gets the default.
    """
    columns, rows = os.get_terminal_size(STDOUT)
    if not (rows and columns):
        return TerminalSize()
    return TerminalSize(rows=min(max(rows, 2), 500), columns=min(max(columns, 10), 1000))


def write_to_terminal(data: bytes) -> None:
    """Write all of `data` to stdout, unbuffered."""
    while data:
        select([], [STDOUT], [])  # Another program may have left stdout non-blocking.
        data = data[os.write(STDOUT, data) :]


def split_at_detach(keys: bytes) -> tuple[bytes, bool]:
    """Return the keys that are meant for the agent, and whether the detach key followed them."""
    match = _DETACH.search(keys)
    return (keys[: match.start()], True) if match else (keys, False)


def with_detach_hint(snapshot: bytes, columns: int) -> bytes:
    """Name the detach key in the snapshot's top right corner, until the program draws over it."""
    hint = f" {DETACH_KEY} detaches "
    tokenizer = Tokenizer()
    tokenizer.feed(snapshot)
    if tokenizer.unfinished or columns <= len(hint):
        return snapshot
    return snapshot + f"\x1b7\x1b[1;{columns - len(hint)}H\x1b[0;7m{hint}\x1b8".encode()
