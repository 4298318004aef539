"""Runs the check in a task's worktree, and prints what is known of its branch as JSON."""

import json
import os
import subprocess
import sys


def git(*words: str) -> str:
    return subprocess.check_output(["git", *words]).decode(errors="replace").strip()


check = os.environ["CHECK"]
facts = {
    "title": os.environ["TITLE"],
    "branch": git("branch", "--show-current"),
    "changed": git("diff", "--shortstat", os.environ["BASE"], "HEAD", "--"),
    "check_passed": subprocess.call(check, shell=True, stdout=sys.stderr) == 0 if check else None,
}
print(json.dumps(json.loads(os.environ["WORK"]) | facts))
