"""A flow as data that needs nothing more from the caller's disk."""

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
    spec: FlowSpec
    content: Content
    bundle: Content | None
    definition: Flow | None = None
    """If some of it is still Python, which a run in this process then calls directly."""

    @property
    def blobs(self) -> list[Content]:
        return [self.content, self.bundle] if self.bundle else [self.content]


def pack_flow(
    flow: Flow, folder: Path | None, remote: bool = False, pushed: bool = False
) -> PackedFlow:
    inliner = _Inliner(flow.spec, folder, faults=[])
    spec = flow.spec.model_copy(update={"steps": dict(inliner.steps(Graph(flow.spec.steps)))})
    if inliner.faults:
        raise FlowDefinitionError(f"The flow {spec.name!r} has faults:", inliner.faults)
    files = Content.blob_of(zip_folder(folder, without=[Home.current().path])) if folder else None
    spec = spec.model_copy(update={"code": flow_code(flow, folder, files, remote, pushed)})
    return PackedFlow(spec, Content.blob_of(spec.encode()), files, flow if spec.code else None)


@dataclass
class _Inliner:
    """Each prompt file's text takes the place of its name, and each template is checked."""

    spec: FlowSpec
    folder: Path | None
    faults: list[Fault]

    def steps(self, graph: Graph) -> Iterator[tuple[str, Step]]:
        for name, step in graph.steps.items():
            if name in graph.bodies:
                step = step.model_copy(update={"body": dict(self.steps(graph.bodies[name]))})
            elif isinstance(step, PromptStep):
                step = self._prompt(graph, name, step)
            elif isinstance(step, AskStep) and step.message:
                self._check(graph, f"{name}.message", step.message, step)
            elif isinstance(step, AgentStep) and step.task:
                self._check(graph, f"{name}.task", step.task, step)
            yield name, step

    def _prompt(self, graph: Graph, name: str, step: PromptStep) -> PromptStep:
        try:
            template = self._read(str(step.prompt_file)) if step.prompt is None else step.prompt
        except ValueError as error:
            self.faults.append(Fault(path=f"{graph.place}.{name}.prompt_file", message=str(error)))
            return step
        self._check(graph, f"{name} ({step.prompt_file or 'prompt'})", template, step)
        inlined = {"prompt": template, "prompt_file": None}
        return step.model_copy(update=inlined) if step.prompt_file else step

    def _read(self, file: str) -> str:
        if self.folder is None:
            raise ValueError(f"Pass flow_dir, the folder that holds {file}.")
        text = read_text(self.folder / file)
        if not text.strip():
            raise ValueError(f"{file} is empty. Write the prompt in it.")
        return text

    def _check(
        self, graph: Graph, place: str, template: str, step: PromptStep | AgentStep | AskStep
    ) -> None:
        problems = template_problems(template, step.context_from, graph, self.spec.input)
        self.faults += (Fault(path=f"{graph.place}.{place}", message=one) for one in problems)


def flow_code(
    flow: Flow, folder: Path | None, bundle: Content | None, remote: bool, pushed: bool
) -> FlowCode | None:
    """Return None if JSON Schema says all, so that nothing has to import the flow.

    Validators always need the flow. Formats and defaults do only if it was loaded from its file,
    so that a flow which a program builds for itself can have a date in it, and no folder.
    """
    file = _bundled_file(flow, folder, bundle)
    is_importable = bool(file and flow.was_loaded)
    outputs = tuple(
        path
        for path, typed in flow.output_types()
        if typed.has_validators or (is_importable and typed.has_formats)
    )
    given: Literal["plain", "validated"] | None = None
    if flow.input_type.has_validators or (is_importable and not flow.input_type.is_plain):
        given = "validated"
    elif is_importable and pushed and flow.input_type.adapter:
        given = "plain"
    if not (outputs or given):
        return None
    interpreter = None if remote else sys.executable
    digests = {
        path: validators_digest(typed)
        for path, typed in flow.output_types()
        if typed.has_validators
    }
    return FlowCode(
        file=file, interpreter=interpreter, input=given, outputs=outputs, digests=digests
    )


def _bundled_file(flow: Flow, folder: Path | None, bundle: Content | None) -> str | None:
    """Return the flow's file, relative to its folder, if the copy of the folder holds it."""
    if not (folder and bundle):
        return None
    file = flow.file.parent.resolve() / flow.file.name if flow.file else folder / "flow.py"
    name = file.relative_to(folder).as_posix() if file.is_relative_to(folder) else None
    with zipfile.ZipFile(BytesIO(bundle.data)) as archive:
        return name if name in archive.namelist() else None
