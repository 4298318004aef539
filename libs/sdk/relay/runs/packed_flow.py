"""Turns a flow into data that needs nothing more from the caller's disk.

Packing inlines the prompt files, checks the templates, bundles the folder, and notes which of the
flow's types need its own Python code. The result is what a run or a push stores.
"""

import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Literal

from relay.home import Home
from relay.runs.bundles import zip_folder
from relay_flows.definition import Flow
from relay_flows.graph import Graph
from relay_flows.schemas.value_type import validators_digest
from relay_flows.templates import template_problems
from relay_host.files import read_text
from relay_proto.content import Content
from relay_proto.errors import FlowDefinitionError
from relay_proto.faults import Fault
from relay_proto.runs.flow import AgentStep, AskStep, FlowCode, FlowSpec, PromptStep, Step


@dataclass(frozen=True)
class PackedFlow:
    """A flow that is ready to be stored."""

    spec: FlowSpec
    content: Content
    """The `spec`, as a blob."""
    bundle: Content | None
    """The flow's folder, as a zip file."""
    definition: Flow | None = None
    """The original flow, if a part of it is still Python, for a run in this process to call."""

    @property
    def blobs(self) -> list[Content]:
        """The blobs that the stack must have before it can start the flow."""
        return [self.content, self.bundle] if self.bundle else [self.content]


def pack_flow(
    flow: Flow, folder: Path | None, remote: bool = False, pushed: bool = False
) -> PackedFlow:
    """Pack a flow and its folder. Raise `FlowDefinitionError` with every fault in its prompts."""
    inliner = _PromptInliner(flow.spec, folder, faults=[])
    steps = dict(inliner.inline(Graph(flow.spec.steps)))
    spec = flow.spec.model_copy(update={"steps": steps})
    if inliner.faults:
        raise FlowDefinitionError(f"The flow {spec.name!r} has faults:", inliner.faults)
    bundle = Content.blob_of(zip_folder(folder, without=[Home.current().path])) if folder else None
    spec = spec.model_copy(update={"code": _flow_code(flow, folder, bundle, remote, pushed)})
    return PackedFlow(spec, Content.blob_of(spec.encode()), bundle, flow if spec.code else None)


@dataclass
class _PromptInliner:
    """Replaces the name of each prompt file with its text, and checks each template."""

    spec: FlowSpec
    folder: Path | None
    faults: list[Fault]

    def inline(self, graph: Graph) -> Iterator[tuple[str, Step]]:
        """Yield each step of a graph by name, inlined, and collect the `faults`."""
        for name, step in graph.steps.items():
            if name in graph.bodies:
                step = step.model_copy(update={"body": dict(self.inline(graph.bodies[name]))})
            elif isinstance(step, PromptStep):
                step = self._inline_prompt(graph, name, step)
            elif isinstance(step, AskStep) and step.message:
                self._check_template(graph, f"{name}.message", step.message, step)
            elif isinstance(step, AgentStep) and step.task:
                self._check_template(graph, f"{name}.task", step.task, step)
            yield name, step

    def _inline_prompt(self, graph: Graph, name: str, step: PromptStep) -> PromptStep:
        try:
            template = (
                self._read_prompt_file(str(step.prompt_file))
                if step.prompt is None
                else step.prompt
            )
        except ValueError as error:
            self.faults.append(Fault(path=f"{graph.place}.{name}.prompt_file", message=str(error)))
            return step
        self._check_template(graph, f"{name} ({step.prompt_file or 'prompt'})", template, step)
        inlined = {"prompt": template, "prompt_file": None}
        return step.model_copy(update=inlined) if step.prompt_file else step

    def _read_prompt_file(self, file: str) -> str:
        if self.folder is None:
            raise ValueError(f"Pass flow_dir, the folder that holds {file}.")
        text = read_text(self.folder / file)
        if not text.strip():
            raise ValueError(f"{file} is empty. Write the prompt in it.")
        return text

    def _check_template(
        self, graph: Graph, place: str, template: str, step: PromptStep | AgentStep | AskStep
    ) -> None:
        problems = template_problems(template, step.context_from, graph, self.spec.input)
        for problem in problems:
            self.faults.append(Fault(path=f"{graph.place}.{place}", message=problem))


def _flow_code(
    flow: Flow, folder: Path | None, bundle: Content | None, remote: bool, pushed: bool
) -> FlowCode | None:
    """Say which of the flow's types need its own Python, and where a spawner finds that code.

    Return None if JSON Schema covers every type, so that nothing has to import the flow. Validators
    always need the flow. Formats and defaults do only if the flow was loaded from its file. So a
    flow that a program builds for itself can have a date in it, and no folder.
    """
    file = _bundled_file(flow, folder, bundle)
    is_importable = bool(file and flow.was_loaded)
    outputs = tuple(
        path
        for path, value_type in flow.output_types()
        if value_type.has_validators or (is_importable and value_type.has_formats)
    )
    input_check: Literal["plain", "validated"] | None = None
    if flow.input_type.has_validators or (is_importable and not flow.input_type.is_plain):
        input_check = "validated"
    elif is_importable and pushed and flow.input_type.adapter:
        input_check = "plain"
    if not (outputs or input_check):
        return None
    interpreter = None if remote else sys.executable
    digests = {
        path: validators_digest(value_type)
        for path, value_type in flow.output_types()
        if value_type.has_validators
    }
    return FlowCode(
        file=file, interpreter=interpreter, input=input_check, outputs=outputs, digests=digests
    )


def _bundled_file(flow: Flow, folder: Path | None, bundle: Content | None) -> str | None:
    """Return the flow's file, relative to its folder, if the bundle holds that file."""
    if not (folder and bundle):
        return None
    file = flow.file.parent.resolve() / flow.file.name if flow.file else folder / "flow.py"
    if not file.is_relative_to(folder):
        return None
    name = file.relative_to(folder).as_posix()
    with zipfile.ZipFile(BytesIO(bundle.data)) as archive:
        return name if name in archive.namelist() else None
