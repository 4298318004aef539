"""The child process in which a spawner runs a flow's validators.

The validators are those of the flow's Pydantic types. They are a user's code, which a service never
imports. So the spawner starts `python -m relay.flow_process FILE`, if possible with the Python that
started the run, which has the flow's packages. This module is in the SDK because it uses the SDK's
loader of flows.

The process reads one request from stdin, and writes the answer as the last line of stdout.
`relay_harness.steps.attempts.validators` is the parent's side.
"""

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from relay.runs.loader import IMPORTED_FOR_A_RUN, error_location, load_flow
from relay_flows.definition import Flow
from relay_flows.schemas.validators import apply_validators
from relay_proto import jsontext
from relay_proto.errors import RelayError
from relay_proto.runs.commands import RunValidators, ValidationResult


def validate(request: RunValidators, load: Callable[[], Flow]) -> ValidationResult:
    """Run the validators. Any failure of the user's code becomes the answer's `problem`."""
    try:
        flow = load()
    except RelayError as error:
        return ValidationResult(problem=jsontext.clean(f"Its validators cannot be loaded. {error}"))
    try:
        return apply_validators(flow, request)
    except (Exception, SystemExit) as error:
        last_frame = traceback.extract_tb(error.__traceback__)[-1]
        location = error_location(error, flow.file or Path(last_frame.filename))
        advice = "To refuse a value, raise ValueError."
        problem = f"A validator raised {type(error).__name__}: {error} ({location}). {advice}"
        return ValidationResult(problem=jsontext.clean(problem))


def main(file: Path) -> None:
    """Answer one request for the flow in `file`, and exit. What the flow prints goes to stderr."""
    request = RunValidators.model_validate_json(sys.stdin.buffer.read())
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        sys.dont_write_bytecode = True  # Several runs share this copy of the flow's folder.
        sys.path.insert(0, str(file.parent))  # A validator may import a neighbour when it runs.
        os.environ[IMPORTED_FOR_A_RUN] = "1"
        answers.write(b"\n" + validate(request, lambda: load_flow(file)).encode())
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # A thread that the flow has started must not keep the process alive.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
