"""`relay validate`, which makes the checks that precede a run, and reports every fault at once."""

from relay.runs.loader import flow_file, load_flow
from relay.runs.packed_flow import pack_flow
from relay.runs.preflight import ErrorCollector, Preflight
from relay.settings import read_settings
from relay_cli.flags import FlowArgument, JsonFlag
from relay_cli.terminal import logger, out, plain_text, print_json
from relay_flows.compiled import providers_of
from relay_flows.graph import Graph
from relay_harness.providers.registry import ProviderRegistry
from relay_proto.errors import NoProvider
from relay_proto.faults import Fault
from relay_proto.runs.values import RunOptions


def validate(flow: FlowArgument, /, *, json: JsonFlag = False) -> None:
    """Check a flow, its prompts and its settings. Nothing is run, and no stack is started."""
    loaded = load_flow(flow)
    folder = flow_file(flow).parent.resolve()
    warnings = loaded.warnings()
    refusals = ErrorCollector()
    providers = ProviderRegistry()
    with refusals.collecting():
        pack_flow(loaded, folder)
    with refusals.collecting():
        providers.get("scripted").check(folder, [])
    with refusals.collecting():
        settings = read_settings(folder)
        warnings += settings.warnings
        options = RunOptions(provider=settings.options.get("provider"))
        try:
            providers_of(Graph(loaded.spec.steps), options.provider)
        except NoProvider as error:
            warnings.append(Fault(path="provider", message=error.message))
        else:
            warnings += Preflight(loaded.spec, options, providers).check(folder)
    refusals.raise_any()
    if json:
        summary = {"name": loaded.name, "version": loaded.spec.version, "steps": list(loaded.steps)}
        print_json(
            {"valid": True, **summary, "warnings": [warning.model_dump() for warning in warnings]}
        )
        return
    for warning in warnings:
        logger.warning("%s", warning)
    steps = "1 step" if len(loaded.steps) == 1 else f"{len(loaded.steps)} steps"
    out.print(plain_text(f"{loaded.name} {loaded.spec.version} is valid ({steps})."))
