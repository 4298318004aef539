"""A run's place on one host: its folders, its environment, and the values that steps read."""

import asyncio
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from relay_flows import ids
from relay_flows.compiled import CompiledFlow, read_flow
from relay_flows.references import INPUT
from relay_flows.templates import json_printable
from relay_harness.steps.attempts.secrets import STACK_SECRETS, secrets_in
from relay_harness.steps.attempts.worktrees import Worktrees
from relay_host.files import write_atomically
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.limits import limits
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.values import MISSING_ENV, Assignment, describe_missing_variables
from relay_proto.streams import new_id


class RunSource(Protocol):
    """Each call waits out any outage."""

    async def read(self, content: Content) -> bytes: ...

    async def handoffs(self, step: str, after: int) -> Sequence[tuple[str, Content]]: ...

    async def caller_environment(self) -> Mapping[str, str]: ...


class HandoffFolders:
    """A loop may write a name again. The folders are this object's own, and it fills one at a time,
    so an older value never replaces a newer one.
    """

    def __init__(self, run_folder: Path, source: RunSource) -> None:
        self._store, self._source = run_folder / "handoffs", source
        self._folders = self._store / new_id()
        self._listed: dict[str, int] = {}
        self._filling = asyncio.Lock()

    async def folder_for(self, assignment: Assignment) -> Path:
        scope = ids.scope_of(assignment.step)
        folder = self._folders / sha256(scope.encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        async with self._filling:
            if (had := self._listed.get(scope, 0)) < assignment.handoffs_written:
                for name, content in dict(
                    await self._source.handoffs(assignment.step, had)
                ).items():
                    draft = self._store / f"{new_id()}.link"
                    draft.symlink_to(await self._stored(content))
                    draft.replace(folder / f"{name}.json")
                self._listed[scope] = assignment.handoffs_written
            for name in assignment.absent_handoffs:
                (folder / f"{name}.json").unlink(missing_ok=True)
        return folder

    async def _stored(self, content: Content) -> Path:
        path = self._store / f"{content.blob or sha256(content.data).hexdigest()}.json"
        if not path.exists():
            write_atomically(path, await self._source.read(content), self._store)
        return path


MAX_PARSED_BLOBS = 8
"""The items of a map all read the same handoffs, which are parsed once."""


class RunFolders(NamedTuple):
    """None of them is made before a step needs it."""

    run: Path
    fresh_cwd: Path
    """Where the steps run, if the run names no directory."""
    bundles: Path
    """Shared by all runs."""
    worktrees: Path
    """Shared by a run and its forks, and kept."""


@dataclass
class RunContext:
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
    async def open(cls, assignment: Assignment, source: RunSource, places: RunFolders) -> Self:
        flow_json = await source.read(assignment.flow)
        input_json = await source.read(assignment.input)
        flow, value = read_flow(flow_json), _parse(input_json)
        size = len(flow_json) + len(input_json)
        env = dict(await source.caller_environment())
        if problem := describe_missing_variables(assignment.env_names, env):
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
            write_atomically(run_input, await self.source.read(assignment.input), self.folder)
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
            if len(self._parsed) > MAX_PARSED_BLOBS:
                oldest = next(iter(self._parsed))
                del self._parsed[oldest], self._parsed_sizes[oldest]
        return self._parsed[content.blob]

    async def _unpack(self, folder: Path) -> None:
        bundle = await self.source.read(self._bundle) if self._bundle else None
        await asyncio.to_thread(unpack_bundle, bundle, folder)


def _parse(json: bytes) -> Any:
    """A map wraps its results in a list, so a handoff may be deeper than the limit on depth."""
    return json_printable(jsontext.DECODER.decode(json.decode()))


def unpack_bundle(bundle: bytes | None, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix=f"{folder.name}."))
    try:
        if bundle:
            _extract_bundle(bundle, draft)
        with suppress(OSError):  # Another spawner was first.
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _extract_bundle(bundle: bytes, into: Path) -> None:
    try:
        with zipfile.ZipFile(BytesIO(bundle)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits().bundle_bytes:
                message = (
                    f"The flow's bundle unpacks to more than {limits().describe('bundle_bytes')}."
                )
                raise StepFailureError(message, FailureCode.LIMIT_EXCEEDED)
            for member in archive.infolist():
                path = Path(archive.extract(member, into))
                if member.external_attr >> 16 & 0o100:
                    path.chmod(0o755)
    except zipfile.BadZipFile as error:
        raise StepFailureError(f"The flow's bundle is not a zip file: {error}.") from None
