"""`relay logs`, which prints the output of a run's attempts, and can follow it."""

import asyncio
import codecs
from dataclasses import dataclass, field

from relay.runs.client import RunClient, open_run_client
from relay_cli.flags import FollowFlag, JsonFlag, RunArgument, WorkspaceFlag
from relay_cli.ids import id_to_read
from relay_cli.terminal import err, logger, plain_text, print_json, write_stdout
from relay_flows import ids
from relay_proto.errors import NotFound
from relay_proto.faults import did_you_mean
from relay_proto.runs.events import AttemptEnded, AttemptLost, AttemptStarted

POLL_SECONDS = 0.25

_Attempt = tuple[str, int]
"""A step's id, and the number of its attempt."""


async def logs(
    run: RunArgument,
    step: str | None = None,
    /,
    *,
    follow: FollowFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> None:
    """Print what a run's steps have printed, attempt by attempt.

    Parameters
    ----------
    step
        Only this step, or the steps in its body. For a step in a loop or a map, give its name for
        every pass, or an id such as 'fix[2].review' for one.
    """
    run = await id_to_read("run", run, workspace)
    async with open_run_client(workspace, logger) as client:
        found = await client.get(run)
        if step and not any(_is_selected(id, step) for id in found.steps):
            raise NotFound(f"The run has no step {step!r}.{did_you_mean(step, found.steps)}")
        printer = _OutputPrinter(client, found.run_id, follow, gathered={} if json else None)
        await printer.print_all(step)
    if printer.gathered is not None:
        attempts = [
            {"step": name, "attempt": attempt, "output": "".join(pieces)}
            for (name, attempt), pieces in printer.gathered.items()
        ]
        print_json({"run_id": found.run_id, "logs": attempts})
    elif not printer.last_printed:
        err.print("There is no output.")


def _is_selected(step_id: str, selector: str | None) -> bool:
    """Return whether `selector` is empty, or names this step or a step whose body it is in."""
    if not selector or selector == ids.name_of(step_id):
        return True
    return ids.is_within(step_id, selector) or ids.is_within(ids.path_of(step_id), selector)


@dataclass
class _OutputPrinter:
    """Prints the output of a run's attempts, with a heading whenever the attempt changes."""

    client: RunClient
    run_id: str
    follow: bool
    gathered: dict[_Attempt, list[str]] | None
    """For `--json`: the output of each attempt is gathered here, and not printed."""
    last_printed: _Attempt | None = None
    _mid_line: bool = field(default=False, init=False)

    async def print_all(self, only_step: str | None) -> None:
        """Print each attempt that has ended in one piece. Only running attempts are interleaved."""
        tails: dict[_Attempt, asyncio.Task[None]] = {}
        async for recorded in self.client.events(self.run_id, follow=self.follow):
            event = recorded.event()
            if isinstance(event, AttemptStarted) and _is_selected(event.step, only_step):
                attempt = (event.step, event.attempt)
                decoder = codecs.getincrementaldecoder("utf-8")("replace")
                offset = await self._print_piece(attempt, decoder, 0)
                if offset is not None and self.follow:
                    tails[attempt] = asyncio.create_task(self._tail(attempt, decoder, offset))
            elif isinstance(event, AttemptEnded | AttemptLost):
                tail = tails.pop((event.step, event.attempt), None)
                if tail:
                    # An attempt's last lines must come before those of a step that waited for it.
                    await tail
        await asyncio.gather(*tails.values())
        if self._mid_line:
            write_stdout("\n")

    async def _tail(
        self, attempt: _Attempt, decoder: codecs.IncrementalDecoder, offset: int | None
    ) -> None:
        """Print a running attempt's new output until the attempt ends."""
        while offset is not None:
            await asyncio.sleep(POLL_SECONDS)
            offset = await self._print_piece(attempt, decoder, offset)

    async def _print_piece(
        self, attempt: _Attempt, decoder: codecs.IncrementalDecoder, offset: int
    ) -> int | None:
        """Print the output from `offset` on. Return the next offset, or None if that was all."""
        data, next_offset = await self.client.output(self.run_id, *attempt, offset, self.follow)
        text = decoder.decode(data, final=next_offset is None)
        if self.gathered is not None:
            self.gathered.setdefault(attempt, []).append(text)
        elif text:
            if attempt != self.last_printed:
                write_stdout("\n" if self._mid_line else "")
                err.print(f"── {attempt[0]}, attempt {attempt[1]} ──", style="dim")
            write_stdout(plain_text(text))
            self.last_printed = attempt
            self._mid_line = not text.endswith(("\n", "\r"))
        return next_offset
