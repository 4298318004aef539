"""A run's place on one host: its folders, its environment, and the values that steps read."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from relay_flows.compiled import CompiledFlow, read_flow
from relay_flows.prompts import printable
from relay_flows.references import INPUT
from relay_harness.steps.attempts.handoff_folders import HandoffFolders
from relay_harness.steps.attempts.secrets import secrets_in
from relay_harness.steps.attempts.source import RunSource
from relay_harness.steps.attempts.unpacking import place, unpack
from relay_harness.steps.attempts.worktrees import Worktrees
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.values import MISSING_ENV, Assignment, missing_variables

STACK_SECRETS = frozenset(
    {
        *("RELAY_DATABASE_URL", "RELAY_NATS_URL", "RELAY_SECRET_KEY"),
        *("RELAY_METRICS_TOKEN", "RELAY_OWNER_TOKEN", "RELAY_TOKEN"),
    }
)
PARSED_BLOBS = 8
"""The items of a map all read the same handoffs, which are parsed once."""


class Places(NamedTuple):
    """None of them is made before a step needs it."""

    run: Path
    fresh_cwd: Path
    """Where the steps run, if the run names no directory."""
    bundles: Path
    """Shared by all runs."""
    worktrees: Path
    """Shared by a run and its forks, and kept."""


@dataclass
class Workbench:
    source: RunSource
    flow: CompiledFlow
    folder: Path
    cwd: Path
    env: dict[str, str]
    secrets: list[bytes]
    input: Any
    worktrees: Worktrees
    _bundle: Content | None
    _bundle_dir: Path
    _flow_and_input_bytes: int

    def __post_init__(self) -> None:
        self.flow_imports = False
        """The flow's validators have been imported on this host."""
        self._handoffs = HandoffFolders(self.folder, self.source)
        self._parsed: dict[str, Any] = {}
        self._parsed_sizes: dict[str, int] = {}

    @classmethod
    async def open(cls, assignment: Assignment, source: RunSource, places: Places) -> Self:
        flow_json = await source.read(assignment.flow)
        input_json = await source.read(assignment.input)
        flow, value = read_flow(flow_json), _parse(input_json)
        size = len(flow_json) + len(input_json)
        env = dict(await source.caller_environment())
        if problem := missing_variables(assignment.env_names, env):
            raise StepFailureError(problem, reason=MISSING_ENV)
        if assignment.env_source == "spawner":
            env = {**os.environ, **env}
        env = {name: value for name, value in env.items() if name not in STACK_SECRETS}
        cwd = Path(assignment.options.cwd or places.fresh_cwd)
        if not assignment.options.cwd:
            cwd.mkdir(parents=True, exist_ok=True)
        bundle = assignment.bundle
        bundle_dir = places.bundles / ((bundle and bundle.blob) or "empty")
        secrets, trees = secrets_in(env), Worktrees(places.worktrees, cwd, env)
        await trees.fix_bases(flow.graph, value, assignment.options)
        return cls(
            source, flow, places.run, cwd, env, secrets, value, trees, bundle, bundle_dir, size
        )

    def size_with(self, assignment: Assignment) -> int:
        """Return how many bytes of JSON it holds parsed, once it has the assignment's values."""
        sizes = {one.blob: one.size or 0 for one in assignment.values.values() if one.blob}
        return self._flow_and_input_bytes + sum((self._parsed_sizes | sizes).values())

    async def flow_dir(self) -> Path:
        """The flow's folder, to be read only. Its time says when it was last wanted."""
        try:
            os.utime(self._bundle_dir)
        except FileNotFoundError:
            await self._unpack(self._bundle_dir)
        return self._bundle_dir

    async def values(self, assignment: Assignment) -> dict[str, Any]:
        """What the step's references and its prompt can see."""
        values = {name: await self._value(content) for name, content in assignment.values.items()}
        return {INPUT: self.input, **values}

    async def script_variables(self, assignment: Assignment) -> dict[str, str]:
        handoffs, scratch = await self._handoffs.folder_for(assignment), self.folder / "scratch"
        scratch.mkdir(exist_ok=True)
        # A script may write in the flow's folder, so the run has a copy of its own.
        if not (flow_dir := self.folder / "flow").exists():
            await self._unpack(flow_dir)
        if not (run_input := self.folder / "input.json").exists():
            place(run_input, await self.source.read(assignment.input), self.folder)
        return {
            "RELAY_RUN_ID": assignment.run_id,
            "RELAY_STEP_ID": assignment.step,
            "RELAY_ATTEMPT": str(assignment.attempt),
            "RELAY_FLOW_DIR": str(flow_dir),
            "RELAY_RUN_DIR": str(scratch),
            "RELAY_HANDOFFS_DIR": str(handoffs),
            "RELAY_INPUT_JSON": str(run_input),
            "TRACEPARENT": assignment.span,
        }

    async def _value(self, content: Content) -> Any:
        if not content.blob:
            return _parse(content.data)
        if content.blob not in self._parsed:
            # In a thread, since megabytes of JSON would hold up every other run for a second.
            data = await self.source.read(content)
            self._parsed[content.blob] = await asyncio.to_thread(_parse, data)
            self._parsed_sizes[content.blob] = content.size or 0
            if len(self._parsed) > PARSED_BLOBS:
                oldest = next(iter(self._parsed))
                del self._parsed[oldest], self._parsed_sizes[oldest]
        return self._parsed[content.blob]

    async def _unpack(self, folder: Path) -> None:
        bundle = await self.source.read(self._bundle) if self._bundle else None
        await asyncio.to_thread(unpack, bundle, folder)


def _parse(json: bytes) -> Any:
    """A map wraps its results in a list, so a handoff may be deeper than the limit on depth."""
    return printable(jsontext.DECODER.decode(json.decode()))
