"""A stand-in for Claude Code that reports one model call, and then works until it is stopped."""

import json
import os
import shlex

CALL_USD = 0.006
_CALL = {"id": "m1", "model": "claude-haiku-4-5", "usage": {"input_tokens": 6000}, "content": []}
_EVENTS = [
    {"type": "system", "subtype": "init", "session_id": "talk", "model": _CALL["model"]},
    {"type": "assistant", "message": _CALL},
]


def stalling_claude(folder):
    """Write the program into `folder`, and give the variables for a run under `api` billing."""
    folder.mkdir(parents=True, exist_ok=True)
    (program := folder / "claude").write_text(
        "#!/bin/sh\n"
        'case "$*" in --version) exec echo "99.0.0 (Claude Code)";; esac\n'
        f"printf '%s\\n' {shlex.join(map(json.dumps, _EVENTS))}\n"
        "exec sleep 600\n"
    )
    program.chmod(0o755)
    path = f"{folder}{os.pathsep}{os.defpath}"
    return {"PATH": path, "HOME": str(folder), "ANTHROPIC_API_KEY": "dummy"}
