"""Letting spawners finish their steps and turns before they are stopped.

The supervisor and every other process run on meanwhile, so a step can still use the stack.
"""

import math
import os
import signal
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import psutil

from relay_cli.stack import processes
from relay_cli.stack.layout import Layout
from relay_cli.stack.plan import SPAWNER, service_of
from relay_cli.stack.state import Stack
from relay_cli.stack.work import Work, running_work
from relay_platform.service.settings import DRAIN_SECONDS
from relay_proto.errors import InvalidSettings, StackError
from relay_proto.releases import is_newer

_POLL_SECONDS = 0.02
_KNOWS_SIGUSR1 = "0.2.0"

Spawners = Mapping[str, psutil.Process]


@dataclass
class Drain:
    """How one command waits for running work. Afterwards `cut` lists what it did not wait for."""

    say: Callable[[str], None]
    now: bool = False
    """Do not wait."""
    attended: bool = False
    """A person is at the terminal and can press Ctrl-C, so the wait has no time limit."""
    cut: list[Work] = field(default_factory=list)

    @contextmanager
    def before_stopping(self, layout: Layout, keep: Collection[str] = ()) -> Iterator[None]:
        """Drain each spawner but those in `keep`. None is restarted until the block ends."""
        running = processes.find_all(layout)
        spawners = {
            name: process
            for name, process in running.items()
            if service_of(name) == SPAWNER and name not in keep
        }
        with ExitStack() as holds:
            if spawners and (stack := _find_stack(layout)):
                for process in running.values():
                    processes.send(process, signal.SIGCONT)  # A drain needs all of them.
                if not self.now:
                    with suppress(OSError):  # A full disk must not keep the stack from stopping.
                        for name in spawners:
                            holds.enter_context(layout.holding_restart(name))
                    self._wait(stack, spawners)
                self._note_cut(stack, spawners)
            yield

    def end_other_drains(self, layout: Layout) -> None:
        """Stop the spawners that another command waits for, so that it frees the home's lock."""
        running = processes.find_all(layout)
        draining = {name: running[name] for name in running if layout.is_restart_held(name)}
        if draining and (stack := _find_stack(layout)):
            self._note_cut(stack, draining)
            for process in draining.values():
                processes.send(process, signal.SIGINT)

    def _wait(self, stack: Stack, spawners: Spawners) -> None:
        own_seconds = max(map(_drain_seconds_of, spawners.values()))
        seconds = _drain_seconds(os.environ, otherwise=own_seconds)
        is_older = is_newer(_KNOWS_SIGUSR1, than=stack.plan.version)
        if is_older:
            # It ends its work when its own time is up, so look at what is left just before.
            seconds = min(seconds, max(own_seconds - 1, 0))
        for process in spawners.values():
            processes.send(process, signal.SIGTERM if is_older else signal.SIGUSR1)

        with suppress(KeyboardInterrupt):
            work = running_work(stack, spawners)
            if work and self.attended and not is_older:
                seconds = math.inf
                self.say(_listed("Waiting for this to finish. Ctrl-C cuts it off:", work))
            elif work:
                self.say(_listed(f"Waiting up to {seconds:g} s for this to finish:", work))
            deadline = time.monotonic() + seconds
            while any(map(processes.is_alive, spawners.values())) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)

    def _note_cut(self, stack: Stack, spawners: Spawners) -> None:
        alive = [name for name, process in spawners.items() if processes.is_alive(process)]
        if alive and (work := running_work(stack, alive)):
            self.cut += work
            self.say(_listed("Cutting this off before it has finished:", work))


def _find_stack(layout: Layout) -> Stack | None:
    try:
        return Stack.find(layout.home)
    except StackError:
        return None  # A damaged file must not keep `relay down` from stopping the processes.


def _drain_seconds_of(spawner: psutil.Process) -> float:
    try:
        return _drain_seconds(spawner.environ(), otherwise=DRAIN_SECONDS)
    except (psutil.Error, InvalidSettings):
        return DRAIN_SECONDS


def _drain_seconds(environment: Mapping[str, str], otherwise: float) -> float:
    text = environment.get("RELAY_DRAIN_SECONDS")
    with suppress(ValueError):
        if (seconds := float(text or otherwise)) >= 0:
            return seconds
    raise InvalidSettings(f"RELAY_DRAIN_SECONDS takes a number of seconds, not {text!r}.")


def _listed(heading: str, work: list[Work]) -> str:
    return "\n  ".join([heading, *map(str, work)])
