"""Explains why a program did not start, in words that tell the user what to do.

The system's own errors often hide the cause: a script with Windows line ends, for example, is
reported as missing. Steps and agents fail with these messages.
"""

import errno
import os
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from relay_proto.runs.failures import StepFailureError

PROGRAM_MISSING = "program-missing"
"""The `reason` of the failure when there is no such program."""


def host_failure(error: OSError) -> StepFailureError:
    """Build the failure for an error of the host, such as a full disk."""
    return StepFailureError(
        f"Cannot start a process: {error}. "
        "Check the permissions and the free space on the spawner's host, then resume the run."
    )


def folder_failure(error: OSError, cwd: Path) -> StepFailureError:
    """Build the failure for a working directory that cannot be entered."""
    return StepFailureError(
        f"Cannot enter the working directory {cwd}: {error.strerror}. "
        "Create it on the spawner's host or allow access to it, or set another `cwd`."
    )


def program_failure(
    error: OSError | ValueError, argv: Sequence[str], cwd: Path, env: Mapping[str, str]
) -> StepFailureError:
    """Build the failure for a program that the system refused to run."""
    reason = None
    match error.errno if isinstance(error, OSError) else None:
        case errno.ENOENT | errno.ENOTDIR:
            reason = PROGRAM_MISSING
            why = _what_is_missing(argv, cwd, env)
        case errno.EACCES | errno.EPERM:
            why = "permission denied. Make it executable (chmod +x), or name its interpreter first."
        case errno.ENOEXEC:
            advice = likely_cause(argv, cwd, env) or "If it is a script, give it a #! line."
            why = f"it is not a program for this machine. {advice}"
        case errno.E2BIG:
            sizes = {f"variable {name}": len(value) for name, value in env.items()}
            sizes |= {f"argument {index}": len(word) for index, word in enumerate(argv)}
            largest = max(sizes, key=sizes.__getitem__)
            why = (
                f"its environment and arguments are too large for the system ({largest} has "
                f"{sizes[largest]:,} characters). Pass large values in a file; a script finds "
                "each handoff in $RELAY_HANDOFFS_DIR."
            )
        case None:
            why = f"{error}. Remove NUL and invalid Unicode from its arguments and environment."
        case _:
            why = f"{error}. Check the spawner's host, then resume the run."
    return StepFailureError(f"Cannot run {argv[0][:200]!r}: {why}", reason=reason)


def program_paths(program: str, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    """Return every existing path with the program's name, where the system looks for it."""
    folders = [""] if "/" in program else os.get_exec_path(env)
    candidates = (cwd / folder / program for folder in folders)
    return [path for path in candidates if os.access(path, os.F_OK)]


def likely_cause(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> str | None:
    """Name a common mistake that would explain why a command failed, or return None."""
    if flow_dir := env.get("RELAY_FLOW_DIR"):
        for word in argv:
            if os.path.isfile(Path(flow_dir, word)) and not os.access(cwd / word, os.F_OK):  # noqa: PTH113
                return (
                    f"{word!r} is in the flow's folder, and the step runs in {cwd}. "
                    f'With `sh -c`, name it "$RELAY_FLOW_DIR/{Path(word)}".'
                )
    return shebang_fault(argv[0], cwd, env)


def shebang_fault(program: str, cwd: Path, env: Mapping[str, str]) -> str | None:
    """Describe what an editor on Windows has done to a script's #! line, or return None."""
    line = _first_line(program, cwd, env)
    if line.startswith(BOM_UTF8 + b"#!"):
        return "A BOM hides its #! line. Save it as UTF-8 with no BOM, and with LF line ends."
    if line.startswith(b"#!") and b"\r" in line:
        return "Its #! line ends in CR, which the system reads too. Save it with LF line ends."
    return None


def _what_is_missing(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> str:
    """Say whether the program or its interpreter is missing. The system has one error for both."""
    cause = likely_cause(argv, cwd, env)
    if program_paths(argv[0], cwd, env):
        return f"its interpreter was not found. {cause or 'Install that, or correct its #! line.'}"
    where = f"from {cwd}" if "/" in argv[0] else "on the PATH"
    return f"it was not found {where}. {cause or 'Install it, or correct the name.'}"


def _first_line(program: str, cwd: Path, env: Mapping[str, str]) -> bytes:
    for path in filter(os.path.isfile, program_paths(program, cwd, env)):
        with suppress(OSError), path.open("rb") as file:
            return file.readline(256)
    return b""
