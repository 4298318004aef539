"""Checks a fork on the caller's side, before it exists or costs anything.

These are the checks that `relay.runs.preparation` makes for a new run, applied to what the fork
takes over from its parent. The run decider works out later which results the fork keeps.
"""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from relay.arguments import StrPath, check_keywords
from relay.runs.backend import Backend
from relay.runs.packed_flow import pack_flow
from relay.runs.preflight import Preflight
from relay.runs.preparation import ForkOptions, PreparedFork, checked_options, locate_flow
from relay_flows.compiled import read_flow
from relay_flows.definition import Flow
from relay_flows.schemas.value_type import ValueType
from relay_harness.providers.registry import ProviderRegistry
from relay_proto import jsontext
from relay_proto.errors import NotFound, Pruned
from relay_proto.faults import Fault
from relay_proto.runs.events import RunStarted
from relay_proto.runs.flow import FlowSpec
from relay_proto.runs.values import RunOptions
from relay_proto.runs.views import RunDetails

SCRIPTED_RESULTS = "The replies that it keeps were scripted, and no model wrote them."


@dataclass(frozen=True)
class ParentRun:
    """What the checks need to know about the run that is forked."""

    facts: RunDetails
    options: RunOptions
    spec: FlowSpec
    input: Any
    has_stored_env: bool
    """Whether its push, its trigger or its own `--env` may hold a login that the caller lacks."""


async def prepare_fork(
    backend: Backend,
    parent_id: str,
    step: str,
    flow: Flow | StrPath | None,
    changed_input: object,
    given: ForkOptions,
    providers: ProviderRegistry,
    remote: bool,
) -> PreparedFork:
    """Read the parent, and check and pack the edited flow and input, if any are given."""
    check_keywords(given, ForkOptions)
    parent = await _read_parent(backend, parent_id)
    return await asyncio.to_thread(
        _prepare, parent, step, flow, changed_input, given, providers, remote
    )


async def _read_parent(backend: Backend, run_id: str) -> ParentRun:
    facts = await backend.get(run_id)
    started = await _read_start(backend, facts.run_id)
    lineage_started = started
    if started.fork:
        with suppress(NotFound):  # The first run of the lineage has been pruned.
            lineage_started = await _read_start(backend, started.fork.lineage)
    spec = read_flow(await backend.read(facts, started.flow)).spec
    run_input = jsontext.parse((await backend.read(facts, started.input)).decode())
    has_stored_env = bool(lineage_started.pushed_as or facts.env_names)
    return ParentRun(facts, started.options, spec, run_input, has_stored_env)


async def _read_start(backend: Backend, run_id: str) -> RunStarted:
    async with aclosing(backend.events(run_id, follow=False)) as events:
        started = (await anext(events)).event()
    if not isinstance(started, RunStarted):
        raise Pruned(f"The run {run_id} was removed by `relay prune`. Start a new one.")
    return started


def _prepare(
    parent: ParentRun,
    step: str,
    flow: Flow | StrPath | None,
    changed_input: object,
    given: ForkOptions,
    providers: ProviderRegistry,
    remote: bool,
) -> PreparedFork:
    provider = given.get("flag_provider")
    changes = {
        "provider": provider or parent.options.provider,
        "max_budget_usd": given.get("max_budget_usd"),
    }
    options = checked_options(dict(parent.options) | changes)
    spec = parent.spec
    packed = folder = None
    # If the parent's input type is Python code, that code judges a new input later. It may convert
    # a value that the JSON Schema would refuse, so the schema is not applied here.
    has_input_code = bool(spec.code and spec.code.input)
    input_type = ValueType({}) if has_input_code else ValueType(spec.input or {})
    if flow is not None:
        flow, folder = locate_flow(flow, given)
        spec = flow.spec
        input_type = flow.input_type
        packed = pack_flow(flow, folder, remote)
    run_input = None
    if changed_input is not None:
        if isinstance(changed_input, Mapping) and isinstance(parent.input, dict):
            changed_input = {**parent.input, **changed_input}
        run_input = jsontext.parse(input_type.to_input_json(changed_input))
    preflight = Preflight(spec, options, providers, in_a_fork=True)
    warnings = preflight.check(folder)
    if not (remote or parent.has_stored_env):
        preflight.probe(given.get("env") or {})
    if parent.options.provider == "scripted" and options.provider != "scripted":
        warnings.append(Fault(path="", message=SCRIPTED_RESULTS))
    return PreparedFork(
        parent=parent.facts.run_id,
        workspace=parent.facts.workspace,
        step=step,
        flow=packed,
        input=run_input,
        provider=provider,
        max_budget_usd=options.max_budget_usd,
        warnings=warnings,
    )
