"""What a step in a flow can refer to, and what the schemas say of it."""

from collections.abc import Iterator

from relay_flows.graph import Graph
from relay_flows.references import INDEX, INPUT, ITEM, Target
from relay_flows.schemas.json_schema import schema_at
from relay_proto.runs.flow import JsonSchema, LoopStep, MapStep, ResultStep


def known_handoffs(graph: Graph) -> list[str]:
    """All that are written in this body, or around it."""
    return list(dict.fromkeys(name for each in graph.outwards() for name in each.writers))


def is_carried(graph: Graph, handoff: str) -> bool:
    """Whether an earlier iteration of a loop may have written it."""
    return any(isinstance(g.holder, LoopStep) and handoff in g.writers for g in graph.outwards())


def nearest_map(graph: Graph) -> Graph | None:
    """The body whose `item` and `index` are meant."""
    return next((each for each in graph.outwards() if isinstance(each.holder, MapStep)), None)


def schemas_of(graph: Graph, name: str, input_schema: JsonSchema | None) -> list[JsonSchema]:
    """One for each writer of the value that is called `name`."""
    if name == INPUT:
        return [input_schema or {}]
    if name == INDEX:
        return [{"type": "integer"}]
    if name != ITEM:
        return [schema for each in graph.outwards() for schema in _written(each, name)] or [{}]
    body = nearest_map(graph)
    if not (body and body.parent and isinstance(body.holder, MapStep)):
        return [{}]
    return item_schemas(body.parent, body.holder, input_schema)


def item_schemas(graph: Graph, step: MapStep, input_schema: JsonSchema | None) -> list[JsonSchema]:
    over = Target.of(step.over.reference)
    return [schema_at(s, (*over.path, "0")) for s in schemas_of(graph, over.name, input_schema)]


def _written(graph: Graph, handoff: str) -> Iterator[JsonSchema]:
    for writer in graph.writers.get(handoff, ()):
        if isinstance(step := graph.steps[writer], ResultStep):
            yield step.output.json_schema or {}
        else:
            yield from _written(graph.bodies[writer], handoff)
