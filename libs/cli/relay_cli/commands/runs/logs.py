"""`relay logs`."""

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
        Only this step, or those in its body. In a body: review for all, or 'fix[2].review' for one.
    """
    run = await id_to_read("run", run, workspace)
    async with open_run_client(workspace, logger) as client:
        found = await client.get(run)
        if step and not any(_is_selected(id, step) for id in found.steps):
            raise NotFound(f"The run has no step {step!r}.{did_you_mean(step, found.steps)}")
        printer = _OutputPrinter(client, found.run_id, follow, kept={} if json else None)
        await printer.print_all(step)
    if printer.kept is not None:
        attempts = [
            {"step": name, "attempt": attempt, "output": "".join(pieces)}
            for (name, attempt), pieces in printer.kept.items()
        ]
        print_json({"run_id": found.run_id, "logs": attempts})
    elif not printer.last:
        err.print("There is no output.")


def _is_selected(id: str, named: str | None) -> bool:
    if not named or named == ids.name_of(id):
        return True
    return ids.is_within(id, named) or ids.is_within(ids.path_of(id), named)


@dataclass
class _OutputPrinter:
    client: RunClient
    run_id: str
    follow: bool
    kept: dict[tuple[str, int], list[str]] | None
    """Given if the output is to be gathered, instead of printed."""
    last: tuple[str, int] | None = None
    _mid_line: bool = field(default=False, init=False)

    async def print_all(self, only_step: str | None) -> None:
        """An attempt that has ended is printed whole, and only running ones take turns."""
        tails: dict[tuple[str, int], asyncio.Task[None]] = {}
        async for recorded in self.client.events(self.run_id, follow=self.follow):
            event = recorded.event()
            if isinstance(event, AttemptStarted) and _is_selected(event.step, only_step):
                attempt = (event.step, event.attempt)
                decoder = codecs.getincrementaldecoder("utf-8")("replace")
                offset = await self._print_piece(attempt, decoder, 0)
                if offset is not None and self.follow:
                    tails[attempt] = asyncio.create_task(self._tail(attempt, decoder, offset))
            elif isinstance(event, AttemptEnded | AttemptLost) and (
                tail := tails.pop((event.step, event.attempt), None)
            ):
                # Its last lines come before the first of any step that waited for it.
                await tail
        await asyncio.gather(*tails.values())
        if self._mid_line:
            write_stdout("\n")

    async def _tail(
        self, attempt: tuple[str, int], decoder: codecs.IncrementalDecoder, offset: int | None
    ) -> None:
        while offset is not None:
            await asyncio.sleep(POLL_SECONDS)
            offset = await self._print_piece(attempt, decoder, offset)

    async def _print_piece(
        self, attempt: tuple[str, int], decoder: codecs.IncrementalDecoder, offset: int
    ) -> int | None:
        data, next_offset = await self.client.output(self.run_id, *attempt, offset, self.follow)
        text = decoder.decode(data, final=next_offset is None)
        if self.kept is not None:
            self.kept.setdefault(attempt, []).append(text)
        elif text:
            if attempt != self.last:
                write_stdout("\n" * self._mid_line)
                err.print(f"── {attempt[0]}, attempt {attempt[1]} ──", style="dim")
            write_stdout(plain_text(text))
            self.last, self._mid_line = attempt, not text.endswith(("\n", "\r"))
        return next_offset
