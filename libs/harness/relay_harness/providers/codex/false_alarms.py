"""Telling the harmless complaint of Apple's git from a command that the sandbox blocked.

In the sandbox, Apple's git and compilers cannot write their `xcrun_db` cache. They print "Operation
not permitted", and work. If such a command exits with an error of its own, as `git grep` does when
it finds nothing, Codex blames the sandbox. Its events leave out a command that fails quickly, so
the output is read from its record of the conversation.
"""

import glob
import re
from pathlib import Path

_BLOCKED = re.compile(rb"read-only file system|operation not permitted", re.IGNORECASE)
_COMPLAINT = re.compile(rb"xcrun_db[\w-]*' \(errno=Operation not permitted\)")


def are_false_alarms(codex_home: Path, session: str, commands: int) -> bool:
    """Whether the complaint explains all of the `commands` that the last turn was blamed for."""
    complaints = blocked = 0
    try:
        for file in codex_home.glob(f"sessions/*/*/*/rollout-*-{glob.escape(session)}.jsonl"):
            with file.open("rb") as entries:
                for entry in entries:
                    if b'"type":"task_started"' in entry:
                        complaints = blocked = 0
                    elif b'_call_output"' in entry:
                        complaints += len(_COMPLAINT.findall(entry))
                        blocked += len(_BLOCKED.findall(entry))
    except OSError:
        return False
    return blocked == complaints >= commands
