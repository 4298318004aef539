"""A flow as the services read it: from JSON, checked again, since any HTTP caller can send one."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakSet

from pydantic import ValidationError

from relay_flows import ids
from relay_flows.graph import Graph, Node
from relay_flows.graph_checks import graph_faults
from relay_flows.schemas.json_schema import schema_faults
from relay_flows.templates import syntax_faults
from relay_proto import jsontext
from relay_proto.caches import cached_by_length
from relay_proto.errors import FlowDefinitionError, NoProvider
from relay_proto.faults import Fault, faults_of
from relay_proto.fields import STORED
from relay_proto.limits import MIB
from relay_proto.runs.flow import (
    AgentStep,
    AskStep,
    FlowSpec,
    MapStep,
    PromptStep,
    ResultStep,
    Step,
)

_TEMPLATE_FIELDS: dict[type, list[str]] = {
    PromptStep: ["prompt"],
    AgentStep: ["task"],
    AskStep: ["message"],
}


@dataclass(frozen=True, eq=False)
class CompiledFlow:
    spec: FlowSpec
    graph: Graph

    def graph_at(self, scope: str) -> Graph:
        return self._graphs[ids.path_of(scope)] if scope else self.graph

    def node(self, id: str) -> Node:
        return self.graph_at(ids.scope_of(id)).nodes[ids.name_of(id)]

    def step(self, id: str) -> Step:
        return self.spec.steps.get(id) or self.node(id).step

    def conversation(self, id: str) -> str | None:
        """Names the conversation of a step's `session`.

        Each item of a map has its own, unless a step outside that map has the same session.
        """
        step = self.step(id)
        if not (isinstance(step, PromptStep) and step.session):
            return None
        path = self._session_homes[step.session]
        home = next(s for s in ids.enclosing_scopes(ids.scope_of(id)) if ids.path_of(s) == path)
        return home + step.session

    @cached_property
    def _graphs(self) -> dict[str, Graph]:
        return {graph.path: graph for graph in self.graph.with_bodies()}

    @cached_property
    def _session_homes(self) -> dict[str, str]:
        """The path of the innermost map that holds all the steps of each session."""
        shared: dict[str, list[str]] = {}
        for graph, _, step in self.graph.walk():
            if isinstance(step, PromptStep) and step.session:
                maps = [g.path for g in graph.enclosing_graphs() if isinstance(g.holder, MapStep)]
                shared[step.session] = [p for p in shared.get(step.session, maps) if p in maps]
        return {session: paths[0] if paths else "" for session, paths in shared.items()}


_checked = WeakSet[CompiledFlow]()


@cached_by_length(8 * MIB)
def read_flow(data: bytes) -> CompiledFlow:
    """Only parses, so that a flow which was accepted once opens under any later limits."""
    try:
        spec = FlowSpec.model_validate_json(data, context=STORED)
    except ValidationError as error:
        raise FlowDefinitionError("The flow has faults:", faults_of(error)) from None
    return CompiledFlow(spec, Graph(spec.steps))


def check_flow(flow: CompiledFlow) -> None:
    """Raise `FlowDefinitionError` with the flow's faults. It may raise `Deferred` first."""
    if flow in _checked:
        return
    spec = flow.spec
    faults = []
    schemas = {jsontext.dump(spec.input): ("input", spec.input)}
    templates = {}
    for graph, name, step in flow.graph.walk():
        place = f"{graph.place}.{name}"
        if isinstance(step, PromptStep) and step.prompt is None:
            message = "Send the file's text as 'prompt'."
            faults.append(Fault(path=f"{place}.prompt_file", message=message))
        if isinstance(step, ResultStep):
            schema = step.output.json_schema
            schemas[jsontext.dump(schema)] = (f"{place}.output.schema", schema)
        for field in _TEMPLATE_FIELDS.get(type(step), ()):
            templates[f"{place}.{field}"] = getattr(step, field) or ""
    faults += schema_faults({path: schema for path, schema in schemas.values() if schema})
    faults += syntax_faults(templates)
    if faults := faults or graph_faults(spec.steps, spec.input):
        raise FlowDefinitionError(f"The flow {spec.name!r} has faults:", faults)
    _checked.add(flow)


_SELECT_A_PROVIDER = (
    'Pass --provider claude, or write {"provider": "claude"} to settings.json '
    "in the flow's folder or in ~/.relay."
)
_NAME_A_PROVIDER = "A fork has its parent's, which had none. Pass --provider claude."


def providers_of(graph: Graph, selected: str | None, in_a_fork: bool = False) -> set[str]:
    """The providers that a run would use. Nothing falls back to one that was not chosen."""
    providers = set()
    for _, name, step in graph.walk():
        if isinstance(step, PromptStep):
            if not (provider := step.provider or selected):
                advice = _NAME_A_PROVIDER if in_a_fork else _SELECT_A_PROVIDER
                raise NoProvider(f"The step {name!r} needs a provider. {advice}")
            providers.add(provider)
    return providers
