"""`RELAY_HOME`, and how a client finds the local stack that lives there."""

import fcntl
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from relay_proto.model import Model


class LocalEndpoint(Model):
    url: str
    token: str
    version: str


_resolved = lru_cache(maxsize=16)(Path.resolve)


@dataclass(frozen=True)
class Home:
    path: Path

    @staticmethod
    def current() -> "Home":
        return Home.at(os.environ.get("RELAY_HOME"))

    @staticmethod
    def at(path: str | None) -> "Home":
        return Home(_resolved(Path(path or "~/.relay").expanduser().absolute()))

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def endpoint_file(self) -> Path:
        """Written when the stack is first ready. A crash leaves it, and `relay down` removes it."""
        return self.path / "stack" / "endpoint.json"

    @property
    def logs(self) -> Path:
        """It holds a `<name>.log` for each process of the stack."""
        return self.path / "stack" / "logs"

    @property
    def supervisor_lock(self) -> Path:
        """Held, exclusively, for as long as the supervisor lives."""
        return self.path / "stack" / "supervisor.lock"

    def artifacts_dir(self, run_id: str, workspace: str) -> Path:
        """Two workspaces may use one id. The first to come here gets the plain name."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := self.path / "runs" / run_id).mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (folder / ".workspace").symlink_to(workspace)
        if (folder / ".workspace").readlink().name != workspace:
            folder = folder.with_name(f"{run_id}.{workspace}")
        return folder / "artifacts"

    def run_folders(self, workspace: str) -> list[tuple[str, Path]]:
        """List the folders that `artifacts_dir` has made for a workspace, with their runs' ids."""
        found = []
        for folder in sorted(self.path.glob("runs/*")):
            run_id, _, its_workspace = folder.name.partition(".")
            with suppress(OSError):
                if (its_workspace or (folder / ".workspace").readlink().name) == workspace:
                    found.append((run_id, folder))
        return found

    def supervised(self) -> bool:
        try:
            with self.supervisor_lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        except BlockingIOError:
            return True
        return False

    def endpoint(self) -> LocalEndpoint | None:
        """None without a supervisor: the port may then be a stranger's, who must get no token."""
        try:
            text = self.endpoint_file.read_bytes() if self.supervised() else None
        except FileNotFoundError:
            return None
        return LocalEndpoint.model_validate_json(text) if text else None
