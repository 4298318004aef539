"""Why a program did not start, in words that say what to do."""

import errno
from collections.abc import Mapping, Sequence
from pathlib import Path

from relay_proto.failures import StepFailureError

PROGRAM_MISSING = "program-missing"
"""The `reason` of the failure when there is no such program."""


def folder_failure(error: OSError, cwd: Path) -> StepFailureError:
    return StepFailureError(
        f"Cannot enter the working directory {cwd}: {error.strerror}. "
        "Create it on the spawner's host or allow access to it, or set another `cwd`."
    )


def program_failure(
    error: OSError | ValueError, argv: Sequence[str], env: Mapping[str, str]
) -> StepFailureError:
    reason = None
    match error.errno if isinstance(error, OSError) else None:
        case errno.ENOENT | errno.ENOTDIR:
            reason = PROGRAM_MISSING
            where = "" if "/" in argv[0] else " on the PATH"
            why = (
                f"it was not found{where}, or the interpreter on its #! line was not. "
                "Install it, or correct the name. A script must be saved with LF line ends."
            )
        case errno.EACCES | errno.EPERM:
            why = "permission denied. Make it executable (chmod +x), or name its interpreter first."
        case errno.ENOEXEC:
            why = "it is not a program for this machine. If it is a script, give it a #! line."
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
