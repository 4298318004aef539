"""Prints the review as Markdown, the worst first. Exits with 3 if it has a blocker."""

import json
import os
import sys
from pathlib import Path

SEVERITIES = ["blocker", "should-fix", "minor"]

review = json.loads(Path(os.environ["RELAY_HANDOFFS_DIR"], "review.json").read_bytes())
findings = sorted(review["findings"], key=lambda finding: SEVERITIES.index(finding["severity"]))

parts = ["# Review", review["summary"]]
for finding in findings:
    place = f"{finding['file']}:{finding['line']}" if finding.get("line") else finding["file"]
    parts += [f"## {finding['severity']}: {finding['title']}", f"`{place}`", finding["evidence"]]
    parts += [f"Fix: {finding['fix']}"]
if review["dismissed"]:
    parts += [
        "## Checked and dismissed",
        "\n".join(f"- {reason}" for reason in review["dismissed"]),
    ]
sys.stdout.buffer.write(("\n\n".join(parts) + "\n").encode(errors="replace"))
sys.exit(3 if any(finding["severity"] == "blocker" for finding in findings) else 0)
