"""Commits the changes in a task's worktree, if there are any."""

import os
import subprocess
import sys


def git(*words: str, stdin: str = "") -> None:
    if subprocess.run(["git", *words], input=stdin.encode()).returncode:
        sys.exit(f"`git {words[0]}` failed in {os.environ['PWD']}. Mend that, then resume the run.")


git("add", "--all")
has_changes = subprocess.call(["git", "diff", "--cached", "--quiet"]) != 0
if has_changes:
    git("commit", "--file=-", stdin=f"{os.environ['TITLE']}\n\n{os.environ['SUMMARY']}\n")
