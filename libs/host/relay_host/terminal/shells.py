"""Tells whether text that is typed into a terminal may be read by a shell, which would run it.

A session quotes a message in that case. Quoting for a program that is no shell costs only a few
quote marks, so any sign of a shell counts.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path, PurePath

import psutil

_SHELLS = {"ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "sh", "tcsh", "zsh"}
_OPTIONS_WITH_A_VALUE = {"-o", "+o", "-O", "+O", "--init-file", "--rcfile"}
_FORWARDERS = {
    *("ssh", "autossh", "mosh", "mosh-client", "et", "telnet", "tsh", "nc", "ncat", "socat"),
    *("docker", "docker-compose", "podman", "nerdctl", "lxc", "incus", "machinectl", "multipass"),
    *("kubectl", "oc", "fly", "flyctl", "heroku", "session-manager-plugin", "adb"),
    *("sudo", "doas", "su", "run0", "pkexec", "tmux", "screen", "zellij", "dtach", "abduco"),
}
"""Programs that pass their input on to a process that Relay may be unable to see."""
_PROMPT_ENDINGS = ("$", "#", "%")
_PROC_LISTS_CHILDREN = Path("/proc/thread-self/children").exists()

_process = lru_cache(maxsize=256)(psutil.Process)
"""Making a `Process` costs as much as a query, and a query always reads the pid's current owner."""


def is_interactive_shell(argv: Sequence[str]) -> bool:
    """Return whether `argv` is a shell that reads its terminal, and runs no script or `-c`."""
    if not argv or _program(argv) not in _SHELLS:
        return False
    for before, word in pairwise(argv):
        if not word.startswith(("-", "+")) and before not in _OPTIONS_WITH_A_VALUE:
            return False
    return True


def is_shell_prompt(row: str) -> bool:
    """Return whether a row of the screen ends as a shell's prompt does."""
    return row.rstrip().endswith(_PROMPT_ENDINGS)


def leads_to_shell(pid: int) -> bool:
    """Return whether the process or a descendant is an interactive shell, or forwards its input."""
    commands = filter(None, map(argv_of, [pid, *_descendants(pid)]))
    return any(is_interactive_shell(argv) or _program(argv) in _FORWARDERS for argv in commands)


def argv_of(pid: int) -> list[str]:
    """Return a process's arguments. For another user's process, macOS gives only the name."""
    with suppress(psutil.Error, ValueError):
        try:
            return _process(pid).cmdline()
        except psutil.AccessDenied:
            return [_process(pid).name()]
    return []


def _descendants(pid: int) -> list[int]:
    """List a process's descendants: from `/proc` on Linux, or else by searching all processes."""
    found: list[int] = []
    with suppress(OSError, psutil.Error, ValueError):
        if not _PROC_LISTS_CHILDREN:
            return [child.pid for child in psutil.Process(pid).children(recursive=True)]
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                for child in map(int, (thread / "children").read_text().split()):
                    found += [child, *_descendants(child)]
    return found


def _program(argv: Sequence[str]) -> str:
    return PurePath(argv[0]).name.removeprefix("-")
