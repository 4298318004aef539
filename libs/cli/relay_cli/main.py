"""The entry point: finds the command, and turns a refusal into a message and an exit code."""

import sys

from cyclopts import App, CycloptsError

from relay_cli import exit_codes
from relay_cli.commands import stack
from relay_cli.terminal import err, plain, print_json
from relay_proto import __version__
from relay_proto.errors import InvalidRequest, RelayError

app = App(name="relay", help="Run teams of coding agents durably.", version=__version__)
for module in (stack,):
    module.register(app)


def main() -> None:
    try:
        code = app(exit_on_error=False, print_error=False, result_action="return_value")
    except CycloptsError as error:
        code = _refuse(InvalidRequest(f"{error} See `relay --help`."))
    except RelayError as error:
        code = _refuse(error)
    except KeyboardInterrupt:
        code = exit_codes.INTERRUPTED
    sys.exit(code or 0)


def _refuse(error: RelayError) -> int:
    err.print(plain(f"error: {error}"), style="red")
    if "--json" in sys.argv:
        faults = [fault.model_dump() for fault in error.faults]
        print_json({"error": {"code": error.code, "message": error.message, "errors": faults}})
    return exit_codes.of_refusal(error)
