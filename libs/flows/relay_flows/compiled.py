"""Reads a compiled flow from its JSON, for the services and for the rules of a run.

Any HTTP caller can send a flow, so `check_flow` repeats the checks of `define_flow`.
"""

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
    """A flow's plain data with its graph. The methods take a run's step ids.

    A body is the steps inside a loop or a map. In the step id `waves[3].gate`, the scope
    `waves[3].` names one pass through a body. A path is an id or a scope without its indexes.
    `relay_flows.ids` takes ids apart.
    """

    spec: FlowSpec
    graph: Graph

    def graph_at(self, scope: str) -> Graph:
        """Return the graph of a scope: the flow's own steps, or a body."""
        return self._graphs[ids.path_of(scope)] if scope else self.graph

    def node(self, id: str) -> Node:
        """Return the graph node of a step id."""
        return self.graph_at(ids.scope_of(id)).nodes[ids.name_of(id)]

    def step(self, id: str) -> Step:
        """Return the definition of the step with this id."""
        return self.spec.steps.get(id) or self.node(id).step

    def conversation(self, id: str) -> str | None:
        """Return the key of the conversation that a step's `session` names, or None.

        Each item of a map has its own conversation, unless a step outside that map has the same
        session.
        """
        step = self.step(id)
        if not (isinstance(step, PromptStep) and step.session):
            return None
        path = self._session_paths[step.session]
        scopes = ids.enclosing_scopes(ids.scope_of(id))
        session_scope = next(scope for scope in scopes if ids.path_of(scope) == path)
        return session_scope + step.session

    @cached_property
    def _graphs(self) -> dict[str, Graph]:
        return {graph.path: graph for graph in self.graph.with_bodies()}

    @cached_property
    def _session_paths(self) -> dict[str, str]:
        """For each session, the path of the innermost map that holds all its steps."""
        # For each session, the paths of the maps around all its steps so far, innermost first.
        shared: dict[str, list[str]] = {}
        for graph, _, step in self.graph.walk():
            if isinstance(step, PromptStep) and step.session:
                bodies = graph.enclosing_graphs()
                maps = [body.path for body in bodies if isinstance(body.owner_step, MapStep)]
                earlier = shared.get(step.session, maps)
                shared[step.session] = [path for path in earlier if path in maps]
        return {session: paths[0] if paths else "" for session, paths in shared.items()}


_checked = WeakSet[CompiledFlow]()


@cached_by_length(8 * MIB)
def read_flow(data: bytes) -> CompiledFlow:
    """Parse a flow without checking it, so that a stored flow opens under any later limits."""
    try:
        spec = FlowSpec.model_validate_json(data, context=STORED)
    except ValidationError as error:
        raise FlowDefinitionError("The flow has faults:", faults_of(error)) from None
    return CompiledFlow(spec, Graph(spec.steps))


def check_flow(flow: CompiledFlow) -> None:
    """Raise `FlowDefinitionError` if the flow has faults.

    Schemas and templates can be slow to check, so a service has a worker process check them. In a
    service, this function raises `WorkDeferred` until the worker's results are there.
    """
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
    if not faults:
        faults = graph_faults(spec.steps, spec.input)
    if faults:
        raise FlowDefinitionError(f"The flow {spec.name!r} has faults:", faults)
    _checked.add(flow)


_SELECT_A_PROVIDER = (
    'Pass --provider claude, or write {"provider": "claude"} to settings.json '
    "in the flow's folder or in ~/.relay."
)
_NAME_A_PROVIDER = "A fork has its parent's, which had none. Pass --provider claude."


def providers_of(graph: Graph, selected: str | None, in_a_fork: bool = False) -> set[str]:
    """Return the providers that a run would use, given the run's `selected` provider.

    Raise `NoProvider` for a prompt step that has none, since nothing falls back silently.
    """
    providers = set()
    for _, name, step in graph.walk():
        if isinstance(step, PromptStep):
            provider = step.provider or selected
            if not provider:
                advice = _NAME_A_PROVIDER if in_a_fork else _SELECT_A_PROVIDER
                raise NoProvider(f"The step {name!r} needs a provider. {advice}")
            providers.add(provider)
    return providers
