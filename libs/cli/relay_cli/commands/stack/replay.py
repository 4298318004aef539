"""`relay replay`, which has the stack rebuild its read models, or compare them with the log."""

from relay.runs.client import open_run_client
from relay_cli import exit_codes
from relay_cli.flags import JsonFlag, Switch
from relay_cli.terminal import logger, out, print_json


async def replay(*, check: Switch = False, json: JsonFlag = False) -> int:
    """Rebuild the read models from the log, while the stack runs.

    Parameters
    ----------
    check
        Only compare the read models with the log, and exit with 1 if they differ.
    """
    async with open_run_client(None, logger) as client:
        report = await client.replay(check)
    failed = check and bool(report.differences)
    if json:
        print_json(report.model_dump(mode="json"))
    else:
        for table in report.differences:
            out.print(f"{table.table}: {table.missing} rows missing, {table.unexpected} unexpected")
        if failed:
            out.print("The read models differ from the log. `relay replay` rebuilds them.")
        else:
            done = "match" if check else "were rebuilt from"
            out.print(f"The read models {done} the log's {report.events:,} events.")
    return exit_codes.FAILED if failed else 0
