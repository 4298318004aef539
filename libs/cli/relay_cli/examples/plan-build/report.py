"""Prints what is on each branch as Markdown. Exits with 3 if the check failed on one."""

import json
import os
import sys
from pathlib import Path

CHECKS = {True: "passed", False: "FAILED; `relay logs` has its output", None: "none was given"}

branches = json.loads(Path(os.environ["RELAY_HANDOFFS_DIR"], "branches.json").read_bytes())

parts = ["# Branches"]
for built in branches:
    facts = [
        f"Branch: `{built['branch']}`",
        f"Changed: {built['changed'] or 'nothing'}",
        f"Check: {CHECKS[built['check_passed']]}",
        *(f"Left undone: {what}" for what in built["left_undone"]),
    ]
    parts += [f"## {built['title']}", built["summary"], "\n".join(f"- {fact}" for fact in facts)]
sys.stdout.buffer.write(("\n\n".join(parts) + "\n").encode(errors="replace"))
sys.exit(3 if any(built["check_passed"] is False for built in branches) else 0)
