"""Commits a task's worktree, runs the check, and prints the result as JSON. It can run twice."""

import json
import os
import subprocess
import sys


def git(*words: str, stdin: str = "") -> str:
    ran = subprocess.run(["git", *words], input=stdin.encode(), stdout=subprocess.PIPE)
    if ran.returncode:
        sys.exit(f"`git {words[0]}` failed in {os.environ['PWD']}. Mend that, then resume the run.")
    return ran.stdout.decode(errors="replace").strip()


task, work = json.loads(os.environ["TASK"]), json.loads(os.environ["WORK"])

git("add", "--all")
if git("diff", "--cached", "--name-only"):
    git("commit", "--file=-", stdin=f"{task['title']}\n\n{work['summary']}\n")

# After the commit, so that what the check leaves behind stays out of it.
check = os.environ["CHECK"]
passed = subprocess.call(check, shell=True, stdout=sys.stderr) == 0 if check else None

result = {
    "title": task["title"],
    "branch": git("branch", "--show-current"),
    "changed": git("diff", "--shortstat", os.environ["BASE"], "HEAD", "--"),
    "check_passed": passed,
}
print(json.dumps(work | result))
