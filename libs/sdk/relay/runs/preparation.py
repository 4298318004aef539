"""All that is checked and packed on the caller's side, before a run exists or costs anything."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from pydantic import ValidationError

from relay.arguments import StrPath, absolute_path, check_keywords, current_folder, existing_folder
from relay.runs.loader import flow_file, load_flow
from relay.runs.packed_flow import PackedFlow, pack_flow
from relay.runs.preflight import ErrorCollector, Preflight
from relay.settings import read_settings
from relay_flows.definition import Flow
from relay_flows.graph import Graph
from relay_harness.providers.registry import ProviderRegistry
from relay_harness.steps.attempts.base_commits import find_base_commits
from relay_host.git.repository import Repository
from relay_proto import jsontext
from relay_proto.errors import InvalidAnswer, InvalidRequest
from relay_proto.faults import Fault, faults_of
from relay_proto.fields import Billing
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.values import RunOptions
from relay_proto.runs.views import RunDetails


class ForkOptions(TypedDict, total=False):
    flow_dir: StrPath | None
    """Holds the prompt files and `settings.json`. The run gets a copy of it."""
    flow_path: StrPath | None
    """The flow's own file, whose folder is then the default `flow_dir`."""
    flag_provider: str | None
    max_budget_usd: float | None
    run_id: str | None
    """The same id never starts a second run."""
    env: Mapping[str, str] | None
    """Laid over the environment that the steps start from."""


class StartOptions(ForkOptions, total=False):
    billing: Billing | None
    cwd: StrPath | None
    """On the spawner. By default the caller's folder, or on a remote stack a fresh one."""
    worktree: bool | None
    """Run in a git worktree of `cwd`, on a new branch."""
    pool: str | None
    parallelism: int | None


@dataclass(frozen=True)
class PreparedRun:
    flow: PackedFlow
    input: Any
    options: RunOptions
    warnings: list[Fault]


@dataclass(frozen=True)
class PreparedFork:
    parent: str
    workspace: str
    step: str
    flow: PackedFlow | None
    input: Any
    """The whole of it, or None for the parent's."""
    provider: str | None
    max_budget_usd: float | None
    warnings: list[Fault]


def prepare_run(
    flow: Flow | StrPath,
    given_input: object,
    given: StartOptions,
    providers: ProviderRegistry,
    remote: bool = False,
) -> PreparedRun:
    """A `remote` spawner's folders, programs and logins cannot be checked from here."""
    check_keywords(given, StartOptions)
    if not (remote or given.get("cwd")):
        given = {**given, "cwd": current_folder()}
    flow, folder = locate(flow, given)
    refusals = ErrorCollector()
    with refusals.collecting():
        packed = pack_flow(flow, folder, remote)
    with refusals.collecting():
        run_input = flow.input_type.to_input_json({} if given_input is None else given_input)
    with refusals.collecting():
        settings = read_settings(folder)
        options = _options(settings.options, given, remote)
        preflight = Preflight(flow.spec, options, providers)
        warnings = [*settings.warnings, *preflight.check(folder)]
    refusals.raise_any()
    if not remote:
        if options.worktree:
            require_a_commit(Path(options.cwd or "."), given.get("env") or {})
        preflight.probe(given.get("env") or {})
        options = _with_base_commits(options, flow, jsontext.parse(run_input), given.get("env"))
    return PreparedRun(packed, jsontext.parse(run_input), options, warnings)


def prepare_push(
    flow: Flow, given: StartOptions, providers: ProviderRegistry, remote: bool
) -> PreparedRun:
    """With no input. Its runs get the spawner's environment, so no login is checked here."""
    flow, folder = locate(flow, given)
    packed, settings = pack_flow(flow, folder, remote, pushed=True), read_settings(folder)
    options = _options(settings.options, given, remote)
    warnings = Preflight(flow.spec, options, providers).check(folder)
    return PreparedRun(packed, None, options, [*settings.warnings, *warnings])


def resume_warnings(
    run: RunDetails, env: Mapping[str, str] | None, max_budget_usd: float | None
) -> list[str]:
    if run.status not in ("running", "paused") or not (env or max_budget_usd is not None):
        return []
    return ["A live run keeps its budget and environment. To change them, cancel it and resume."]


def answers_as_json(given: object) -> dict[str, Any]:
    """A copy as JSON holds it."""
    try:
        jsontext.check_depth(given)
        answers = jsontext.parse(
            jsontext.dump(dict(given) if isinstance(given, Mapping) else given)
        )
    except (TypeError, ValueError) as error:
        raise InvalidAnswer(f"The answers are not JSON: {error}.") from None
    if not isinstance(answers, dict):
        raise InvalidAnswer('Give the answers by question, as in {"approve": true}.')
    return answers


def locate(flow: Flow | StrPath, given: ForkOptions) -> tuple[Flow, Path | None]:
    path = given.get("flow_path")
    if not isinstance(flow, Flow):
        path = flow
        flow = load_flow(path)
    elif path and not flow.file:
        flow = replace(flow, file=flow_file(path))
    if folder := given.get("flow_dir") or (path and flow_file(path).parent):
        return flow, existing_folder(folder, "flow_dir")
    return flow, None


def _options(from_settings: Mapping[str, Any], given: StartOptions, remote: bool) -> RunOptions:
    """With no `cwd`, the steps run in a fresh folder."""
    cwd = given.get("cwd")
    flags = {
        "cwd": str(absolute_path(cwd) if remote else existing_folder(cwd, "cwd")) if cwd else None,
        "provider": given.get("flag_provider"),
        **{
            n: given.get(n)
            for n in ("billing", "worktree", "pool", "parallelism", "max_budget_usd")
        },
    }
    chosen = {name: value for name, value in flags.items() if value is not None}
    options = checked_options({**from_settings, **chosen})
    if options.worktree and not options.cwd:
        raise InvalidRequest("A worktree needs a repository on the spawner. Name it with --cwd.")
    return options


def _with_base_commits(
    options: RunOptions, flow: Flow, run_input: Any, env: Mapping[str, str] | None
) -> RunOptions:
    """Fix the commits that worktrees start from, so that a later `git switch` changes nothing."""
    cwd, env = Path(options.cwd or "."), {**os.environ, **(env or {})}
    commits = find_base_commits(Graph(flow.spec.steps), run_input, options, cwd, env)
    return options.model_copy(update={"base_commits": commits})


def require_a_commit(cwd: Path, env: Mapping[str, str]) -> None:
    try:
        Repository.around(cwd, {**os.environ, **env}).head()
    except StepFailureError as error:
        raise InvalidRequest(str(error)) from None


def checked_options(options: Mapping[str, Any]) -> RunOptions:
    try:
        return RunOptions.model_validate(options)
    except ValidationError as error:
        raise InvalidRequest("The run's options have faults:", faults_of(error)) from None
