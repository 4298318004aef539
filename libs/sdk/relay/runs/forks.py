"""A fork is checked on the caller's side as a run is, with what it takes from its parent."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from relay.arguments import StrPath, check_keywords
from relay.runs.backend import Backend
from relay.runs.packed_flow import pack_flow
from relay.runs.preflight import Preflight
from relay.runs.preparation import ForkOptions, PreparedFork, checked_options, locate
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
class Parent:
    facts: RunDetails
    options: RunOptions
    spec: FlowSpec
    input: Any
    has_stored_env: bool
    """Its push, its trigger or its own `--env` may hold a login that the caller does not have."""


async def prepare_fork(
    client: Backend,
    parent_id: str,
    step: str,
    flow: Flow | StrPath | None,
    changed_input: object,
    given: ForkOptions,
    providers: ProviderRegistry,
    remote: bool,
) -> PreparedFork:
    check_keywords(given, ForkOptions)
    parent = await _read(client, parent_id)
    return await asyncio.to_thread(
        _prepare, parent, step, flow, changed_input, given, providers, remote
    )


async def _read(client: Backend, run_id: str) -> Parent:
    facts = await client.get(run_id)
    first = started = await _start_of(client, facts.run_id)
    if started.fork:
        with suppress(NotFound):  # It has been pruned.
            first = await _start_of(client, started.fork.lineage)
    spec = read_flow(await client.read(facts, started.flow)).spec
    run_input = jsontext.parse((await client.read(facts, started.input)).decode())
    has_stored_env = bool(first.pushed_as or facts.env_names)
    return Parent(facts, started.options, spec, run_input, has_stored_env)


async def _start_of(client: Backend, run_id: str) -> RunStarted:
    async with aclosing(client.events(run_id, follow=False)) as events:
        started = (await anext(events)).event()
    if not isinstance(started, RunStarted):
        raise Pruned(f"The run {run_id} was removed by `relay prune`. Start a new one.")
    return started


def _prepare(
    parent: Parent,
    step: str,
    flow: Flow | StrPath | None,
    changed_input: object,
    given: ForkOptions,
    providers: ProviderRegistry,
    remote: bool,
) -> PreparedFork:
    provider, budget = given.get("flag_provider"), given.get("max_budget_usd")
    changes = {"provider": provider or parent.options.provider, "max_budget_usd": budget}
    options = checked_options(dict(parent.options) | changes)
    spec, packed, folder = parent.spec, None, None
    # The parent's own type has the first word on a new input, as it may convert a value.
    input_type = ValueType({} if spec.code and spec.code.input else spec.input or {})
    if flow is not None:
        flow, folder = locate(flow, given)
        spec, input_type, packed = flow.spec, flow.input_type, pack_flow(flow, folder, remote)
    run_input = None
    if changed_input is not None:
        if isinstance(changed_input, Mapping) and isinstance(parent.input, dict):
            changed_input = {**parent.input, **changed_input}
        run_input = jsontext.parse(input_type.to_input_json(changed_input))
    preflight = Preflight(spec, options, providers, in_a_fork=True)
    warnings = preflight.check(folder)
    if not (remote or parent.has_stored_env):
        preflight.probe(given.get("env") or {})
    if parent.options.provider == "scripted" != options.provider:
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
