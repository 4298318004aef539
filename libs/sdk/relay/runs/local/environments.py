"""The values that callers gave an in-process run with `env`, for its resumes and forks.

They are in the run's folder, encrypted with a key that is in `RELAY_HOME`. So a `run_dir` that is
copied or uploaded gives away only their names.
"""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken

from relay.home import Home
from relay_host.files import sync_file, write_atomically
from relay_proto import jsontext


class ExplicitValues:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._unwritten: dict[str, dict[str, str]] = {}
        """By run: the values that only this process has, since no key could be made."""

    def read(self, run_id: str) -> dict[str, str]:
        """Give the run's values. There are none if the key that they were written with is gone."""
        values: dict[str, str] = self._unwritten.get(run_id, {})
        with suppress(OSError, InvalidToken, ValueError):
            sealed = self._file(run_id).read_bytes()
            values = (
                jsontext.parse(Fernet(_key_file().read_bytes()).decrypt(sealed).decode()) | values
            )
        return values

    def write(self, run_id: str, values: Mapping[str, str]) -> None:
        if not values:
            return
        try:
            cipher = Fernet(_key())
        except (OSError, ValueError):
            self._unwritten[run_id] = dict(values)
            return
        file = self._file(run_id)
        write_atomically(
            file, cipher.encrypt(jsontext.dump(dict(values)).encode()), file.parent, sync=True
        )

    def _file(self, run_id: str) -> Path:
        return self._run_dir / run_id / "env.sealed"


def _key_file() -> Path:
    return Home.current().path / "run-dir.key"


def _key() -> bytes:
    """Read the key, which the first caller makes. Of two at once, one wins."""
    if not (file := _key_file()).exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent) as draft:
            draft.write(Fernet.generate_key())
            draft.flush()
            sync_file(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, file)
    return file.read_bytes()
