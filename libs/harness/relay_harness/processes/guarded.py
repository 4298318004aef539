"""A process that starts under a step's lock and a guardian, and whose whole tree is ended."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from relay_harness.processes.guardian import Guardian
from relay_harness.processes.start_errors import folder_failure, program_failure
from relay_harness.processes.step_lock import StepLock
from relay_harness.processes.table import MARK_VARIABLE, Listing, all_pids, pids_from_now_on
from relay_harness.processes.tree import Tree


class GuardedProcess:
    """Every method blocks, so call it from a thread. `end` undoes as much as was done."""

    def __init__(self, guardian: Guardian, lock: StepLock, cwd: Path) -> None:
        self._guardian = guardian
        self._lock = lock
        self._cwd = cwd
        self._mark = ""
        self._listing: Listing = all_pids
        self.popen: subprocess.Popen[bytes] | None = None

    def prepare(self) -> None:
        """Take the lock, which ends the lower attempts."""
        self._mark = self._guardian.new_mark()
        self._lock.take(self._mark, self._cwd)

    def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        wrapper: Sequence[str] = (),
        **options: Any,
    ) -> subprocess.Popen[bytes]:
        """Start `argv` as the leader of a new session, through `wrapper` if there is one."""
        self._listing = pids_from_now_on()
        try:
            self.popen = subprocess.Popen(
                [*wrapper, *argv],
                cwd=self._lock.door,
                env={**env, MARK_VARIABLE: self._mark},
                start_new_session=True,
                **options,
            )
        except (OSError, ValueError) as error:
            self._lock.check()
            if isinstance(error, OSError) and str(error.filename) == str(self._lock.door):
                raise folder_failure(error, self._cwd) from None
            raise program_failure(error, argv, self._cwd, env) from None
        self._guardian.watch(self.popen.pid)
        self._lock.note_leader(self.popen.pid)
        # Between its chdir and its exec a child has no mark, and a higher attempt can miss it.
        self._lock.check()
        return self.popen

    def wait(self) -> int:
        """Return the exit code of the process itself, or 128 + N if signal N ended it."""
        assert self.popen
        code = self.popen.wait()
        return code if code >= 0 else 128 - code

    def end(self) -> None:
        if self.popen:
            tree = Tree(self._is_own, [self.popen.pid], self._listing, self._guardian.table)
            if not tree.end():
                return  # What cannot be killed keeps the lock, and stays guarded.
            self.popen.wait()
            self._guardian.forget(self.popen.pid)
        self._lock.release()

    def _is_own(self, mark: str) -> bool:
        return mark == self._mark
