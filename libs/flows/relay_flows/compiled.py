"""A flow as the services read it: from JSON, checked again, since any HTTP caller can send one."""

from dataclasses import dataclass
from functools import lru_cache

from pydantic import ValidationError

from relay_flows.checks import graph_faults
from relay_flows.graph import Graph
from relay_flows.schemas import schema_problem
from relay_proto import jsontext
from relay_proto.errors import Fault, FlowDefinitionError, faults_of
from relay_proto.flow import FlowSpec, PromptStep, WorkStep


@dataclass(frozen=True, eq=False)
class CompiledFlow:
    spec: FlowSpec
    graph: Graph


@lru_cache(maxsize=32)
def read_flow(data: bytes) -> CompiledFlow:
    """Only parses, so that a flow which was accepted once opens under any later limits."""
    try:
        spec = FlowSpec.model_validate_json(data)
    except ValidationError as error:
        raise FlowDefinitionError("The flow has faults:", faults_of(error)) from None
    return CompiledFlow(spec, Graph(spec.steps))


@lru_cache(maxsize=32)
def check_flow(flow: CompiledFlow) -> None:
    spec = flow.spec
    faults = []
    places = {jsontext.dump(spec.input): ("input", spec.input)}
    for name, step in spec.steps.items():
        if isinstance(step, PromptStep) and step.prompt is None:
            message = "Send the file's text as 'prompt'."
            faults.append(Fault(path=f"steps.{name}.prompt_file", message=message))
        if isinstance(step, WorkStep):
            schema = step.output.json_schema
            places[jsontext.dump(schema)] = (f"steps.{name}.output.schema", schema)
    for path, schema in places.values():
        if schema and (problem := schema_problem(schema)):
            faults.append(Fault(path=path, message=problem))
    if faults := faults or graph_faults(spec.steps, spec.input):
        raise FlowDefinitionError(f"The flow {spec.name!r} has faults:", faults)
