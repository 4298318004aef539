"""Prints the change as JSON. Exits with 3 if there is none."""

import json
import os
import subprocess
import sys

MAX_PATCH_CHARACTERS = 100_000
"""Every reviewer pays for the patch. Past this, they read the files instead."""
MAX_UNTRACKED_FILES = 200


def git(*words: str) -> str:
    result = subprocess.run(["git", "-c", "core.quotePath=false", *words], stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit("Run this in a git repository, with a --base that shares history with HEAD.")
    return result.stdout.decode(errors="replace")


os.chdir(git("rev-parse", "--show-toplevel").removesuffix("\n"))
base = git("merge-base", "--end-of-options", os.environ["BASE"], "HEAD").strip()
patch = git("diff", "--no-color", "--no-ext-diff", base, "--")
untracked = git("ls-files", "--others", "--exclude-standard").splitlines()
if not patch and not untracked:
    sys.exit(3)
change = {
    "base": base,
    "commits": git("log", "--max-count=50", "--format=%s", f"{base}..HEAD", "--").splitlines(),
    "changed_files": git("diff", "--name-status", base, "--").splitlines(),
    "untracked_files": untracked[:MAX_UNTRACKED_FILES],
    "patch": patch[:MAX_PATCH_CHARACTERS],
    "is_cut": len(patch) > MAX_PATCH_CHARACTERS or len(untracked) > MAX_UNTRACKED_FILES,
}
print(json.dumps(change))
