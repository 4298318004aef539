"""All that is checked and packed on the caller's side, before a run exists or costs anything."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from pydantic import ValidationError

from relay.bundles import bundle
from relay.endpoints import is_remote
from relay.home import Home
from relay.loading import StrPath, absolute, flow_file, load_flow
from relay.settings import read_settings
from relay.workspaces import current_folder
from relay_flows.define import Flow
from relay_flows.graph import Graph
from relay_flows.prompts import template_problems
from relay_flows.run.lifecycle import providers_of
from relay_harness.providers.registry import ProviderRegistry
from relay_harness.userfiles import read_text
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.errors import Fault, FlowDefinitionError, InvalidRequest, faults_of
from relay_proto.flow import Billing, FlowSpec, PromptStep
from relay_proto.runs.terms import RunOptions


class StartOptions(TypedDict, total=False):
    flow_dir: StrPath | None
    """Holds the prompt files and `settings.json`. The run gets a copy of it."""
    flow_path: StrPath | None
    """The flow's own file, whose folder is then the default `flow_dir`."""
    flag_provider: str | None
    billing: Billing | None
    cwd: StrPath | None
    pool: str | None
    parallelism: int | None
    max_budget_usd: float | None
    run_id: str | None
    """The same id never starts a second run."""
    env: Mapping[str, str] | None
    """Laid over the environment that the steps start from."""


@dataclass(frozen=True)
class PackedFlow:
    """A flow that needs nothing more from the caller's disk."""

    spec: FlowSpec
    content: Content
    bundle: Content | None


@dataclass(frozen=True)
class PreparedRun:
    flow: PackedFlow
    input: Any
    options: RunOptions
    warnings: list[Fault]


def prepare(
    flow: Flow | StrPath, given_input: object, given: StartOptions, providers: ProviderRegistry
) -> PreparedRun:
    if unknown := given.keys() - StartOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    flow, folder = locate(flow, given)
    packed = pack(flow, folder)
    run_input = flow.input_type.as_input({} if given_input is None else given_input)
    settings = read_settings(folder)
    options = _options(settings.options, given)
    for name in sorted(providers_of(flow.spec, options.provider)):
        provider = providers.get(name)
        if folder:
            provider.check(folder)
    return PreparedRun(packed, jsontext.parse(run_input), options, settings.warnings)


def locate(flow: Flow | StrPath, given: StartOptions) -> tuple[Flow, Path | None]:
    path = given.get("flow_path")
    if not isinstance(flow, Flow):
        path = flow
        flow = load_flow(path)
    if folder := given.get("flow_dir") or (path and flow_file(path).parent):
        return flow, _existing_folder(folder, "flow_dir")
    return flow, None


def pack(flow: Flow, folder: Path | None) -> PackedFlow:
    spec = _with_templates(flow.spec, folder)
    files = Content.blob_of(bundle(folder, without=[Home.current().path])) if folder else None
    return PackedFlow(spec, Content.blob_of(spec.encode()), files)


def _with_templates(spec: FlowSpec, folder: Path | None) -> FlowSpec:
    """Each prompt file's text takes the place of its name."""
    graph, steps, faults = Graph(spec.steps), dict(spec.steps), []
    for name, step in spec.steps.items():
        if not isinstance(step, PromptStep):
            continue
        place = f"steps.{name} ({step.prompt_file or 'prompt'})"
        try:
            template = _template(step, folder)
        except ValueError as error:
            faults.append(Fault(path=f"steps.{name}.prompt_file", message=str(error)))
            continue
        problems = template_problems(template, step, graph, spec.input)
        faults += (Fault(path=place, message=problem) for problem in problems)
        if step.prompt_file:
            steps[name] = step.model_copy(update={"prompt": template, "prompt_file": None})
    if faults:
        raise FlowDefinitionError(f"The flow {spec.name!r} has faults:", faults)
    return spec.model_copy(update={"steps": steps})


def _template(step: PromptStep, folder: Path | None) -> str:
    if step.prompt is not None:
        return step.prompt
    if folder is None:
        raise ValueError(f"Pass flow_dir, the folder that holds {step.prompt_file}.")
    text = read_text(folder / str(step.prompt_file))
    if not text.strip():
        raise ValueError(f"{step.prompt_file} is empty. Write the prompt in it.")
    return text


def _options(from_settings: Mapping[str, Any], given: StartOptions) -> RunOptions:
    flags = {
        "cwd": str(_cwd(given.get("cwd") or current_folder())),
        "provider": given.get("flag_provider"),
        **{n: given.get(n) for n in ("billing", "pool", "parallelism", "max_budget_usd")},
    }
    chosen = {name: value for name, value in flags.items() if value is not None}
    try:
        return RunOptions.model_validate({**from_settings, **chosen})
    except ValidationError as error:
        raise InvalidRequest("The run's options have faults:", faults_of(error)) from None


def _cwd(given: StrPath) -> Path:
    """A remote spawner's folders cannot be checked from here."""
    return absolute(given) if is_remote() else _existing_folder(given, "cwd")


def _existing_folder(given: StrPath, option: str) -> Path:
    folder = absolute(given)
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise InvalidRequest(f"{folder} is not a folder. Correct {option}.")
    return folder.resolve()
