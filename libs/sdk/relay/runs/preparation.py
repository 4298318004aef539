"""Checks and packs a run on the caller's side, before it exists or costs anything.

The SDK and the CLI both start here: they pass a flow, its input and the user's options, and hand
the resulting `PreparedRun` to a `Backend`. `relay.runs.forks` does the same for a fork.
"""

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
    """The keyword options of `Orchestrator.fork`, which `run` and `start` take too."""

    flow_dir: StrPath | None
    """The flow's folder, with its prompt files and `settings.json`.

    The run gets a copy. A flow needs its folder if it has prompt files, or outputs with validators.
    """
    flow_path: StrPath | None
    """The flow's own file, whose folder is then the default `flow_dir`."""
    flag_provider: str | None
    """The provider for the prompt steps that name none. It overrides `settings.json`."""
    max_budget_usd: float | None
    """The most that the run may spend on models, in US dollars."""
    run_id: str | None
    """The new run's id: up to 64 of a-z, 0-9, `_` and `-`. The same id never starts a second run.
    """
    env: Mapping[str, str] | None
    """Values to lay over the steps' environment. They are kept, encrypted, for resumes and forks.
    """


class StartOptions(ForkOptions, total=False):
    """The keyword options of `Orchestrator.run` and `Orchestrator.start`."""

    billing: Billing | None
    """Who pays for prompts. `subscription` withholds API keys, and `api` passes them on."""
    cwd: StrPath | None
    """The steps' folder on the spawner. By default the caller's, or on a remote stack a fresh one.
    """
    worktree: bool | None
    """Whether to run in a git worktree of `cwd`, on a new branch."""
    pool: str | None
    """The pool of spawners that runs the steps."""
    parallelism: int | None
    """The most steps that may run at once."""


@dataclass(frozen=True)
class PreparedRun:
    """A run that has passed the caller's checks, and is ready for a `Backend`."""

    flow: PackedFlow
    input: Any
    options: RunOptions
    warnings: list[Fault]


@dataclass(frozen=True)
class PreparedFork:
    """A fork that has passed the caller's checks, and is ready for a `Backend`."""

    parent: str
    workspace: str
    step: str
    flow: PackedFlow | None
    """The edited flow, or None to keep the parent's."""
    input: Any
    """The whole input, or None to keep the parent's."""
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
    """Check a flow, its input and its options, and pack them. Raise all faults as one error.

    A `remote` spawner's folders, programs and logins cannot be checked from here.
    """
    check_keywords(given, StartOptions)
    if not (remote or given.get("cwd")):
        given = {**given, "cwd": current_folder()}
    flow, folder = locate_flow(flow, given)
    errors = ErrorCollector()
    with errors.collecting():
        packed = pack_flow(flow, folder, remote)
    with errors.collecting():
        input_json = flow.input_type.to_input_json({} if given_input is None else given_input)
    with errors.collecting():
        settings = read_settings(folder)
        options = _run_options(settings.options, given, remote)
        preflight = Preflight(flow.spec, options, providers)
        warnings = [*settings.warnings, *preflight.check(folder)]
    errors.raise_any()
    run_input = jsontext.parse(input_json)
    if not remote:
        env = given.get("env") or {}
        if options.worktree:
            require_a_commit(Path(options.cwd or "."), env)
        preflight.probe(env)
        options = _with_base_commits(options, flow, run_input, env)
    return PreparedRun(packed, run_input, options, warnings)


def prepare_push(
    flow: Flow, given: StartOptions, providers: ProviderRegistry, remote: bool
) -> PreparedRun:
    """Check and pack a flow that is to be pushed, and so has no input yet.

    Its runs get the spawner's environment, so no login is checked here.
    """
    flow, folder = locate_flow(flow, given)
    packed = pack_flow(flow, folder, remote, pushed=True)
    settings = read_settings(folder)
    options = _run_options(settings.options, given, remote)
    warnings = Preflight(flow.spec, options, providers).check(folder)
    return PreparedRun(packed, None, options, [*settings.warnings, *warnings])


def resume_warnings(
    run: RunDetails, env: Mapping[str, str] | None, max_budget_usd: float | None
) -> list[str]:
    """Warn if a resume gives a live run a budget or an environment, which it will ignore."""
    is_live = run.status in ("running", "paused")
    asks_for_change = bool(env) or max_budget_usd is not None
    if not (is_live and asks_for_change):
        return []
    return ["A live run keeps its budget and environment. To change them, cancel it and resume."]


def answers_as_json(given: object) -> dict[str, Any]:
    """Return a copy of an `ask` step's answers as JSON data, or refuse them."""
    try:
        jsontext.check_depth(given)
        plain = dict(given) if isinstance(given, Mapping) else given
        answers = jsontext.parse(jsontext.dump(plain))
    except (TypeError, ValueError) as error:
        raise InvalidAnswer(f"The answers are not JSON: {error}.") from None
    if not isinstance(answers, dict):
        raise InvalidAnswer('Give the answers by question, as in {"approve": true}.')
    return answers


def locate_flow(flow: Flow | StrPath, given: ForkOptions) -> tuple[Flow, Path | None]:
    """Return the flow, loaded if it was given as a path, and its folder if it has one."""
    path = given.get("flow_path")
    if not isinstance(flow, Flow):
        path = flow
        flow = load_flow(path)
    elif path and not flow.file:
        flow = replace(flow, file=flow_file(path))
    folder = given.get("flow_dir")
    if path and not folder:
        folder = flow_file(path).parent
    return flow, existing_folder(folder, "flow_dir") if folder else None


def _run_options(from_settings: Mapping[str, Any], given: StartOptions, remote: bool) -> RunOptions:
    """Lay the caller's options over the settings. With no `cwd`, steps get a fresh folder."""
    cwd = given.get("cwd")
    if cwd:
        cwd = absolute_path(cwd) if remote else existing_folder(cwd, "cwd")
    flags = {
        "cwd": str(cwd) if cwd else None,
        "provider": given.get("flag_provider"),
        "billing": given.get("billing"),
        "worktree": given.get("worktree"),
        "pool": given.get("pool"),
        "parallelism": given.get("parallelism"),
        "max_budget_usd": given.get("max_budget_usd"),
    }
    chosen = {name: value for name, value in flags.items() if value is not None}
    options = checked_options({**from_settings, **chosen})
    if options.worktree and not options.cwd:
        raise InvalidRequest("A worktree needs a repository on the spawner. Name it with --cwd.")
    return options


def _with_base_commits(
    options: RunOptions, flow: Flow, run_input: Any, extra_env: Mapping[str, str]
) -> RunOptions:
    """Fix the commits that worktrees start from, so that a later `git switch` changes nothing."""
    cwd = Path(options.cwd or ".")
    env = {**os.environ, **extra_env}
    commits = find_base_commits(Graph(flow.spec.steps), run_input, options, cwd, env)
    return options.model_copy(update={"base_commits": commits})


def require_a_commit(cwd: Path, env: Mapping[str, str]) -> None:
    """Refuse unless `cwd` is in a git repository with a commit, which a worktree needs."""
    try:
        Repository.around(cwd, {**os.environ, **env}).head()
    except StepFailureError as error:
        raise InvalidRequest(str(error)) from None


def checked_options(options: Mapping[str, Any]) -> RunOptions:
    """Return the options as `RunOptions`, or refuse with every fault."""
    try:
        return RunOptions.model_validate(options)
    except ValidationError as error:
        raise InvalidRequest("The run's options have faults:", faults_of(error)) from None
