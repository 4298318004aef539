"""The `RunStore` of a `run_dir`, on which `relay_platform.runs.lifecycle` starts and forks runs.

The values that callers give a run with `env` are kept in the run's folder for its resumes and
forks. They are encrypted with a key in `RELAY_HOME`, so a `run_dir` that is copied or uploaded
gives away only their names.
"""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken

from relay.home import Home
from relay.runs.local.folder import WORKSPACE, RunFolder
from relay_flows.definition import Flow
from relay_host.files import sync_file, write_atomically
from relay_platform.runs.lifecycle import CallerRecord, KeptEnvironment, RunEnvironment, RunRequest
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.errors import InvalidSettings
from relay_proto.runs.commands import ResumeRun, RunCommand, StartRun
from relay_proto.runs.views import ForkPlan, RunReceipt
from relay_proto.streams import AnswerT, RecordedEvent, new_id


class ExplicitValues:
    """The environment values that each run in a `run_dir` was given by name."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._unwritten: dict[str, dict[str, str]] = {}
        """By run: the values that only this process has, since no key could be made."""

    def read(self, run_id: str) -> dict[str, str]:
        """Return a run's values. There are none if the key that encrypted them is gone."""
        values = {}
        with suppress(OSError, InvalidToken, ValueError):
            sealed = self._file(run_id).read_bytes()
            cipher = Fernet(_key_file().read_bytes())
            values = jsontext.parse(cipher.decrypt(sealed).decode())
        return values | self._unwritten.get(run_id, {})

    def write(self, run_id: str, values: Mapping[str, str]) -> None:
        """Replace a run's values."""
        if not values:
            return
        try:
            cipher = Fernet(_read_or_create_key())
        except (OSError, ValueError):
            self._unwritten[run_id] = dict(values)
            return
        file = self._file(run_id)
        write_atomically(
            file, cipher.encrypt(jsontext.dump(dict(values)).encode()), file.parent, sync=True
        )

    def _file(self, run_id: str) -> Path:
        return self._run_dir / run_id / "env.sealed"


class LocalRunStore:
    """One request's access to a `run_dir`. `RunStore` describes the methods."""

    workspace = WORKSPACE

    def __init__(self, run_dir: Path, explicit_values: ExplicitValues) -> None:
        self._run_dir = run_dir
        self._explicit_values = explicit_values
        self._folders: dict[str, RunFolder] = {}
        self._new_run_id = new_id()
        self.command_id = new_id()
        self.definition: Flow | None = None
        """The flow whose validators a new run calls, if it needs any."""

    def folder(self, run_id: str) -> RunFolder:
        """Return a run's folder, which need not exist yet. Refuse an id that is malformed."""
        if run_id not in self._folders:
            self._folders[run_id] = RunFolder(self._run_dir, run_id)
        return self._folders[run_id]

    def new_run_id(self) -> str:
        return self._new_run_id

    async def first_event(self, run_id: str) -> RecordedEvent:
        folder = self.folder(run_id)
        [first] = await folder.log.read_stream(folder.stream.key, 0, 1)
        return first

    async def read_blob(self, run_id: str, content: Content) -> bytes:
        return await self.folder(run_id).blobs.read(WORKSPACE, content)

    async def kept_environment(self, run_id: str) -> KeptEnvironment:
        return KeptEnvironment.model_construct(values=self._explicit_values.read(run_id))

    async def stored_values(self, streams: Sequence[str]) -> dict[str, str]:
        """Return no values, since a `run_dir` has no pushed flows and no triggers."""
        return {}

    def base_environment(
        self, request: RunRequest, earlier: CallerRecord | None, explicit_names: Collection[str]
    ) -> tuple[Mapping[str, str], CallerRecord | None]:
        """Return the caller's environment, and keep none of it: each request brings its own."""
        return request.caller_env, None

    async def ask(
        self, query: RunCommand[AnswerT], environment: RunEnvironment | None = None
    ) -> AnswerT:
        return await self.folder(query.run_id).ask(query)

    async def share_blobs(self, parent_id: str, fork: StartRun, plan: ForkPlan) -> None:
        """Copy all the parent's blobs, so that each run's folder is complete by itself."""
        folder = self.folder(fork.run_id)
        if folder.has_run:
            return
        with writing_in(self._run_dir):
            folder.create()
            source = self.folder(parent_id).blobs.folder
            await asyncio.to_thread(
                shutil.copytree, source, folder.blobs.folder, dirs_exist_ok=True
            )

    async def submit(
        self, command: StartRun | ResumeRun, environment: RunEnvironment
    ) -> RunReceipt:
        folder = self.folder(command.run_id)
        with writing_in(self._run_dir):
            if isinstance(command, StartRun):
                takes_effect = not folder.has_run
                folder.create()
                if takes_effect:
                    folder.validators.remember(self.definition)
            else:
                takes_effect = bool(await folder.read_state(lambda run: run.ended))
            # A run that the command leaves as it is keeps the values that it has.
            current = {} if takes_effect else self._explicit_values.read(folder.run_id)
            self._explicit_values.write(folder.run_id, environment.kept.values | current)
            return await folder.send(command, self.command_id)


@contextmanager
def writing_in(run_dir: Path) -> Iterator[None]:
    """Turn a failure to write into an error that names the `run_dir`."""
    try:
        yield
    except OSError as error:
        advice = "Mend that, or choose another run_dir."
        raise InvalidSettings(f"Cannot write in {run_dir}: {error}. {advice}") from None


def _key_file() -> Path:
    return Home.current().path / "run-dir.key"


def _read_or_create_key() -> bytes:
    """Return the key. If two processes create it at once, the first link wins for both."""
    file = _key_file()
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent) as draft:
            draft.write(Fernet.generate_key())
            draft.flush()
            sync_file(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, file)
    return file.read_bytes()
