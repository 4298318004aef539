"""The `RunStore` of the services, on which `relay_platform.runs.lifecycle` starts and forks runs.

Commands go to the orchestrator, blobs to Postgres, and what is kept of an environment to the vault.

A request that brings no environment of its caller, such as the console's, gets that of the run's
last caller. So that environment is kept too, except for its credentials, which are deleted when the
run ends.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from relay_gateway.calls import Call
from relay_harness.steps.attempts.secrets import STACK_SECRETS, is_credential
from relay_platform.log.pushed_flows import stored_env
from relay_platform.runs.lifecycle import CallerRecord, KeptEnvironment, RunEnvironment, RunRequest
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.errors import InvalidRequest, InvalidSettings
from relay_proto.events.values import trigger_stream
from relay_proto.runs.commands import ResumeRun, RunCommand, StartRun
from relay_proto.runs.events import RunResumed, RunStarted
from relay_proto.runs.values import flow_stream, run_stream
from relay_proto.runs.views import ForkPlan, RunReceipt
from relay_proto.streams import AnswerT, RecordedEvent


class GatewayRunStore:
    """One call's access to the runs of a workspace. `RunStore` describes the methods."""

    def __init__(self, call: Call, workspace: str) -> None:
        self._call = call
        self._vault = call.gateway.vault
        self._log = call.platform.log
        self._blobs = call.platform.blobs
        self.workspace = workspace
        self.command_id = call.id

    def new_run_id(self) -> str:
        return self._call.derive_id("run id")

    async def first_event(self, run_id: str) -> RecordedEvent:
        [first] = await self._log.read_stream(self._stream_key(run_id), 0, 1)
        return first

    async def read_blob(self, run_id: str, content: Content) -> bytes:
        return await self._blobs.read(self.workspace, content)

    async def kept_environment(self, run_id: str) -> KeptEnvironment:
        # What another RELAY_SECRET_KEY sealed is as good as lost, and can be given again.
        with suppress(InvalidSettings):
            stream_key = self._stream_key(run_id)
            if kept := await self._vault.kept(stream_key, RunStarted.type, RunResumed.type):
                return KeptEnvironment.model_validate_json(kept)
        return KeptEnvironment(stored_in=await self._push_and_trigger_streams(run_id))

    async def stored_values(self, streams: Sequence[str]) -> dict[str, str]:
        return await stored_env(self._vault, *streams)

    def base_environment(
        self, request: RunRequest, earlier: CallerRecord | None, explicit_names: Collection[str]
    ) -> tuple[Mapping[str, str], CallerRecord | None]:
        if request.env_source == "caller":
            return request.caller_env, self._record_caller(request.caller_env)
        if earlier:
            return self._restore_caller(earlier, explicit_names), earlier
        return {}, None

    async def ask(
        self, query: RunCommand[AnswerT], environment: RunEnvironment | None = None
    ) -> AnswerT:
        return await self._call.ask(query, self.workspace, secret=_as_secret(environment))

    async def share_blobs(self, parent_id: str, fork: StartRun, plan: ForkPlan) -> None:
        """Store the fork's new blobs. The others are the workspace's, and need only be kept."""
        new_blobs = [content for content in fork.attachments() if content.is_new]
        await self._blobs.put(self.workspace, new_blobs)
        # Only the kept steps name these blobs, so the append would not notice if a prune took them.
        kept = {sha256 for ending in plan.keepsake.endings.values() for sha256 in ending.blobs()}
        if kept:
            await self._blobs.touch(self.workspace, kept)

    async def submit(
        self, command: StartRun | ResumeRun, environment: RunEnvironment
    ) -> RunReceipt:
        # The vault counts this record only once the command has started or resumed the run.
        if environment.kept != KeptEnvironment():
            stream_key = self._stream_key(command.run_id)
            await self._vault.keep(stream_key, self.command_id, environment.kept.encode())
        return await self._call.send(command, self.workspace, _as_secret(environment))

    def _stream_key(self, run_id: str) -> str:
        return run_stream(self.workspace, run_id).key

    async def _push_and_trigger_streams(self, run_id: str) -> tuple[str, ...]:
        """Find the push and the trigger behind a run, or behind the first run of its lineage."""
        events = await self._log.read_stream(self._stream_key(run_id), 0, 1)
        started = events[0].event() if events else None
        if not isinstance(started, RunStarted):  # The run has been pruned.
            return ()
        if started.fork and started.fork.lineage != run_id:
            return await self._push_and_trigger_streams(started.fork.lineage)
        if not started.pushed_as:
            return ()
        streams = [flow_stream(self.workspace, started.pushed_as)]
        if started.triggers:
            streams.append(trigger_stream(self.workspace, started.triggers[-1]))
        return tuple(stream.key for stream in streams)

    def _record_caller(self, env: Mapping[str, str]) -> CallerRecord:
        variables = {}
        credentials = {}
        for name in env.keys() - STACK_SECRETS:
            if is_credential(name, env[name]):
                credentials[name] = self._digest(env[name])
            else:
                variables[name] = env[name]
        return CallerRecord(variables=variables, credentials=credentials)

    def _restore_caller(
        self, caller: CallerRecord, explicit_names: Collection[str]
    ) -> dict[str, str]:
        """Return the variables, and each credential that the stack has with the same value.

        Refuse if any other credential is missing, unless it has been given by name.
        """
        recovered = {
            name: os.environ[name]
            for name, digest in caller.credentials.items()
            if name in os.environ and self._digest(os.environ[name]) == digest
        }
        lost = sorted(caller.credentials.keys() - recovered.keys() - set(explicit_names))
        if lost:
            raise InvalidRequest(
                f"The run had {', '.join(lost[:10])} from its caller's shell, and such secrets are "
                "deleted when a run ends. Use `relay resume` or `relay fork` in that shell."
            )
        return caller.variables | recovered

    def _digest(self, credential: str) -> str:
        return self._vault.derive("credential", os.fsencode(credential)).hex()


def _as_secret(environment: RunEnvironment | None) -> bytes | None:
    """Return the variables as JSON, to be sealed with a command, or None if there are none."""
    if environment and environment.values:
        return jsontext.dump(environment.values).encode()
    return None
