"""A run's place on one host: its folders, its environment, and the values that steps read."""

import asyncio
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Protocol, Self

from relay_flows.compiled import CompiledFlow, read_flow
from relay_flows.references import INPUT
from relay_harness.steps.transcript import secrets_in
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.failures import FailureCode, StepFailure
from relay_proto.limits import limits
from relay_proto.runs.terms import Assignment

STACK_SECRETS = frozenset(
    {"RELAY_DATABASE_URL", "RELAY_NATS_URL", "RELAY_OWNER_TOKEN", "RELAY_SECRET_KEY", "RELAY_TOKEN"}
)


class RunSource(Protocol):
    """How a workbench reads its run. Each call waits out any outage."""

    async def read(self, content: Content) -> bytes: ...

    async def handoffs(self, after: int) -> Sequence[tuple[str, Content]]: ...

    async def caller_environment(self) -> Mapping[str, str]: ...


@dataclass
class Workbench:
    """Spawners on one host share `folder`, so all that goes into it appears by a rename."""

    source: RunSource
    flow: CompiledFlow
    folder: Path
    cwd: Path
    env: dict[str, str]
    secrets: list[bytes]
    input: Any
    _handoffs_written: int = 0

    @classmethod
    async def open(
        cls, assignment: Assignment, source: RunSource, folder: Path, fresh_cwd: Path
    ) -> Self:
        flow = read_flow(await source.read(assignment.flow))
        run_input = await source.read(assignment.input)
        bundle = await source.read(assignment.bundle) if assignment.bundle else None
        env = dict(await source.caller_environment())
        if assignment.env_source == "spawner":
            env = {**os.environ, **env}
        env = {name: value for name, value in env.items() if name not in STACK_SECRETS}
        cwd = Path(assignment.options.cwd or fresh_cwd)
        if not assignment.options.cwd:
            cwd.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(_unpack, bundle, run_input, folder)
        value = jsontext.parse(run_input.decode())
        return cls(source, flow, folder, cwd, env, secrets_in(env), value)

    @property
    def flow_dir(self) -> Path:
        return self.folder / "flow"

    async def values(self, assignment: Assignment) -> dict[str, Any]:
        """What the step's references and its prompt can see."""
        values = {INPUT: self.input}
        for name, content in assignment.handoffs.items():
            values[name] = jsontext.parse((await self.source.read(content)).decode())
        return values

    async def script_variables(self, assignment: Assignment) -> dict[str, str]:
        """Also writes the handoffs that are new since the last script, and no others."""
        handoffs, scratch = self.folder / "handoffs", self.folder / "scratch"
        handoffs.mkdir(exist_ok=True)
        scratch.mkdir(exist_ok=True)
        if (had := self._handoffs_written) < assignment.handoffs_written:
            new = await self.source.handoffs(after=had)
            for name, content in new:
                if not (path := handoffs / f"{name}.json").exists():
                    self._place(path, await self.source.read(content))
            self._handoffs_written = max(self._handoffs_written, had + len(new))
        return {
            "RELAY_RUN_ID": assignment.run_id,
            "RELAY_STEP_ID": assignment.step,
            "RELAY_ATTEMPT": str(assignment.attempt),
            "RELAY_FLOW_DIR": str(self.flow_dir),
            "RELAY_RUN_DIR": str(scratch),
            "RELAY_HANDOFFS_DIR": str(handoffs),
            "RELAY_INPUT_JSON": str(self.folder / "input.json"),
            "TRACEPARENT": assignment.traceparent,
        }

    def _place(self, path: Path, data: bytes) -> None:
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            file.write(data)
        Path(file.name).replace(path)


def _unpack(bundle: bytes | None, run_input: bytes, folder: Path) -> None:
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix=f"{folder.name}."))
    try:
        (draft / "input.json").write_bytes(run_input)
        (draft / "flow").mkdir()
        if bundle:
            _extract(bundle, draft / "flow")
        with suppress(OSError):  # Another spawner was first.
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _extract(bundle: bytes, into: Path) -> None:
    try:
        with zipfile.ZipFile(BytesIO(bundle)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits().bundle_bytes:
                message = f"The flow's bundle unpacks to more than {limits().cite('bundle_bytes')}."
                raise StepFailure(message, FailureCode.LIMIT_EXCEEDED)
            for member in archive.infolist():
                path = Path(archive.extract(member, into))
                if member.external_attr >> 16 & 0o100:
                    path.chmod(0o755)
    except zipfile.BadZipFile as error:
        raise StepFailure(f"The flow's bundle is not a zip file: {error}.") from None
