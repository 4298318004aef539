"""One run's folder in a `run_dir`, with the platform's runtime on top of its files.

Commands and queries go through the same runtime and decider as on the services. A flow's
validators, which a spawner would run in a child process, are called directly.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from relay.flow_process import validate
from relay.runs.loader import load_flow
from relay.runs.local.file_log import FileBlobs, FileLog
from relay_domain.runs.decide import RunDecider, require_run
from relay_domain.runs.state import Run
from relay_domain.runs.views import answer_query, requested_version
from relay_flows.definition import Flow
from relay_harness.steps.attempts.run_context import unpack_bundle
from relay_host.processes.threads import run_in_thread
from relay_platform.log.deferred_work import DeferredWork
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import Stores
from relay_proto.errors import FlowDefinitionError, InvalidRequest, NotFound
from relay_proto.model import SLUG_PATTERN
from relay_proto.runs.commands import RunCommand, RunValidators, ValidationResult
from relay_proto.runs.values import run_stream
from relay_proto.streams import AnswerT, Command, Origin, new_id

ResultT = TypeVar("ResultT")

WORKSPACE = "local"
"""The one workspace of a `run_dir`."""
DECIDER = RunDecider()

_flows_by_folder: dict[Path, Flow] = {}
"""Each run's flow. It is shared, so that any orchestrator in the process can resume a run."""


class LocalValidators:
    """Calls the validators of one run's flow in this process."""

    def __init__(self, run_folder: Path, blobs: Path) -> None:
        self._run_folder = run_folder
        self._blobs = blobs

    @property
    def flow(self) -> Flow | None:
        """The run's flow, if this process has it."""
        return _flows_by_folder.get(self._run_folder)

    def remember(self, flow: Flow | None) -> None:
        """Remember the flow of a new run, or that it needs none."""
        _flows_by_folder.pop(self._run_folder, None)
        if flow:
            _flows_by_folder[self._run_folder] = flow

    async def run(self, request: RunValidators) -> ValidationResult:
        """Validate in a thread, so that a slow validator holds up no other run."""
        return await run_in_thread(lambda: validate(request, lambda: self._load(request)))

    async def send(self, origin: Origin, command: Command[Any]) -> ValidationResult:
        """Take the place of the bus, on which the runtime would send the request to a spawner."""
        assert isinstance(command, RunValidators)
        return await self.run(command)

    def _load(self, request: RunValidators) -> Flow:
        """Return the run's flow. A later process imports it from the run's bundle."""
        if self.flow:
            return self.flow
        file = request.validators.code.file
        bundle = request.validators.bundle
        if not (file and bundle):
            raise FlowDefinitionError(
                "They were in the process that started the run, and the flow has no folder. "
                "To go on, fork the run with flow=."
            )
        copy = self._run_folder / "work" / "bundles" / str(bundle.blob)
        if not copy.exists():
            unpack_bundle((self._blobs / str(bundle.blob)).read_bytes(), copy)
        return _flows_by_folder.setdefault(self._run_folder, load_flow(copy / file))


class RunFolder:
    """Access to one run. Each user of the run has its own instance, and only files are shared."""

    def __init__(self, run_dir: Path, run_id: str) -> None:
        if not re.fullmatch(SLUG_PATTERN, run_id):
            raise InvalidRequest(f"{run_id!r} is not an id. Use up to 64 of a-z, 0-9, '_' and '-'.")
        self.run_id = run_id
        self.path = run_dir / run_id
        self.stream = run_stream(WORKSPACE, run_id)
        self.blobs = FileBlobs(self.path / "blobs")
        self._log_file = self.path / "events.jsonl"
        self.log = FileLog(self._log_file, self.blobs)
        self.validators = LocalValidators(self.path, self.blobs.folder)
        deferred_work = DeferredWork(self.validators.send, patience=None)
        self._runtime = Runtime(
            [DECIDER], Stores(self.log, self.blobs), deferred_work=deferred_work
        )

    @property
    def has_run(self) -> bool:
        """Whether a run has been started in the folder."""
        return self._log_file.exists() and self._log_file.stat().st_size > 0

    def create(self) -> None:
        """Create the folder, and refuse one that holds other files.

        Its `.gitignore` keeps the folder out of git, and out of the bundle of a flow that it lies
        in.
        """
        if not self.blobs.folder.exists() and any(self.path.glob("*")):
            raise InvalidRequest(f"{self.path} holds other files. Choose another run_id.")
        self.blobs.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.path / ".gitignore").write_text("*\n")

    def existing(self) -> "RunFolder":
        """Return this folder, or raise `NotFound` if it holds no run."""
        if not self.has_run:
            raise NotFound(f"There is no run {self.run_id!r} in {self.path.parent}.")
        return self

    async def send(self, command: Command[AnswerT], command_id: str | None = None) -> AnswerT:
        """Put a command to the run's decider, store its events, and return its answer."""
        origin = Origin(id=command_id or new_id(), workspace=WORKSPACE, actor="owner")
        answer = await self._runtime.execute(origin, command, self.stream)
        return command.answer_type().model_validate_json(answer.body)

    async def ask(self, query: RunCommand[AnswerT]) -> AnswerT:
        """Answer a query from the run's state."""
        answering = partial(answer_query, query, WORKSPACE)
        at = requested_version(query)
        return cast(AnswerT, await self._runtime.read(self.stream, answering, at))

    async def read_state(self, select: Callable[[Run], ResultT]) -> ResultT:
        """Return what `select` takes from the run's current state."""
        return await self._runtime.read(self.stream, lambda run: select(require_run(run)))
