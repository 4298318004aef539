"""Runs a flow's validators for other services: on inputs, answers, results, events and maps.

Validators are the user's code, which only a spawner may run. Each request gets a child process.
"""

import asyncio
import json
import os
import shutil
import tempfile
from pathlib import Path
from weakref import WeakValueDictionary

from relay_harness.steps.attempts.run_context import unpack_bundle
from relay_harness.steps.attempts.secrets import STACK_SECRETS, secrets_in
from relay_harness.steps.attempts.transcript import AttemptTranscript
from relay_harness.steps.attempts.validators import FlowProcess, validate_in_child
from relay_host.processes.guardian import Guardian
from relay_host.processes.launcher import Launcher
from relay_platform.log.blobs import PostgresBlobs
from relay_platform.log.stores import EncodedAnswer
from relay_platform.postgres.vault import Vault
from relay_proto.faults import Fault
from relay_proto.runs.commands import RunValidators, ValidationResult
from relay_proto.runs.values import ValidatorsRef, run_stream
from relay_proto.streams import Origin

CONCURRENCY_PER_FLOW = 4
"""Each flow has a limit of its own, so one flow's slow validators make no other flow wait."""


class ValidatorRunner:
    """Handles `RunValidators` requests."""

    def __init__(
        self, work_dir: Path, blobs: PostgresBlobs, vault: Vault, guardian: Guardian
    ) -> None:
        self._bundles = work_dir / "bundles"
        self._blobs = blobs
        self._vault = vault
        self._guardian = guardian
        self._semaphores: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, origin: Origin, request: RunValidators) -> EncodedAnswer:
        """Run the validators in a scratch folder, and answer with the faults that they find."""
        bundle = request.validators.bundle
        flow = f"{origin.workspace}/{bundle and bundle.blob}"
        async with self._semaphores.setdefault(flow, asyncio.Semaphore(CONCURRENCY_PER_FLOW)):
            # The scratch folder is among the bundles, which are cleaned up even after a kill.
            self._bundles.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(dir=self._bundles, prefix="validators."))
            try:
                return EncodedAnswer.of(await self._run_in(scratch, origin, request))
            finally:
                await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)

    async def _run_in(
        self, scratch: Path, origin: Origin, request: RunValidators
    ) -> ValidationResult:
        validators = request.validators
        transcript = AttemptTranscript()
        env = await self._environment(origin, validators)
        transcript.hide(secrets_in(env))
        if validators.bundle:
            bundle = await self._blobs.read(origin.workspace, validators.bundle)
            await asyncio.to_thread(unpack_bundle, bundle, scratch / "flow")
        process = FlowProcess(
            code=validators.code,
            flow_dir=scratch / "flow",
            launcher=Launcher(self._guardian, scratch, "validators", attempt=1),
            cwd=Path(validators.cwd or scratch),
            env=env,
            transcript=transcript,
        )
        return _masked(await validate_in_child(process, request), transcript)

    async def _environment(self, origin: Origin, validators: ValidatorsRef) -> dict[str, str]:
        """Return the run's environment, without the stack's secrets.

        A run that is starting has no stored environment yet, so its request carries one.
        """
        run = run_stream(origin.workspace, validators.run_id)
        given = self._vault.unseal(origin.sealed) or await self._vault.open(run.key)
        inherited = os.environ if validators.env_source == "spawner" else {}
        env = {**inherited, **json.loads(given or "{}")}
        return {name: value for name, value in env.items() if name not in STACK_SECRETS}


def _masked(validated: ValidationResult, transcript: AttemptTranscript) -> ValidationResult:
    """Mask secrets in the validators' messages, which go to the caller and may go into the log."""

    def mask(text: str) -> str:
        return transcript.mask(text.encode()).decode(errors="replace")

    faults = (Fault(path=fault.path, message=mask(fault.message)) for fault in validated.faults)
    problem = validated.problem and mask(validated.problem)
    return ValidationResult(faults=tuple(faults), input=validated.input, problem=problem)
