"""`relay graph`, which draws a flow as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from relay.runs.loader import load_flow
from relay_cli.flags import FlowArgument, JsonFlag
from relay_cli.terminal import print_json, write_stdout
from relay_flows.graph import Graph, Node, routes_of
from relay_proto import jsontext
from relay_proto.runs.flow import LoopStep, MapStep, ParallelStep

_SHAPES = {
    "prompt": "({})",
    "agent": "[[{}]]",
    "branch": "{{{}}}",
    "parallel": "{{{{{}}}}}",
    "terminal": "([{}])",
    "ask": "[/{}/]",
}
"""Mermaid's brackets for each kind of step, as format strings. Other kinds are rectangles."""
_UNSAFE = re.compile(
    r"[^A-Za-z0-9 _.,:-]"
    # A label is read as Markdown, which has lists, and emphasis at the edge of a word.
    r"|^[\d-]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])"
    # Mermaid looks for `direction TB` and `style ...:#` even inside quotes.
    r"|(?<=direction) |:(?! )"
)
"""The characters of a label that Mermaid could read as syntax."""


def graph(flow: FlowArgument, /, *, json: JsonFlag = False) -> None:
    """Draw a flow, as a Mermaid flowchart. Nothing is run, and no stack is started."""
    loaded = load_flow(flow)
    chart = flowchart(Graph(loaded.spec.steps))
    if json:
        print_json({"name": loaded.name, "version": loaded.spec.version, "mermaid": chart})
    else:
        write_stdout(chart)


def flowchart(graph: Graph) -> str:
    """Return the graph in Mermaid. Nodes are numbered, so no step's name can be read as syntax."""
    return "".join(f"{line}\n" for line in ["flowchart TD", *_chart_lines(graph, "n", "    ")])


def _chart_lines(graph: Graph, prefix: str, indent: str) -> Iterator[str]:
    """Yield the lines for a graph's nodes and then its arrows. A step's body is a subgraph."""
    node_ids = {id: f"{prefix}{number}" for number, id in enumerate(graph.nodes, 1)}
    for id, node in graph.nodes.items():
        label = _quoted_label(_caption(node))
        if body := graph.bodies.get(id):
            yield f"{indent}subgraph {node_ids[id]} [{label}]"
            yield from _chart_lines(body, f"{node_ids[id]}_", f"{indent}    ")
            yield f"{indent}end"
        else:
            yield indent + node_ids[id] + _SHAPES.get(node.step.kind, "[{}]").format(label)
    for id, node in graph.nodes.items():
        for successor in node.successors:
            # A parallel step's fork reaches its own join through the branches, so it gets no arrow.
            if successor.name != node.name:
                yield f"{indent}{node_ids[id]} {_arrow(node, successor)} {node_ids[successor.id]}"


def _caption(node: Node) -> str:
    match step := node.step:
        case LoopStep():
            until = f"{step.until.reference} is {jsontext.dump(step.until.equals)}"
            return f"{node.name}: loop until {until}, at most {step.max_iterations}"
        case MapStep():
            return f"{node.name}: map over {step.over.reference}"
        case ParallelStep():
            return f"{node.name}: {'parallel' if node.is_fork else 'join'}"
    return f"{node.name}: {step.kind}"


def _arrow(source: Node, target: Node) -> str:
    """Return a plain arrow for a dependency, or a dotted and labelled one for a route."""
    if source.is_fork or target.is_join:  # A parallel step's routes leave from its join.
        return "-->"
    fields = [field for field, destination in routes_of(source.step) if destination == target.name]
    if not fields:
        return "-->"
    labels = (field.removeprefix("on_").replace("_", " ").replace(".", " ") for field in fields)
    return f"-.->|{_quoted_label(', '.join(labels))}|"


def _quoted_label(text: str) -> str:
    """Quote a label, and escape it to ASCII, so that the chart is the same in any locale."""
    return '"' + _UNSAFE.sub(lambda unsafe: f"#{ord(unsafe[0])};", text) + '"'
