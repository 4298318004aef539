"""`relay validate`."""

from relay.loading import flow_file, load_flow
from relay.preparing import pack
from relay.settings import read_settings
from relay_cli.flags import FlowArgument, JsonFlag
from relay_cli.terminal import logger, out, plain, print_json
from relay_flows.run.lifecycle import providers_of
from relay_harness.providers.registry import ProviderRegistry
from relay_proto.errors import Fault, NoProvider


def validate(flow: FlowArgument, /, *, json: JsonFlag = False) -> None:
    """Check a flow, its prompts and its settings. Nothing is run, and no stack is started."""
    loaded, folder = load_flow(flow), flow_file(flow).parent.resolve()
    pack(loaded, folder)
    settings = read_settings(folder)
    warnings = [*loaded.warnings(), *settings.warnings]
    providers = ProviderRegistry()
    providers.get("scripted").check(folder)
    try:
        chosen = providers_of(loaded.spec, settings.options.get("provider"))
    except NoProvider as error:
        chosen = set()
        warnings.append(Fault(path="provider", message=error.message))
    for name in chosen:
        providers.get(name)
    if json:
        about = {"name": loaded.name, "version": loaded.spec.version, "steps": list(loaded.steps)}
        print_json({"valid": True, **about, "warnings": [w.model_dump() for w in warnings]})
        return
    for warning in warnings:
        logger.warning("%s", warning)
    steps = f"{len(loaded.steps)} step{'s' * (len(loaded.steps) != 1)}"
    out.print(plain(f"{loaded.name} {loaded.spec.version} is valid ({steps})."))
