"""Asks a flow's providers whether the flow can run, before the run costs anything.

Independent checks are all made, so that the user sees every fault at once.
"""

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
    """Collects the errors of independent checks, to raise them as one."""

    def __init__(self) -> None:
        self._errors: dict[str, RelayError] = {}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Catch a `RelayError` from the block, and keep it for `raise_any`."""
        try:
            yield
        except RelayError as error:
            self._errors.setdefault(str(error), error)

    def raise_any(self) -> None:
        """Raise what has been collected. Several errors become one, of the first's type."""
        errors = list(self._errors.values())
        if not errors:
            return
        if len(errors) == 1:
            raise errors[0]
        faults: list[Fault] = []
        for error in errors:
            faults += error.faults or [Fault(path="", message=error.message)]
        raise type(errors[0])("The run cannot start until these are mended:", faults)


class Preflight:
    """The checks of one flow's prompt steps by their providers."""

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
        """Make the checks that hold on any host. Raise the faults, and return the warnings."""
        errors = ErrorCollector()
        warnings: list[str] = []
        for provider, steps in self._steps.items():
            for name, step in steps:
                with errors.collecting():
                    provider.require_capabilities(name, step)
            if flow_dir:
                names = list(dict.fromkeys(name for name, _ in steps))
                with errors.collecting():
                    warnings += provider.check(flow_dir, names)
        errors.raise_any()
        return [Fault(path="", message=warning) for warning in warnings]

    def probe(self, extra_env: Mapping[str, str]) -> None:
        """Check that each provider's CLI is installed on this host, and logged in."""
        errors = ErrorCollector()
        for provider, steps in self._steps.items():
            has_own_probe = type(provider).probe is not Provider.probe
            if has_own_probe:
                for host in self._hosts(provider, [step for _, step in steps], extra_env):
                    with errors.collecting():
                        provider.probe(host)
        errors.raise_any()

    def _hosts(
        self, provider: Provider, steps: list[PromptStep], extra_env: Mapping[str, str]
    ) -> list[Host]:
        """Return the distinct circumstances in which these steps will start the CLI.

        A step that looks up a login or its PATH as it starts cannot be judged before, and is left
        out.
        """
        options = self._options
        base = {**os.environ, **extra_env}
        hosts = []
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
