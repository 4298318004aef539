"""`relay doctor`, which runs the checks in `checks`, and prints them as a report."""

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

    The command starts no stack and calls no model. Each fault comes with how to mend it.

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
    """Run every check that applies. A remote stack does not use this machine's servers or CLIs."""
    from relay_cli.commands.stack import checks  # Imported late, since it loads server libraries.

    if is_remote():
        settings, _ = checks.check_settings(None)
        return [*checks.check_programs(), checks.check_remote_stack(), settings]
    registry = ProviderRegistry()
    settings, options = checks.check_settings(registry.names())
    if billing:
        options = options | {"billing": billing}
    return [
        *checks.check_programs(),
        *checks.check_local_stack(Home.current(), registry.names()),
        settings,
        *checks.check_providers(registry, options),
    ]


def _print_checks(checks: list["Check"], faults: int) -> None:
    width = max(len(check.name) for check in checks)
    for check in checks:
        head = f"  {plain_text(check.name).ljust(width)}  "
        out.print(check.status.ljust(5), style=_STATUS_STYLES[check.status], end="")
        out.print(head + indent(plain_text(check.message), " " * (5 + len(head))).lstrip())
    out.print(f"\nFaults to mend: {faults}." if faults else "\nNo faults.")
