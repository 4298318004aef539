"""The environment variables of a run, through its resumes and forks.

The values that were given by name are kept until the run is pruned, and only their names are in the
log. A later layer wins: the caller's own environment, the push's, the trigger's, the values that
were kept, and those in this request.

A request that brings no environment of its caller, such as the console's, gets that of the run's
last caller. So that environment is kept too, except for its credentials, which are deleted when the
run ends.
"""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from relay_gateway.calls import Call
from relay_harness.steps.attempts.secrets import STACK_SECRETS, is_credential
from relay_platform.log.pushed_flows import stored_env
from relay_platform.postgres.vault import Vault
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest, InvalidSettings
from relay_proto.events.values import trigger_stream
from relay_proto.model import Model
from relay_proto.runs.commands import GetRun
from relay_proto.runs.events import RunResumed, RunStarted
from relay_proto.runs.requests import EnvironmentRequest
from relay_proto.runs.values import EnvSource, describe_missing_variables, flow_stream
from relay_proto.streams import Stream


class _CallerEnvironment(Model):
    """The environment of a caller's shell, without the values of its credentials."""

    variables: dict[str, str] = {}
    credentials: dict[str, str] = {}
    """A digest of each credential, by its name."""

    @classmethod
    def of(cls, env: Mapping[str, str], vault: Vault) -> Self:
        variables = {}
        credentials = {}
        for name in env.keys() - STACK_SECRETS:
            if is_credential(name, env[name]):
                credentials[name] = _digest(env[name], vault)
            else:
                variables[name] = env[name]
        return cls(variables=variables, credentials=credentials)

    def restore(self, explicit_names: Collection[str], vault: Vault) -> dict[str, str]:
        """Return the variables, and each credential that the stack has with the same value.

        Refuse if any other credential is missing, unless it has been given by name.
        """
        recovered = {
            name: os.environ[name]
            for name, digest in self.credentials.items()
            if name in os.environ and _digest(os.environ[name], vault) == digest
        }
        lost = sorted(self.credentials.keys() - recovered.keys() - set(explicit_names))
        if lost:
            raise InvalidRequest(
                f"The run had {', '.join(lost[:10])} from its caller's shell, and such secrets are "
                "deleted when a run ends. Use `relay resume` or `relay fork` in that shell."
            )
        return self.variables | recovered


class _KeptEnvironment(Model):
    """What the vault keeps of a run's environment for a later resume or fork."""

    values: dict[str, str] = {}
    stored_in: tuple[str, ...] = ()
    """The streams of the run's push and trigger. Each resume reads their newest values."""
    callers: _CallerEnvironment | None = None
    """The last caller's environment, or None if the steps get the spawner's."""


@dataclass(frozen=True)
class RunEnvironment:
    """The variables for one start, resume or fork."""

    _ambient: dict[str, str]
    """The caller's own environment."""
    _explicit: dict[str, str]
    """The values that were given by name, in any layer."""
    _kept: _KeptEnvironment

    @classmethod
    async def for_start(
        cls, call: Call, request: EnvironmentRequest, pushed_as: str | None
    ) -> Self:
        """Build the environment for a new run. `pushed_as` is the name of its flow, if pushed."""
        stored_in = (flow_stream(call.workspace, pushed_as).key,) if pushed_as else ()
        return await cls._merge(call, _KeptEnvironment(stored_in=stored_in), request)

    @classmethod
    async def for_resume_or_fork(cls, call: Call, run: Stream, request: EnvironmentRequest) -> Self:
        """Build the environment that continues the one of `run`. Refuse if a value is lost."""
        environment = await cls._merge(call, await _read_kept(call, run), request)
        needed = (await call.ask(GetRun(run_id=run.id), run.workspace)).facts.env_names
        if problem := describe_missing_variables(needed, environment.names):
            raise InvalidRequest(problem)
        return environment

    @classmethod
    async def _merge(
        cls, call: Call, earlier: _KeptEnvironment, request: EnvironmentRequest
    ) -> Self:
        vault = call.gateway.vault
        values = earlier.values | request.explicit_values
        explicit = await stored_env(vault, *earlier.stored_in) | values
        if request.env_source == "caller":
            ambient = request.env
            callers: _CallerEnvironment | None = _CallerEnvironment.of(ambient, vault)
        else:
            callers = earlier.callers
            ambient = callers.restore(explicit, vault) if callers else {}
        kept = _KeptEnvironment(values=values, stored_in=earlier.stored_in, callers=callers)
        return cls(ambient, explicit, kept)

    @property
    def source(self) -> EnvSource:
        """Whose environment the steps start from."""
        return "spawner" if self._kept.callers is None else "caller"

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the explicit variables, which is all that the log may hold."""
        return tuple(sorted(self._explicit))

    @property
    def secret(self) -> bytes | None:
        """All the variables that the steps get, as JSON, to be sealed with the command."""
        values = self._ambient | self._explicit
        return jsontext.dump(values).encode() if values else None

    async def store(self, call: Call, run: Stream) -> None:
        """Store what later calls need. It counts once this call has started or resumed the run."""
        if self._kept != _KeptEnvironment():
            await call.gateway.vault.keep(run.key, call.id, self._kept.encode())


def _digest(value: str, vault: Vault) -> str:
    return vault.derive("credential", os.fsencode(value)).hex()


async def _read_kept(call: Call, run: Stream) -> _KeptEnvironment:
    # What another RELAY_SECRET_KEY sealed is as good as lost, and can be given again.
    with suppress(InvalidSettings):
        if kept := await call.gateway.vault.kept(run.key, RunStarted.type, RunResumed.type):
            return _KeptEnvironment.model_validate_json(kept)
    return _KeptEnvironment(stored_in=await _push_and_trigger_streams(call, run))


async def _push_and_trigger_streams(call: Call, run: Stream) -> tuple[str, ...]:
    """Find the push and the trigger behind a run, or behind the first run of its lineage."""
    events = await call.platform.log.read_stream(run.key, 0, 1)
    started = events[0].event() if events else None
    if not isinstance(started, RunStarted):  # The run has been pruned.
        return ()
    if started.fork and started.fork.lineage != run.id:
        return await _push_and_trigger_streams(call, run._replace(id=started.fork.lineage))
    if not started.pushed_as:
        return ()
    streams = [flow_stream(run.workspace, started.pushed_as)]
    if started.triggers:
        streams.append(trigger_stream(run.workspace, started.triggers[-1]))
    return tuple(stream.key for stream in streams)
