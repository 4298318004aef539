"""Ending a private nats-server that a full disk has left stuck, so that the supervisor restarts it.

After a failed write, 2.9 stops answering JetStream's requests, and 2.15 refuses every write to that
stream. Both stay so when the disk has room again. NATS only carries, so a restart loses nothing.
"""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import nats
from nats.js.errors import APIError, ServiceUnavailableError

from relay_cli.stack import disk, ports, processes
from relay_cli.stack.plan import NATS
from relay_cli.stack.state import Stack
from relay_proto import subjects
from relay_proto.errors import StackError

PAUSE_SECONDS = ANSWER_SECONDS = 3
FINDINGS_TO_RESTART = 2
"""In a row, since a busy machine can delay one answer."""

_NO_SUCH_MESSAGE = 2**62
_FAILED_WRITE = re.compile("no space left|quota exceeded")


def watch_nats(stack: Stack, log: Callable[[str], None]) -> NoReturn:
    findings = 0
    while True:
        time.sleep(PAUSE_SECONDS)
        # A server that is down, frozen or short of room is left as it is.
        with suppress(OSError, nats.errors.Error, StackError):
            earlier, findings = findings, 0
            server = processes.find(stack.layout, NATS)
            has_room = disk.free_bytes(stack.layout.nats_store) >= disk.ROOM_TO_RUN
            # A stranger on its port must not be sent the password.
            is_ours = server and ports.listens(server, stack.ports[NATS])
            if server and is_ours and has_room and asyncio.run(_is_stuck(stack.nats_url)):
                findings = earlier + 1
                if findings >= FINDINGS_TO_RESTART:
                    log(f"{NATS} cannot store events, and is restarted")
                    processes.kill([server])  # 2.9 does not obey SIGTERM in that state.


async def _is_stuck(url: str) -> bool:
    """Ask for a write that changes nothing: the deletion of a message that does not exist."""
    client = await nats.connect(
        url,
        allow_reconnect=False,
        max_reconnect_attempts=1,
        reconnect_time_wait=0,
        error_cb=_ignore,
    )
    try:
        jetstream = client.jetstream(timeout=ANSWER_SECONDS)
        await jetstream.delete_msg(subjects.EVENTS_STREAM, _NO_SUCH_MESSAGE)
    except (TimeoutError, ServiceUnavailableError):
        await client.flush(ANSWER_SECONDS)  # It raises if the whole server is frozen.
        return True
    except APIError as error:
        return bool(_FAILED_WRITE.search(error.description or ""))
    finally:
        await client.close()
    return False


async def _ignore(error: Exception) -> None:
    """Keep nats-py from logging a traceback for each connection that fails."""
