"""A run's place on one host: its folders, its environment, and the values that steps read."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from relay_flows.compiled import CompiledFlow, read_flow
from relay_flows.references import INPUT
from relay_harness.steps.transcript import secrets_in
from relay_harness.steps.unpacking import place, unpack
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.runs.terms import Assignment

STACK_SECRETS = frozenset(
    {"RELAY_DATABASE_URL", "RELAY_NATS_URL", "RELAY_OWNER_TOKEN", "RELAY_SECRET_KEY", "RELAY_TOKEN"}
)


class RunSource(Protocol):
    """How a workbench reads its run. Each call waits out any outage."""

    async def read(self, content: Content) -> bytes: ...

    async def handoffs(self, after: int) -> Sequence[tuple[str, Content]]: ...

    async def caller_environment(self) -> Mapping[str, str]: ...


class Places(NamedTuple):
    """None of them is made before a step needs it."""

    run: Path
    fresh_cwd: Path
    """Where the steps run, if the run names no directory."""
    bundles: Path
    """Shared by all runs."""


@dataclass
class Workbench:
    source: RunSource
    flow: CompiledFlow
    folder: Path
    cwd: Path
    env: dict[str, str]
    secrets: list[bytes]
    input: Any
    _bundle: Content | None
    _bundle_dir: Path
    _handoffs_written: int = 0

    @classmethod
    async def open(cls, assignment: Assignment, source: RunSource, places: Places) -> Self:
        flow = read_flow(await source.read(assignment.flow))
        value = jsontext.parse((await source.read(assignment.input)).decode())
        env = dict(await source.caller_environment())
        if assignment.env_source == "spawner":
            env = {**os.environ, **env}
        env = {name: value for name, value in env.items() if name not in STACK_SECRETS}
        cwd = Path(assignment.options.cwd or places.fresh_cwd)
        if not assignment.options.cwd:
            cwd.mkdir(parents=True, exist_ok=True)
        bundle = assignment.bundle
        bundle_dir = places.bundles / ((bundle and bundle.blob) or "empty")
        return cls(source, flow, places.run, cwd, env, secrets_in(env), value, bundle, bundle_dir)

    async def flow_dir(self) -> Path:
        """The flow's folder, to be read only. Its time says when it was last wanted."""
        try:
            os.utime(self._bundle_dir)
        except FileNotFoundError:
            await self._unpack(self._bundle_dir)
        return self._bundle_dir

    async def values(self, assignment: Assignment) -> dict[str, Any]:
        """What the step's references and its prompt can see."""
        values = {INPUT: self.input}
        for name, content in assignment.handoffs.items():
            values[name] = jsontext.parse((await self.source.read(content)).decode())
        return values

    async def script_variables(self, assignment: Assignment) -> dict[str, str]:
        """Also writes the handoffs that are new since the last script, and no others."""
        handoffs, scratch = self.folder / "handoffs", self.folder / "scratch"
        handoffs.mkdir(parents=True, exist_ok=True)
        scratch.mkdir(exist_ok=True)
        # A script may write in the flow's folder, so the run has a copy of its own.
        if not (flow_dir := self.folder / "flow").exists():
            await self._unpack(flow_dir)
        if not (run_input := self.folder / "input.json").exists():
            place(run_input, await self.source.read(assignment.input), self.folder)
        if (had := self._handoffs_written) < assignment.handoffs_written:
            new = await self.source.handoffs(after=had)
            for name, content in new:
                if not (path := handoffs / f"{name}.json").exists():
                    place(path, await self.source.read(content), self.folder)
            self._handoffs_written = max(self._handoffs_written, had + len(new))
        return {
            "RELAY_RUN_ID": assignment.run_id,
            "RELAY_STEP_ID": assignment.step,
            "RELAY_ATTEMPT": str(assignment.attempt),
            "RELAY_FLOW_DIR": str(flow_dir),
            "RELAY_RUN_DIR": str(scratch),
            "RELAY_HANDOFFS_DIR": str(handoffs),
            "RELAY_INPUT_JSON": str(run_input),
            "TRACEPARENT": assignment.traceparent,
        }

    async def _unpack(self, folder: Path) -> None:
        bundle = await self.source.read(self._bundle) if self._bundle else None
        await asyncio.to_thread(unpack, bundle, folder)
