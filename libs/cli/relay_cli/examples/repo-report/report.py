"""Prints the run's handoffs as a report in Markdown."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any


def code(text: str) -> str:
    """Names and notes from the repository stay text, whatever they hold."""
    return "`" + " ".join(text.replace("`", "'").replace("|", "\\|").split()) + "`"


def table(title: str, headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> Iterator[str]:
    if not rows:
        return
    cells = [headings, *([code(c) if isinstance(c, str) else f"{c:,}" for c in r] for r in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield f"\n## {title}\n"
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"


def report(handoffs: dict[str, Any], scripted: bool) -> Iterator[str]:
    sizes, todos, basics = handoffs["sizes"], handoffs["todos"], handoffs["basics"]
    yield f"# Report on {code(sizes['folder'])}\n"
    yield f"Text files: {sizes['files']:,}. Lines: {sizes['lines']:,}. Notes: {todos['count']:,}."
    for verb, wanted in (("Has", True), ("Lacks", False)):
        if listed := [what for what, found in basics.items() if found is wanted]:
            yield f"{verb}: {', '.join(listed)}."
    yield from table("What it is made of", ["Kind", "Lines"], sizes["kinds"])
    hotspots = handoffs.get("hotspots", [])
    yield from table("Hotspots: long and often changed", ["File", "Changes", "Lines"], hotspots)
    yield from table("Longest files", ["File", "Lines"], sizes["largest"])
    yield from table("Open notes", ["Where", "Note"], todos["first"])
    yield "\n## Advice\n"
    if scripted:
        yield "This part is scripted. For an agent's advice, run `relay demo --provider claude`.\n"
    for number, advice in enumerate(handoffs["advice"]["steps"], start=1):
        yield f"{number}. {advice}"


if __name__ == "__main__":
    written = Path(os.environ["RELAY_HANDOFFS_DIR"]).glob("*.json")
    given = json.loads(Path(os.environ["RELAY_INPUT_JSON"]).read_bytes())
    lines = report(
        {path.stem: json.loads(path.read_bytes()) for path in written}, given["scripted"]
    )
    sys.stdout.buffer.write("\n".join([*lines, ""]).encode(errors="replace"))
