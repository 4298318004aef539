"""One run's folder in `run_dir`, and the runtime on top of it."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from relay.runs.local.file_log import FileBlobs, FileLog
from relay.runs.local.validators import LocalValidators
from relay_domain.runs import queries
from relay_domain.runs.decide import RunDecider, existing
from relay_domain.runs.state import Run
from relay_platform.log.deferred_work import DeferredWork
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import Stores
from relay_proto.errors import InvalidRequest, NotFound
from relay_proto.model import SLUG_PATTERN
from relay_proto.runs.commands import RunCommand
from relay_proto.runs.values import run_stream
from relay_proto.streams import AnswerT, Command, Origin, new_id

ResultT = TypeVar("ResultT")

WORKSPACE = "local"
DECIDER = RunDecider()


class RunFolder:
    """Each user of a run has one of these. They meet only in the files."""

    def __init__(self, run_dir: Path, run_id: str) -> None:
        if not re.fullmatch(SLUG_PATTERN, run_id):
            raise InvalidRequest(f"{run_id!r} is not an id. Use up to 64 of a-z, 0-9, '_' and '-'.")
        self.run_id, self.path = run_id, run_dir / run_id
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
        return self._log_file.exists() and self._log_file.stat().st_size > 0

    def create(self) -> None:
        """It keeps itself out of git, and out of the bundle of a flow whose folder it is in."""
        if not self.blobs.folder.exists() and any(self.path.glob("*")):
            raise InvalidRequest(f"{self.path} holds other files. Choose another run_id.")
        self.blobs.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.path / ".gitignore").write_text("*\n")

    def existing(self) -> "RunFolder":
        if not self.has_run:
            raise NotFound(f"There is no run {self.run_id!r} in {self.path.parent}.")
        return self

    async def send(self, command: Command[AnswerT]) -> AnswerT:
        origin = Origin(id=new_id(), workspace=WORKSPACE, actor="owner")
        answer = await self._runtime.execute(origin, command, self.stream)
        return command.answer_type().model_validate_json(answer.body)

    async def ask(self, query: RunCommand[AnswerT]) -> AnswerT:
        answering = partial(queries.answer, query, WORKSPACE)
        at = queries.version_wanted(query)
        return cast(AnswerT, await self._runtime.read(self.stream, answering, at))

    async def look(self, at: Callable[[Run], ResultT]) -> ResultT:
        return await self._runtime.read(self.stream, lambda run: at(existing(run)))
