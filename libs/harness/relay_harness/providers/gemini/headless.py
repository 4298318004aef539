"""Gemini as an agent in the `headless` runtime, over the Agent Client Protocol (ACP)."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from uuid import uuid4

from relay_harness.providers.base import Host
from relay_harness.providers.gemini import transcript
from relay_harness.providers.gemini.agent import (
    GeminiCommand,
    find_agent_transcript,
    prepare_agent,
    remember_trust,
    trusts_cwd,
)
from relay_harness.providers.gemini.billing import LOGIN_ADVICE
from relay_harness.providers.gemini.reader import reset_time
from relay_harness.providers.gemini.setup import before_tool_hooks, setup_errors_as_failures
from relay_harness.providers.gemini.transcript import read_new_entries, timestamp_now
from relay_harness.providers.vendor_cli import JsonObject
from relay_harness.sessions.base import UsageLimit
from relay_harness.sessions.headless.acp import NEW_CONVERSATION_NOTICE, AcpSession
from relay_harness.sessions.pty.cli_events import JsonLinesTail
from relay_host.processes.threads import run_to_completion
from relay_proto.messages.values import DeliveryReceipt
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend

POLL_SECONDS = 0.1


class _ConversationNotLoaded(StepFailureError):
    """Gemini could not load the conversation that it was started with."""


class GeminiHeadless(AcpSession):
    """An ACP session that is set up through Gemini's home, and reads spend from its transcript."""

    login_advice = LOGIN_ADVICE
    total_has_thoughts = False
    _transcript_tail: JsonLinesTail | None = None
    _entries: list[JsonObject]
    _started: str

    async def run(self) -> int:
        launch = self.launch
        if not await asyncio.to_thread(trusts_cwd, launch):
            await self._ask_for_trust()
        host = Host(launch.cwd, launch.env, launch.billing)
        if await asyncio.to_thread(before_tool_hooks, host, trust_cwd=True):
            raise StepFailureError(
                "Gemini's settings have a BeforeTool hook, and a headless Gemini runs none, so it "
                "could do what the hook forbids. Give the agent runtime='pty'.",
                FailureCode.PERMISSION_DENIED,
            )
        command = await run_to_completion(
            lambda: prepare_agent(launch, is_trusted=True, more_settings={})
        )
        if await asyncio.to_thread(find_agent_transcript, launch, launch.resume):
            with suppress(_ConversationNotLoaded):
                return await self._run_with(command, launch.resume)
        if launch.resume:
            self.show(NEW_CONVERSATION_NOTICE)
        conversation = str(uuid4())
        return await self._run_with(command, conversation, f"--session-id={conversation}")

    async def begin(self, setup: JsonObject) -> JsonObject:
        """Refuse to send `session/new`, which would load the project's settings as well.

        Gemini begins its conversation as it starts, and is only ever asked to load one.
        """
        raise _ConversationNotLoaded(
            "Gemini could not load its conversation. Check that it works in a terminal."
        )

    async def open_conversation(self) -> None:
        await super().open_conversation()
        if path := await asyncio.to_thread(find_agent_transcript, self.launch, self.conversation):
            self._transcript_tail = JsonLinesTail(path, from_end=True)

    async def deliver(self, text: str) -> DeliveryReceipt:
        self._entries = []
        self._started = timestamp_now()
        watching = self.in_background(self._confirm_once_recorded())
        try:
            return await super().deliver(text)
        finally:
            watching.cancel()

    async def turn_spend(self, told: Sequence[Spend]) -> Sequence[Spend]:
        """Prefer the transcript, since ACP reports nothing for a failed or interrupted turn."""
        return transcript.spend_in(self._turn_entries(), self._started) or told

    def spent_in_turn(self) -> Sequence[Spend]:
        return transcript.spend_in(self._turn_entries(), self._started) if self._turn else ()

    def limit_of(self, said: str) -> UsageLimit:
        return UsageLimit(said, reset_time(said, datetime.now(UTC)))

    async def _run_with(self, command: GeminiCommand, conversation: str | None, *flags: str) -> int:
        """Run Gemini, and ask for nothing over ACP that its home and flags already set."""
        self.requested = replace(
            self.launch,
            resume=conversation,
            mcp_url=None,
            instructions=None,
            model=None,
            permission_mode=None,
        )
        return await self.run_process([*command.argv, *flags, "--acp"], command.env)

    async def _ask_for_trust(self) -> None:
        cwd = self.launch.cwd
        question = f"Gemini works only in a folder that you trust. Do you trust {cwd}?"
        if await self.ask(question) != 0:
            raise StepFailureError(
                f"{cwd} was not trusted, so Gemini was not started. Choose another `cwd`.",
                FailureCode.PERMISSION_DENIED,
            )
        self.set_activity("starting")
        with setup_errors_as_failures():
            remember_trust(self.launch)

    async def _confirm_once_recorded(self) -> None:
        """Confirm the prompt once it is in the transcript. ACP is silent until a model answers."""
        while not any(
            entry.get("type") == "user" and entry.get("timestamp", "") >= self._started
            for entry in self._turn_entries()
        ):
            await asyncio.sleep(POLL_SECONDS)
        self.confirm()

    def _turn_entries(self) -> list[JsonObject]:
        self._entries += read_new_entries(self._transcript_tail)
        return self._entries
