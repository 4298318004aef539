"""A shell script that does as an agent, for tests of what callers see."""

import asyncio
import json
import logging
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from relay import AgentRelay

SCRIPT = r"""
trap 'stopped=1' INT
echo "$RELAY_URL $RELAY_TOKEN" > "$RELAY_AGENT.login"
echo $$ > "$RELAY_AGENT.pid"
while printf 'ready> '; read -r line; do
    case $line in
        *crash*) echo 'Out of luck.'; exit 3 ;;
        *dialog*) printf 'Allow it? '; read -r answer; printf '\033[H\033[2J' ;;
        *toil*) stopped=; touch working; until [ "$stopped" ]; do sleep 0.2; done; echo ;;
        *size*) echo "It is $(stty size)." ;;
        *) echo 'Heard.' ;;
    esac
done
"""
HARNESSES = {
    "bot": {
        "command": ["sh", "-c", SCRIPT],
        "ready": "^ready> $",
        "blocked": "^Allow it\\? $",
        "interrupt": "\x03",
    }
}
SECONDS = 60


def team(**options):
    return AgentRelay(harnesses=HARNESSES, **options)


async def ready_bot(relay, name="Bot", **options):
    bot = await relay.spawn_agent(cli="bot", name=name, **options)
    await bot.wait_for_ready(SECONDS)
    return bot


def login_of(name):
    """The variables with which a bot that is ready acts as itself."""
    url, token = Path(f"{name}.login").read_text().split()
    return {"RELAY_URL": url, "RELAY_TOKEN": token}


def acting_as(name):
    url, token = login_of(name).values()
    return AgentRelay(url=url, token=token)


def pid_of(name):
    return int(Path(f"{name}.pid").read_text())


def use_settings(monkeypatch, shared, folder, **settings):
    """Give this test a home with settings of its own, whose stack is the shared one."""
    (home := folder / "home").mkdir()
    (home / "stack").symlink_to(shared.home.path / "stack")
    (home / "settings.json").write_text(json.dumps(settings))
    monkeypatch.setenv("RELAY_HOME", str(home))
    shared.variables["RELAY_HOME"] = str(home)


async def soon(check):
    """As `eventually`, but the event loop goes on. `check` may be async."""
    async with asyncio.timeout(SECONDS):
        while not (found := await outcome if asyncio.iscoroutine(outcome := check()) else outcome):
            await asyncio.sleep(0.05)
    return found


async def shows(agent, text):
    async def is_there():
        return text in await agent.screen()

    await soon(is_there)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


class Wire:
    """Carries connections to the gateway, notes their requests, and can be cut."""

    def __init__(self, gateway):
        self._gateway = urlsplit(gateway)
        self._ends = set()
        self.url, self.is_cut, self.connections, self.requests = "", False, 0, []

    def cut(self):
        self.is_cut = True
        for end in self._ends:
            end.close()

    async def carry(self, reader, writer):
        self.connections += 1
        far_reader, far_writer = await asyncio.open_connection(
            self._gateway.hostname, self._gateway.port
        )
        self._ends |= {writer, far_writer}
        if self.is_cut:
            self.cut()
        await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if (first := data.partition(b"\r\n")[0]).endswith(b" HTTP/1.1"):
                    self.requests.append(first.decode().removesuffix(" HTTP/1.1"))
                writer.write(data)
        writer.close()


@asynccontextmanager
async def wire_to(gateway):
    wire = Wire(gateway)
    async with await asyncio.start_server(wire.carry, "127.0.0.1") as server:
        wire.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield wire
        finally:
            wire.cut()
