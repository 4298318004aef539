"""`relay demo`, which runs the `repo-report` example and needs no model."""

from pathlib import Path

from relay.home import Home
from relay.runs.client import open_run_client
from relay.runs.preparation import StartOptions, prepare_run
from relay.stack import is_remote
from relay_cli.commands.runs import follow
from relay_cli.commands.stack.lifecycle import install_servers
from relay_cli.flags import BillingFlag, JsonFlag, WorkspaceFlag, YesFlag
from relay_cli.terminal import logger, out, plain_text
from relay_harness.providers.registry import ProviderRegistry

FLOW = Path(__file__).parents[2] / "examples" / "repo-report"


async def demo(
    *,
    provider: str = "scripted",
    billing: BillingFlag = None,
    yes: YesFlag = False,
    workspace: WorkspaceFlag = None,
    json: JsonFlag = False,
) -> int:
    """Run a sample flow that surveys this repository, and print its report. It changes no file.

    Parameters
    ----------
    provider
        Name a real provider, such as claude, to have a model write the report's advice.
    """
    options = StartOptions(flag_provider=provider, billing=billing)
    run_input = {"scripted": provider == "scripted"}
    prepared = prepare_run(FLOW, run_input, options, ProviderRegistry(), is_remote())
    if is_remote():
        logger.warning("A remote stack cannot see this folder, so it surveys an empty one.")
    elif not Home.current().endpoint():
        install_servers(yes)
    async with open_run_client(workspace, logger) as client:
        accepted = await client.start(prepared, None, {})
        started = await follow.load_started_run(client, accepted, prepared.warnings)
        run = await follow.follow_run(client, started, json)
    report = Path(run.artifacts.get("report.md", ""))
    if not json and report.is_file():
        out.print(plain_text(f"\n{report.read_text('utf-8', errors='replace')}"))
    code = follow.report_outcome(run, json)
    if not json:
        stop_hint = "" if is_remote() else " `relay down` stops the stack."
        out.print(f"Look closer with `relay show {run.run_id}`.{stop_hint}")
    return code
