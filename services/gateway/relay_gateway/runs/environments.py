"""The environment of a run, through its resumes and forks.

The values that were given by name are kept until the run is pruned, and only their names are in the
log. A later layer wins: the caller's own environment, the push's, the trigger's, the values that
were kept, and those in this request.

A request that brings no caller's environment, as the console's, gets that of the run's last caller.
So that is kept too, but for its credentials, which are deleted when the run ends.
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


class _CallersEnvironment(Model):
    variables: dict[str, str] = {}
    credentials: dict[str, str] = {}
    """A digest of each, by its name."""

    @classmethod
    def of(cls, env: Mapping[str, str], vault: Vault) -> Self:
        variables, credentials = {}, {}
        for name in env.keys() - STACK_SECRETS:
            if is_credential(name, env[name]):
                credentials[name] = _digest(env[name], vault)
            else:
                variables[name] = env[name]
        return cls(variables=variables, credentials=credentials)

    def restored(self, given: Collection[str], vault: Vault) -> dict[str, str]:
        """Add each credential that the stack was started with too. Refuse if another is needed."""
        same = {
            name: os.environ[name]
            for name, digest in self.credentials.items()
            if name in os.environ and _digest(os.environ[name], vault) == digest
        }
        if lost := sorted(self.credentials.keys() - same.keys() - set(given)):
            raise InvalidRequest(
                f"The run had {', '.join(lost[:10])} from its caller's shell, and such secrets are "
                "deleted when a run ends. Use `relay resume` or `relay fork` in that shell."
            )
        return self.variables | same


def _digest(value: str, vault: Vault) -> str:
    return vault.derive("credential", os.fsencode(value)).hex()


class _Kept(Model):
    values: dict[str, str] = {}
    stored_in: tuple[str, ...] = ()
    """The streams of its push and its trigger. Each resume reads their newest values."""
    callers: _CallersEnvironment | None = None
    """None if the steps get the spawner's."""


@dataclass(frozen=True)
class RunEnvironment:
    _ambient: dict[str, str]
    _explicit: dict[str, str]
    _kept: _Kept

    @classmethod
    async def for_start(
        cls, call: Call, request: EnvironmentRequest, pushed_as: str | None
    ) -> Self:
        stored_in = (flow_stream(call.workspace, pushed_as).key,) if pushed_as else ()
        return await cls._over(call, _Kept(stored_in=stored_in), request)

    @classmethod
    async def after(cls, call: Call, run: Stream, request: EnvironmentRequest) -> Self:
        """Build the environment for a resume or a fork of `run`. Refuse if a value is lost."""
        environment = await cls._over(call, await _kept_for(call, run), request)
        needed = (await call.ask(GetRun(run_id=run.id), run.workspace)).facts.env_names
        if problem := describe_missing_variables(needed, environment.names):
            raise InvalidRequest(problem)
        return environment

    @classmethod
    async def _over(cls, call: Call, earlier: _Kept, request: EnvironmentRequest) -> Self:
        vault = call.gateway.vault
        values = earlier.values | request.explicit_values
        explicit = await stored_env(vault, *earlier.stored_in) | values
        if request.env_source == "caller":
            ambient = request.env
            callers: _CallersEnvironment | None = _CallersEnvironment.of(ambient, vault)
        else:
            callers = earlier.callers
            ambient = callers.restored(explicit, vault) if callers else {}
        kept = _Kept(values=values, stored_in=earlier.stored_in, callers=callers)
        return cls(ambient, explicit, kept)

    @property
    def source(self) -> EnvSource:
        return "spawner" if self._kept.callers is None else "caller"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted(self._explicit))

    @property
    def secret(self) -> bytes | None:
        """All that the steps get, to be sealed with the command."""
        values = self._ambient | self._explicit
        return jsontext.dump(values).encode() if values else None

    async def keep(self, call: Call, run: Stream) -> None:
        """Store it for later calls. It counts once this call has started or resumed the run."""
        if self._kept != _Kept():
            await call.gateway.vault.keep(run.key, call.id, self._kept.encode())


async def _kept_for(call: Call, run: Stream) -> _Kept:
    # What another RELAY_SECRET_KEY sealed is as good as lost, and can be given again.
    with suppress(InvalidSettings):
        if kept := await call.gateway.vault.kept(run.key, RunStarted.type, RunResumed.type):
            return _Kept.model_validate_json(kept)
    return _Kept(stored_in=await _streams_that_started(call, run))


async def _streams_that_started(call: Call, run: Stream) -> tuple[str, ...]:
    """Find the push and the trigger behind a run, or behind the first run of its lineage."""
    for first in await call.platform.log.read_stream(run.key, 0, 1):
        started = first.event()
        if not isinstance(started, RunStarted):  # It has been pruned.
            break
        if started.fork and started.fork.lineage != run.id:
            return await _streams_that_started(call, run._replace(id=started.fork.lineage))
        if started.pushed_as:
            triggers = [trigger_stream(run.workspace, name) for name in started.triggers[-1:]]
            flow = flow_stream(run.workspace, started.pushed_as)
            return tuple(stream.key for stream in (flow, *triggers))
    return ()
