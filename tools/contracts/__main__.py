"""Writes the generated files, or with `--check` fails if one is stale.

`make contracts` and `make lint` run it, as `python -m tools.contracts`.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path
from typing import Any

from pydantic.warnings import UnsupportedFieldAttributeWarning

from relay_gateway.service import create_app
from tools.contracts import asyncapi, cli_reference, configuration, json_schema

WIDTH = 100
PAGES = {
    "../docs/reference/cli.md": cli_reference.page,
    "../docs/reference/settings.md": configuration.page,
}
"""The generated pages of the docs, by their paths from `proto/`."""
MARKER = "<!-- `make contracts` writes the rest of this page. -->"
"""What is above this line in a generated page is written by hand, and is kept."""


def main() -> None:
    """Write or check the files, as the command line says."""
    parser = argparse.ArgumentParser(description="Write the contract files from the models.")
    parser.add_argument("--check", action="store_true", help="only fail if a file is stale")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[2] / "proto")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)  # FastAPI's own.
    documents = {
        json_schema.FILE: json_schema.document(),
        "openapi.json": create_app().openapi(),
        "asyncapi.json": asyncapi.document(),
    }
    texts = {name: f"{format_json(document)}\n" for name, document in documents.items()}
    for name, page in PAGES.items():
        texts[name] = below_introduction(arguments.folder / name, page())
    stale = []
    for name, text in texts.items():
        path = arguments.folder / name
        content = text.encode()
        if not arguments.check:
            path.write_bytes(content)
        elif not path.exists() or path.read_bytes() != content:
            stale.append(name)
    if stale:
        sys.exit(f"Stale in proto/: {', '.join(stale)}. Run `make contracts`, and commit them.")


def below_introduction(path: Path, generated: str) -> str:
    """Return the page at `path`, with `generated` in place of all that follows the marker."""
    current = path.read_text(encoding="utf-8") if path.exists() else ""
    introduction, _, _ = current.partition(MARKER)
    return f"{introduction}{MARKER}\n\n{generated}"


def format_json(value: Any, indent: str = "", label: str = "") -> str:
    """Format JSON for people to read and to diff: a value that fits on a line stays on one."""
    line = indent + label + json.dumps(value, ensure_ascii=False)
    if len(line) < WIDTH or not (value and isinstance(value, dict | list)):
        return line
    inner = f"{indent}  "
    if isinstance(value, dict):
        opening = "{"
        closing = "}"
        members = [
            format_json(member, inner, f"{json.dumps(key)}: ") for key, member in value.items()
        ]
    else:
        opening = "["
        closing = "]"
        members = [format_json(member, inner) for member in value]
    return "\n".join([indent + label + opening, ",\n".join(members), indent + closing])


if __name__ == "__main__":
    main()
