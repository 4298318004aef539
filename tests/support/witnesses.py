"""Ledger agents, and what their ledgers say really happened to them."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from relay_cli.stack.processes import is_alive
from tests.support.bots import SECONDS, soon
from tests.support.faults import json_lines

COMMAND = [sys.executable, "-I", "-S", str(Path(__file__).with_name("ledger_agent.py"))]
HARNESSES = {"witness": {"command": COMMAND, "ready": "^ready> $"}}


class Witness:
    def __init__(self, agent):
        self.agent, self.name = agent, agent.name
        self._ledger = Path(agent.view.cwd, f"{agent.name}.ledger")

    @classmethod
    async def spawn(cls, relay, name, **options):
        agent = await relay.spawn_agent(cli="witness", name=name, **options)
        await agent.wait_for_ready(SECONDS)
        return cls(agent)

    def noted(self, what):
        return [line[what] for line in json_lines(self._ledger) if what in line]

    def living(self):
        """For each life that still has a process, its number."""
        return [n for n, pids in enumerate(self.noted("began"), 1) if any(map(_lives, pids))]

    async def deliver(self, text="Hello."):
        """Gives the id of a message that it has confirmed."""
        message = await self.agent.send(text)
        assert await message.wait_for_delivery(SECONDS) == {self.name: "confirmed"}
        return message.id

    async def hold(self):
        """It is then busy, and that shows in its stored output. Gives the message's id."""

        async def is_holding():
            return (await self.agent.output()).endswith("Holding.\r\n")

        id = await self.deliver("Please hold.")
        await soon(is_holding)
        return id


def _lives(pid):
    with suppress(psutil.Error):
        return is_alive(process := psutil.Process(pid)) and process.cmdline() == COMMAND
    return False
