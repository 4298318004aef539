"""Imports a flow from its folder, and turns any failure into an error that names the line.

Only callers import flows. A service never does: a spawner leaves that to `relay.flow_process`.
"""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from relay.arguments import StrPath, absolute_path
from relay_flows import step
from relay_flows.definition import Flow
from relay_proto.errors import FlowDefinitionError, InvalidSettings
from relay_proto.faults import Fault, did_you_mean
from relay_proto.streams import new_id

IMPORTED_FOR_A_RUN = "RELAY_IMPORTED_FOR_A_RUN"
"""The variable that is set in the child process that imports a flow for its validators."""

_import_lock = threading.RLock()
"""An import changes `sys.path` and `sys.stdout`, which every thread shares."""


def flow_file(path: StrPath) -> Path:
    """Return the file that defines the flow at `path`, which is that file or its folder."""
    given = absolute_path(path)
    is_file = os.path.isfile(given)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
    return given if is_file or given.suffix == ".py" else given / "flow.py"


def load_flow(path: StrPath) -> Flow:
    """Import a flow's file, and return its module-level `flow`.

    The file may import its neighbours. Whatever it prints goes to stderr.

    Args:
        path: The flow's folder, which holds `flow.py`, or the Python file itself.

    Raises:
        FlowDefinitionError: The file cannot be read or imported, or defines no valid `flow`.
    """
    file = flow_file(path)
    try:
        source = file.read_bytes()
    except OSError as error:
        raise FlowDefinitionError(
            f"Cannot read {file}: {error.strerror}. Name a folder that holds a flow.py."
        ) from None
    if b"\0" in source:
        raise FlowDefinitionError(f"{file} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    # Pydantic resolves a model's annotations through its module, so the module stays imported.
    module = ModuleType(f"relay_flow_{new_id()}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    try:
        with _import_lock, _neighbours_importable(file.parent), redirect_stdout(sys.stderr):
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except InvalidSettings:
        raise
    except FlowDefinitionError as error:
        raise FlowDefinitionError(
            f"{error_location(error, file)}: {error.message}", error.faults
        ) from None
    except (Exception, SystemExit) as error:
        fault = Fault(path=error_location(error, file), message=_describe_error(error))
        raise FlowDefinitionError("The flow cannot be imported. Mend this:", [fault]) from None
    flow = getattr(module, "flow", None)
    if not isinstance(flow, Flow):
        raise FlowDefinitionError(f"{file} has no flow. Write `flow = define_flow(...)` in it.")
    return replace(flow, file=file, was_loaded=True)


@contextmanager
def _neighbours_importable(folder: Path) -> Iterator[None]:
    """Let the block import the modules in `folder`, and unload them afterwards.

    They must not stay loaded, since another flow's modules may have the same names.
    """
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - before:
            top = folder / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__file__", None) or "/")
            if file == top.with_suffix(".py") or file.is_relative_to(top):
                del sys.modules[name]


def _describe_error(error: BaseException) -> str:
    if isinstance(error, AttributeError) and error.obj is step and error.name:
        return f"There is no step.{error.name}.{did_you_mean(error.name, step.__all__)}"
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {message}"


def error_location(error: BaseException, file: Path) -> str:
    """Return `file:line` for the innermost line of the user's own code that led to an error."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{error.filename}:{error.lineno}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).parent == file.parent:
            return f"{frame.filename}:{frame.lineno}"
    return str(file)
