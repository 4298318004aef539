"""Runs the check in a task's worktree, and prints what is known of its branch as JSON."""

import json
import os
import subprocess
import sys


def git(*words: str) -> str:
    return subprocess.check_output(["git", *words]).decode(errors="replace").strip()


def passes(command: str) -> bool:
    """Run the check. It prints to stderr, since stdout becomes the step's handoff."""
    return subprocess.call(command, shell=True, stdout=sys.stderr) == 0


check = os.environ["CHECK"]
facts = {
    "title": os.environ["TITLE"],
    "branch": git("branch", "--show-current"),
    "changed": git("diff", "--shortstat", os.environ["BASE"], "HEAD", "--"),
    "check_passed": passes(check) if check else None,
}
print(json.dumps(json.loads(os.environ["WORK"]) | facts))
