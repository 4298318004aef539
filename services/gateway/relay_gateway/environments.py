"""The environment of a run, through its resumes and forks.

The whole environment is deleted when the run ends. The values that were given by name are kept
until it is pruned, and only their names are in the log. A later layer wins: the caller's own
environment, the push's, the trigger's, the values that were kept, and those in this request.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from relay_gateway.calls import Call
from relay_platform.pushed_flows import stored_env
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest, InvalidSettings
from relay_proto.eventing.triggers import trigger_stream
from relay_proto.messages import Stream
from relay_proto.model import Model
from relay_proto.runs.commands import GetRun
from relay_proto.runs.events import RunResumed, RunStarted
from relay_proto.runs.pushed import flow_stream
from relay_proto.runs.requests import WithEnvironment
from relay_proto.runs.terms import missing_variables


class _Kept(Model):
    values: dict[str, str] = {}
    stored_in: tuple[str, ...] = ()
    """The streams of its push and its trigger. Each resume reads their newest values."""


@dataclass(frozen=True)
class RunEnvironment:
    _ambient: dict[str, str]
    _explicit: dict[str, str]
    _kept: _Kept

    @classmethod
    async def for_start(cls, call: Call, request: WithEnvironment, pushed_as: str | None) -> Self:
        stored_in = (flow_stream(call.workspace, pushed_as).key,) if pushed_as else ()
        return await cls._over(call, _Kept(stored_in=stored_in), request)

    @classmethod
    async def after(cls, call: Call, run: Stream, request: WithEnvironment) -> Self:
        """Build the environment for a resume or a fork of `run`. Refuse if a value is lost."""
        environment = await cls._over(call, await _kept_for(call, run), request)
        needed = (await call.ask(GetRun(run_id=run.id), run.workspace)).facts.env_names
        if problem := missing_variables(needed, environment.names):
            raise InvalidRequest(problem)
        return environment

    @classmethod
    async def _over(cls, call: Call, earlier: _Kept, request: WithEnvironment) -> Self:
        kept = _Kept(values=earlier.values | request.explicit_values, stored_in=earlier.stored_in)
        stored = await stored_env(call.gateway.vault, *kept.stored_in)
        return cls(request.env, stored | kept.values, kept)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted(self._explicit))

    @property
    def secret(self) -> bytes | None:
        """All that the steps get, to be sealed with the command."""
        values = self._ambient | self._explicit
        return jsontext.dump(values).encode() if values else None

    async def keep(self, call: Call, run: Stream) -> None:
        """Store the explicit values. They count once this call has started or resumed the run."""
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
