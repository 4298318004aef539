"""The layout of `RELAY_HOME`, the folder that holds a user's settings and local stack.

The SDK finds the local stack through these files, and the CLI and the stack's supervisor write
them. Services import this module too, so it must not import the rest of the SDK.
"""

import fcntl
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from relay_proto.model import Model


class LocalEndpoint(Model):
    """The content of the endpoint file: where the local gateway listens, and its token."""

    url: str
    token: str
    version: str


_resolve_cached = lru_cache(maxsize=16)(Path.resolve)


@dataclass(frozen=True)
class Home:
    """One `RELAY_HOME` folder, which is `~/.relay` by default."""

    path: Path

    @staticmethod
    def current() -> "Home":
        """Return the home that the environment names."""
        return Home.at(os.environ.get("RELAY_HOME"))

    @staticmethod
    def at(path: str | None) -> "Home":
        """Return the home at `path`, or the default home if `path` is empty."""
        return Home(_resolve_cached(Path(path or "~/.relay").expanduser().absolute()))

    @property
    def settings_file(self) -> Path:
        """The user's `settings.json`, which `relay.settings` reads."""
        return self.path / "settings.json"

    @property
    def endpoint_file(self) -> Path:
        """The file that is written when the stack is first ready.

        A crash leaves the file, and `relay down` removes it. That is how a client tells the two
        apart.
        """
        return self.path / "stack" / "endpoint.json"

    @property
    def logs(self) -> Path:
        """The folder that holds a `<name>.log` for each process of the stack."""
        return self.path / "stack" / "logs"

    @property
    def supervisor_lock(self) -> Path:
        """The file that the supervisor keeps locked, exclusively, as long as it lives."""
        return self.path / "stack" / "supervisor.lock"

    def artifacts_dir(self, run_id: str, workspace: str) -> Path:
        """Return the folder for this machine's copies of a run's artifacts.

        Two workspaces may use the same run id. The first to come here gets the plain id as its
        folder's name, and any other gets `<id>.<workspace>`.
        """
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = self.path / "runs" / run_id
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (folder / ".workspace").symlink_to(workspace)
        if (folder / ".workspace").readlink().name != workspace:
            folder = folder.with_name(f"{run_id}.{workspace}")
        return folder / "artifacts"

    def run_folders(self, workspace: str) -> list[tuple[str, Path]]:
        """List a workspace's folders from `artifacts_dir`, each with its run's id."""
        folders = []
        for folder in sorted(self.path.glob("runs/*")):
            run_id, _, suffix = folder.name.partition(".")
            with suppress(OSError):
                if (suffix or (folder / ".workspace").readlink().name) == workspace:
                    folders.append((run_id, folder))
        return folders

    def supervised(self) -> bool:
        """Return whether the local stack's supervisor is running."""
        try:
            with self.supervisor_lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        except BlockingIOError:
            return True
        return False

    def endpoint(self) -> LocalEndpoint | None:
        """Return the local gateway's endpoint, or None if no supervisor is running.

        Without a supervisor the port may belong to another program, which must not get the token.
        """
        try:
            text = self.endpoint_file.read_bytes() if self.supervised() else None
        except FileNotFoundError:
            return None
        return LocalEndpoint.model_validate_json(text) if text else None
