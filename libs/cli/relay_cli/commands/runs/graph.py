"""`relay graph`."""

from relay.runs.loader import load_flow
from relay_cli.flags import FlowArgument, JsonFlag
from relay_cli.mermaid import flowchart
from relay_cli.terminal import print_json, write
from relay_flows.graph import Graph


def graph(flow: FlowArgument, /, *, json: JsonFlag = False) -> None:
    """Draw a flow, as a Mermaid flowchart. Nothing is run, and no stack is started."""
    loaded = load_flow(flow)
    chart = flowchart(Graph(loaded.spec.steps))
    if json:
        print_json({"name": loaded.name, "version": loaded.spec.version, "mermaid": chart})
    else:
        write(chart)
