"""What the attempts of one run share on one host: its flow, folders, environment and values.

The spawner and the driver of local runs open one `RunContext` for a run, and give it to each
attempt. Files are made only when a step needs them. Several spawners on a host may share the files,
so each one appears whole, by a rename, or not at all.
"""

import asyncio
import os
import shutil
import stat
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
    """Where a run's data is read from: the services, or a local run's folder.

    Each call waits out any outage.
    """

    async def read(self, content: Content) -> bytes:
        """Return the bytes of content that is inline or in a blob."""

    async def handoffs(self, step: str, after: int) -> Sequence[tuple[str, Content]]:
        """Return the handoffs that `step` can see. The first `after` may be left out."""

    async def caller_environment(self) -> Mapping[str, str]:
        """Return the environment variables that the run was started with."""


class _HandoffFolders:
    """Fills the folders that scripts know as `RELAY_HANDOFFS_DIR`, one for each scope.

    Each handoff is written once, and linked into every scope that sees it. A loop may write a name
    again. The folders belong to this object alone, and it fills one at a time, so an older value
    never replaces a newer one.
    """

    def __init__(self, run_folder: Path, source: RunSource) -> None:
        self._store = run_folder / "handoffs"
        self._source = source
        self._folders = self._store / new_id()
        self._linked_by_scope: dict[str, int] = {}
        self._lock = asyncio.Lock()

    async def folder_for(self, assignment: Assignment) -> Path:
        """Bring the folder of the step's scope up to date, and return it."""
        scope = ids.scope_of(assignment.step)
        folder = self._folders / sha256(scope.encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        async with self._lock:
            linked = self._linked_by_scope.get(scope, 0)
            if linked < assignment.handoffs_written:
                latest = dict(await self._source.handoffs(assignment.step, linked))
                for name, content in latest.items():
                    draft = self._store / f"{new_id()}.link"
                    draft.symlink_to(await self._stored_file(content))
                    draft.replace(folder / f"{name}.json")
                self._linked_by_scope[scope] = assignment.handoffs_written
            for name in assignment.absent_handoffs:
                (folder / f"{name}.json").unlink(missing_ok=True)
        return folder

    async def _stored_file(self, content: Content) -> Path:
        path = self._store / f"{content.blob or sha256(content.data).hexdigest()}.json"
        if not path.exists():
            write_atomically(path, await self._source.read(content), self._store)
        return path


MAX_PARSED_BLOBS = 8
"""How many parsed handoffs are cached. The items of a map all read the same few."""


class RunFolders(NamedTuple):
    """Where a run's files go on this host. No folder is made before a step needs it."""

    run: Path
    """The run's own folder, with its locks, handoffs and scratch space."""
    fresh_cwd: Path
    """Where the steps run, if the run names no directory."""
    bundles: Path
    """Holds the unpacked folders of flows, and is shared by all runs."""
    worktrees: Path
    """Holds the worktrees of a run and its forks, and outlasts the run."""


@dataclass
class RunContext:
    """One run, as its attempts see it on this host. Make one with `open`."""

    source: RunSource
    flow: CompiledFlow
    folder: Path
    cwd: Path
    """The run's working directory."""
    env: dict[str, str]
    """The environment that the run's steps inherit, without the stack's own secrets."""
    secrets: list[bytes]
    """The values in `env` that must be masked in output."""
    input: Any
    worktrees: Worktrees
    _bundle: Content | None
    _bundle_dir: Path
    _flow_and_input_bytes: int

    def __post_init__(self) -> None:
        self.has_imported_flow = False
        """The flow's validators have been imported on this host."""
        self._handoffs = _HandoffFolders(self.folder, self.source)
        self._parsed: dict[str, Any] = {}
        self._parsed_sizes: dict[str, int] = {}

    @classmethod
    async def open(cls, assignment: Assignment, source: RunSource, folders: RunFolders) -> Self:
        """Read the run's flow, input and environment, and pin its worktrees' base commits.

        Raise `StepFailureError` if a variable that the run was started with is missing.
        """
        flow_json = await source.read(assignment.flow)
        input_json = await source.read(assignment.input)
        flow = read_flow(flow_json)
        run_input = _parse_json(input_json)
        env = dict(await source.caller_environment())
        if problem := describe_missing_variables(assignment.env_names, env):
            raise StepFailureError(problem, reason=MISSING_ENV)
        if assignment.env_source == "spawner":
            env = {**os.environ, **env}
        env = {name: value for name, value in env.items() if name not in STACK_SECRETS}
        cwd = Path(assignment.options.cwd or folders.fresh_cwd)
        if not assignment.options.cwd:
            cwd.mkdir(parents=True, exist_ok=True)
        bundle = assignment.bundle
        bundle_dir = folders.bundles / ((bundle and bundle.blob) or "empty")
        worktrees = Worktrees(folders.worktrees, cwd, env)
        await worktrees.pin_base_commits(flow.graph, run_input, assignment.options)
        return cls(
            source=source,
            flow=flow,
            folder=folders.run,
            cwd=cwd,
            env=env,
            secrets=secrets_in(env),
            input=run_input,
            worktrees=worktrees,
            _bundle=bundle,
            _bundle_dir=bundle_dir,
            _flow_and_input_bytes=len(flow_json) + len(input_json),
        )

    def size_with(self, assignment: Assignment) -> int:
        """Return how many bytes of JSON this holds parsed, once it has the assignment's values."""
        sizes = {
            content.blob: content.size or 0
            for content in assignment.values.values()
            if content.blob
        }
        return self._flow_and_input_bytes + sum((self._parsed_sizes | sizes).values())

    async def flow_dir(self) -> Path:
        """Return the flow's unpacked folder, which is shared and must not be written to.

        The folder's modification time is set to now, so that a clean-up can tell when it was last
        used.
        """
        try:
            os.utime(self._bundle_dir)
        except FileNotFoundError:
            await self._unpack(self._bundle_dir)
        return self._bundle_dir

    async def values(self, assignment: Assignment) -> dict[str, Any]:
        """Return the values that the step's references and templates can read."""
        values = {name: await self._value(content) for name, content in assignment.values.items()}
        return {INPUT: self.input, **values}

    async def script_variables(self, assignment: Assignment) -> dict[str, str]:
        """Return the `RELAY_*` variables of a script, after making the files that they name."""
        handoffs = await self._handoffs.folder_for(assignment)
        scratch = self.folder / "scratch"
        scratch.mkdir(exist_ok=True)
        # A script may write in the flow's folder, so the run has a copy of its own.
        flow_dir = self.folder / "flow"
        if not flow_dir.exists():
            await self._unpack(flow_dir)
        run_input = self.folder / "input.json"
        if not run_input.exists():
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
            return _parse_json(content.data)
        if content.blob not in self._parsed:
            # In a thread, since megabytes of JSON would hold up every other run for a second.
            data = await self.source.read(content)
            self._parsed[content.blob] = await asyncio.to_thread(_parse_json, data)
            self._parsed_sizes[content.blob] = content.size or 0
            if len(self._parsed) > MAX_PARSED_BLOBS:
                oldest = next(iter(self._parsed))
                del self._parsed[oldest], self._parsed_sizes[oldest]
        return self._parsed[content.blob]

    async def _unpack(self, folder: Path) -> None:
        bundle = await self.source.read(self._bundle) if self._bundle else None
        await asyncio.to_thread(unpack_bundle, bundle, folder)


def _parse_json(json: bytes) -> Any:
    """Parse a value with no limit on depth, which a map's list of results may exceed."""
    return json_printable(jsontext.DECODER.decode(json.decode()))


def unpack_bundle(bundle: bytes | None, folder: Path) -> None:
    """Unpack a flow's zipped folder as `folder`, unless another process does so first."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix=f"{folder.name}."))
    try:
        if bundle:
            _extract_bundle(bundle, draft)
        with suppress(OSError):  # Another spawner has unpacked the bundle first.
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
                mode = member.external_attr >> 16
                if mode & stat.S_IXUSR:
                    path.chmod(0o755)
    except zipfile.BadZipFile as error:
        raise StepFailureError(f"The flow's bundle is not a zip file: {error}.") from None
