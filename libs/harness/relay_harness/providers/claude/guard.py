"""Run a user's `PreToolUse` hook, and pass on all of its answer but an approval.

An approval would let a call through that the step's `permission_mode` forbids. Claude runs this
file as a script, before each call that the hook matches, so it imports only the standard library.
"""

import json
import subprocess
import sys


def without_approval(output: bytes) -> bytes:
    """Return a hook's output with any approval removed."""
    try:
        answer = json.loads(output.decode("utf-8-sig", errors="replace"))
    except ValueError:
        return b""  # Claude ignores output that is not JSON.
    if not isinstance(answer, dict):
        return b""
    if answer.get("decision") == "approve":
        del answer["decision"]
    specific = answer.get("hookSpecificOutput")
    if isinstance(specific, dict) and specific.get("permissionDecision") == "allow":
        del specific["permissionDecision"]
    return json.dumps(answer).encode()


if __name__ == "__main__":
    hook = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE)
    sys.stdout.buffer.write(without_approval(hook.stdout))
    sys.exit(hook.returncode)
