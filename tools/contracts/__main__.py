"""`python -m tools.contracts [--check]`."""

import argparse
import sys
import warnings
from pathlib import Path

from pydantic.warnings import UnsupportedFieldAttributeWarning

from relay_gateway.service import create_app
from tools.contracts import asyncapi, configuration, json_schema
from tools.contracts.layout import laid_out


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the contract files from the models.")
    parser.add_argument("--check", action="store_true", help="only fail if a file is stale")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)  # FastAPI's own.
    documents = {
        json_schema.FILE: json_schema.document(),
        "openapi.json": create_app().openapi(),
        "asyncapi.json": asyncapi.document(),
    }
    texts = {name: f"{laid_out(document)}\n" for name, document in documents.items()}
    stale = []
    for name, text in (texts | {configuration.FILE: configuration.page()}).items():
        path, content = arguments.folder / name, text.encode()
        if not arguments.check:
            path.write_bytes(content)
        elif not path.exists() or path.read_bytes() != content:
            stale.append(name)
    if stale:
        sys.exit(f"Stale in proto/: {', '.join(stale)}. Run `make contracts`, and commit them.")


if __name__ == "__main__":
    main()
