"""Prints the review as Markdown, the worst first. Exits with 3 if it has a blocker."""

import json
import os
import sys
from pathlib import Path

SEVERITIES = ["blocker", "should-fix", "minor"]

review = json.loads(Path(os.environ["RELAY_HANDOFFS_DIR"], "review.json").read_bytes())
findings = sorted(review["findings"], key=lambda found: SEVERITIES.index(found["severity"]))

parts = ["# Review", review["summary"]]
for found in findings:
    place = f"{found['file']}:{found['line']}" if found.get("line") else found["file"]
    parts += [f"## {found['severity']}: {found['title']}", f"`{place}`", found["evidence"]]
    parts += [f"Fix: {found['fix']}"]
if review["dismissed"]:
    parts += ["## Checked and dismissed", "\n".join(f"- {why}" for why in review["dismissed"])]
sys.stdout.buffer.write(("\n\n".join(parts) + "\n").encode(errors="replace"))
sys.exit(3 if any(found["severity"] == "blocker" for found in findings) else 0)
