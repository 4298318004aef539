"""`relay doctor`."""

import sys
from contextlib import redirect_stdout
from textwrap import indent
from typing import TYPE_CHECKING

from relay.home import Home
from relay.stack import is_remote
from relay_cli import exit_codes
from relay_cli.flags import JsonFlag
from relay_cli.terminal import out, plain_text, print_json
from relay_harness.providers.registry import ProviderRegistry
from relay_proto.fields import Billing

if TYPE_CHECKING:
    from relay_cli.commands.stack.checks import Check

_STATUS_STYLES = {"ok": "green", "note": "yellow", "fault": "red"}


def doctor(*, billing: Billing | None = None, json: JsonFlag = False) -> int:
    """Check the servers, the stack, settings, agent CLIs and logins. Exits with 1 on a fault.

    It starts no stack and calls no model.

    Parameters
    ----------
    billing
        Check the logins for this billing, and not for the one in your settings.
    """
    with redirect_stdout(sys.stderr):  # A provider's package may print as it loads.
        checks = _run_checks(billing)
    faults = sum(check.status == "fault" for check in checks)
    if json:
        print_json({"ok": not faults, "checks": [check.model_dump() for check in checks]})
    else:
        _print_checks(checks, faults)
    return exit_codes.FAILED if faults else 0


def _run_checks(billing: Billing | None) -> list["Check"]:
    from relay_cli.commands.stack import checks as machine
    from relay_cli.commands.stack import (
        checks as providers,  # They load the servers' client libraries.
    )

    if is_remote():
        return [
            *machine.check_programs(),
            machine.check_remote_stack(),
            providers.check_settings(None)[0],
        ]
    registry = ProviderRegistry()
    settings, options = providers.check_settings(registry.names())
    return [
        *machine.check_programs(),
        *machine.check_local_stack(Home.current(), registry.names()),
        settings,
        *providers.check_providers(registry, options | ({"billing": billing} if billing else {})),
    ]


def _print_checks(checks: list["Check"], faults: int) -> None:
    width = max(len(check.name) for check in checks)
    for check in checks:
        head = f"  {plain_text(check.name).ljust(width)}  "
        out.print(check.status.ljust(5), style=_STATUS_STYLES[check.status], end="")
        out.print(head + indent(plain_text(check.message), " " * (5 + len(head))).lstrip())
    out.print(f"\nFaults to mend: {faults}." if faults else "\nNo faults.")
