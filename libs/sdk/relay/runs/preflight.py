"""Asking a flow's providers whether it can run, before it costs anything."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from relay_flows.compiled import providers_of
from relay_flows.graph import Graph
from relay_harness.providers.base import Host, Provider
from relay_harness.providers.environment import prompt_environment
from relay_harness.providers.registry import ProviderRegistry
from relay_proto.errors import RelayError
from relay_proto.faults import Fault
from relay_proto.runs.flow import FlowSpec, PromptStep
from relay_proto.runs.values import RunOptions


class ErrorCollector:
    def __init__(self) -> None:
        self._errors: dict[str, RelayError] = {}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except RelayError as error:
            self._errors.setdefault(str(error), error)

    def raise_any(self) -> None:
        """Several are raised as one, of the first one's kind."""
        match list(self._errors.values()):
            case [only]:
                raise only
            case [first, *_] as errors:
                faults = [
                    f for e in errors for f in e.faults or [Fault(path="", message=e.message)]
                ]
                raise type(first)("The run cannot start until these are mended:", faults)


class Preflight:
    def __init__(
        self,
        spec: FlowSpec,
        options: RunOptions,
        providers: ProviderRegistry,
        in_a_fork: bool = False,
    ) -> None:
        graph = Graph(spec.steps)
        self._options = options
        self._steps: dict[Provider, list[tuple[str, PromptStep]]] = {
            providers.get(name): []
            for name in sorted(providers_of(graph, options.provider, in_a_fork))
        }
        for _, name, step in graph.walk():
            if isinstance(step, PromptStep):
                provider = providers.get(step.provider or options.provider or "")
                self._steps[provider].append((name, step))

    def check(self, flow_dir: Path | None) -> list[Fault]:
        """What holds on any host. Gives warnings."""
        refusals, warnings = ErrorCollector(), []
        for provider, steps in self._steps.items():
            for name, step in steps:
                with refusals.collecting():
                    provider.require_capabilities(name, step)
            with refusals.collecting():
                names = list(dict.fromkeys(name for name, _ in steps))
                warnings += provider.check(flow_dir, names) if flow_dir else []
        refusals.raise_any()
        return [Fault(path="", message=warning) for warning in warnings]

    def probe(self, extra_env: Mapping[str, str]) -> None:
        """Whether each CLI is on this host, and logged in."""
        refusals = ErrorCollector()
        for provider, steps in self._steps.items():
            if type(provider).probe is not Provider.probe:
                for host in self._hosts(provider, [step for _, step in steps], extra_env):
                    with refusals.collecting():
                        provider.probe(host)
        refusals.raise_any()

    def _hosts(
        self, provider: Provider, steps: list[PromptStep], extra_env: Mapping[str, str]
    ) -> list[Host]:
        """A step that looks up a login, or its PATH, as it starts cannot be judged before."""
        options, base, hosts = self._options, {**os.environ, **extra_env}, []
        for step in steps:
            fixed = {name: value for name, value in step.env.items() if isinstance(value, str)}
            looked_up = dict.fromkeys(step.env.keys() - fixed.keys(), "")
            if prompt_environment(looked_up, {}, provider, options.billing, ()):
                continue
            env = prompt_environment(base, fixed, provider, options.billing, options.env_allow)
            host = Host(Path(options.cwd or "."), env, options.billing, step.model)
            if host not in hosts:
                hosts.append(host)
        return hosts
