"""Calls a flow's validators directly, for a run in the caller's own process."""

from pathlib import Path
from typing import Any

from relay.flow_process import validate
from relay.runs.loader import load_flow
from relay_flows.definition import Flow
from relay_harness.steps.attempts.unpacking import unpack
from relay_host.processes.threads import in_thread
from relay_proto.errors import FlowDefinitionError
from relay_proto.runs.validators import RunValidators, Validated
from relay_proto.streams import Command, Origin

_flows: dict[Path, Flow] = {}
"""By the run's folder. It is shared, so that any orchestrator in the process can resume a run."""


class LocalValidators:
    def __init__(self, run_folder: Path, blobs: Path) -> None:
        self._run_folder = run_folder
        self._blobs = blobs

    @property
    def flow(self) -> Flow | None:
        return _flows.get(self._run_folder)

    def use(self, flow: Flow | None) -> None:
        """Remember the flow of a new run, or that it needs none."""
        _flows.pop(self._run_folder, None)
        if flow:
            _flows[self._run_folder] = flow

    async def run(self, request: RunValidators) -> Validated:
        """Validate in a thread, so that a slow validator holds up no other run."""
        return await in_thread(lambda: validate(request, lambda: self._load(request)))

    async def send(self, origin: Origin, command: Command[Any]) -> Validated:
        assert isinstance(command, RunValidators)
        return await self.run(command)

    def _load(self, request: RunValidators) -> Flow:
        """A later process imports the run's copy of the flow."""
        if self.flow:
            return self.flow
        file, bundle = request.validators.code.file, request.validators.bundle
        if not (file and bundle):
            raise FlowDefinitionError(
                "They were in the process that started the run, and the flow has no folder. "
                "To go on, fork the run with flow=."
            )
        if not (copy := self._run_folder / "work" / "bundles" / str(bundle.blob)).exists():
            unpack((self._blobs / str(bundle.blob)).read_bytes(), copy)
        return _flows.setdefault(self._run_folder, load_flow(copy / file))
