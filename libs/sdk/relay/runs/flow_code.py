"""Works out which of a flow's types need its own Python, and where a spawner finds that."""

import sys
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Literal

from relay_flows.definition import Flow
from relay_flows.validator_digests import validators_digest
from relay_proto.content import Content
from relay_proto.runs.flow import FlowCode


def flow_code(
    flow: Flow, folder: Path | None, bundle: Content | None, remote: bool, pushed: bool
) -> FlowCode | None:
    """Return None if JSON Schema says all, so that nothing has to import the flow.

    Validators always need the flow. Formats and defaults do only if it was loaded from its file,
    so that a flow which a program builds for itself can have a date in it, and no folder.
    """
    file = _bundled_file(flow, folder, bundle)
    is_importable = bool(file and flow.was_loaded)
    outputs = tuple(
        path
        for path, typed in flow.output_types()
        if typed.has_validators or (is_importable and typed.has_formats)
    )
    given: Literal["plain", "validated"] | None = None
    if flow.input_type.has_validators or (is_importable and not flow.input_type.is_plain):
        given = "validated"
    elif is_importable and pushed and flow.input_type.adapter:
        given = "plain"
    if not (outputs or given):
        return None
    interpreter = None if remote else sys.executable
    digests = {
        path: validators_digest(typed)
        for path, typed in flow.output_types()
        if typed.has_validators
    }
    return FlowCode(
        file=file, interpreter=interpreter, input=given, outputs=outputs, digests=digests
    )


def _bundled_file(flow: Flow, folder: Path | None, bundle: Content | None) -> str | None:
    """Return the flow's file, relative to its folder, if the copy of the folder holds it."""
    if not (folder and bundle):
        return None
    file = flow.file.parent.resolve() / flow.file.name if flow.file else folder / "flow.py"
    name = file.relative_to(folder).as_posix() if file.is_relative_to(folder) else None
    with zipfile.ZipFile(BytesIO(bundle.data)) as archive:
        return name if name in archive.namelist() else None
