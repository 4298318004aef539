"""Prints the run's handoffs as a report in Markdown."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any


def code(text: str) -> str:
    """Return `text` as inline code, so that nothing from the repository is read as Markdown."""
    return "`" + " ".join(text.replace("`", "'").replace("|", "\\|").split()) + "`"


def cell(value: str | int) -> str:
    return code(value) if isinstance(value, str) else f"{value:,}"


def table(title: str, headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> Iterator[str]:
    """Yield the lines of a section with a table, or none if there are no rows."""
    if not rows:
        return
    cells = [headings, *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield f"\n## {title}\n"
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"


def report(handoffs: dict[str, Any], scripted: bool) -> Iterator[str]:
    sizes = handoffs["sizes"]
    todos = handoffs["todos"]
    basics = handoffs["basics"]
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
    files = Path(os.environ["RELAY_HANDOFFS_DIR"]).glob("*.json")
    run_handoffs = {path.stem: json.loads(path.read_bytes()) for path in files}
    run_input = json.loads(Path(os.environ["RELAY_INPUT_JSON"]).read_bytes())
    lines = report(run_handoffs, run_input["scripted"])
    sys.stdout.buffer.write("\n".join([*lines, ""]).encode(errors="replace"))
