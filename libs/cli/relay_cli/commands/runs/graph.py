"""`relay graph`."""

import re
from collections.abc import Iterator

from relay.runs.loader import load_flow
from relay_cli.flags import FlowArgument, JsonFlag
from relay_cli.terminal import print_json, write_stdout
from relay_flows.graph import Graph, Node, routes_of
from relay_proto import jsontext
from relay_proto.runs.flow import LoopStep, MapStep, ParallelStep


def graph(flow: FlowArgument, /, *, json: JsonFlag = False) -> None:
    """Draw a flow, as a Mermaid flowchart. Nothing is run, and no stack is started."""
    loaded = load_flow(flow)
    chart = flowchart(Graph(loaded.spec.steps))
    if json:
        print_json({"name": loaded.name, "version": loaded.spec.version, "mermaid": chart})
    else:
        write_stdout(chart)


_SHAPES = {
    "prompt": "({})",
    "agent": "[[{}]]",
    "branch": "{{{}}}",
    "parallel": "{{{{{}}}}}",
    "terminal": "([{}])",
    "ask": "[/{}/]",
}
_UNSAFE = re.compile(
    r"[^A-Za-z0-9 _.,:-]"
    # A label is read as Markdown, which has lists, and emphasis at the edge of a word.
    r"|^[\d-]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])"
    # Mermaid looks for `direction TB` and `style ...:#` even inside quotes.
    r"|(?<=direction) |:(?! )"
)


def flowchart(graph: Graph) -> str:
    return "".join(f"{line}\n" for line in ["flowchart TD", *_chart_lines(graph, "n", "    ")])


def _chart_lines(graph: Graph, prefix: str, indent: str) -> Iterator[str]:
    numbered = {id: f"{prefix}{number}" for number, id in enumerate(graph.nodes, 1)}
    for id, node in graph.nodes.items():
        label = _quoted_label(_caption(node))
        if body := graph.bodies.get(id):
            yield f"{indent}subgraph {numbered[id]} [{label}]"
            yield from _chart_lines(body, f"{numbered[id]}_", f"{indent}    ")
            yield f"{indent}end"
        else:
            yield indent + numbered[id] + _SHAPES.get(node.step.kind, "[{}]").format(label)
    for id, node in graph.nodes.items():
        for successor in node.successors:
            # A fork leads to its join by way of the branches.
            if successor.name != node.name:
                yield f"{indent}{numbered[id]} {_arrow(node, successor)} {numbered[successor.id]}"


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
    """Dotted and labelled for a route. A parallel step's routes leave from its join."""
    fields = (
        [] if source.is_fork else [at for at, to in routes_of(source.step) if to == target.name]
    )
    if target.is_join or not fields:
        return "-->"
    words = (at.removeprefix("on_").replace("_", " ").replace(".", " ") for at in fields)
    return f"-.->|{_quoted_label(', '.join(words))}|"


def _quoted_label(text: str) -> str:
    """In ASCII, so that it is the same in any locale."""
    return '"' + _UNSAFE.sub(lambda unsafe: f"#{ord(unsafe[0])};", text) + '"'
