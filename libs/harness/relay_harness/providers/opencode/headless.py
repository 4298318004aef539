"""OpenCode as an agent in the `headless` runtime, over the Agent Client Protocol (ACP)."""

from collections.abc import Sequence
from dataclasses import replace

from relay_harness.providers.opencode.agent import (
    NOT_CONFIGURED,
    prepare_agent,
    retry_database_conflicts,
    watch_for_usage_limit,
)
from relay_harness.providers.opencode.billing import LOGIN_ADVICE
from relay_harness.providers.opencode.reader import spend_of
from relay_harness.providers.vendor_cli import JsonObject
from relay_harness.sessions.base import SessionObserver
from relay_harness.sessions.headless.acp import AcpSession
from relay_harness.sessions.launch import LaunchSpec
from relay_host.processes.threads import run_to_completion
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import Spend, sum_by_model


class OpenCodeHeadless(AcpSession):
    """An ACP session that is set up by `plugins/agent.js`, which also reports each model call."""

    login_advice = LOGIN_ADVICE

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        # The plugin sets up all but the model. That is also requested over ACP, because OpenCode
        # would quietly replace an unknown model that is only in its config.
        self.requested = replace(launch, mcp_url=None, instructions=None, permission_mode=None)
        self._is_configured = False
        self._calls: dict[str, Spend] = {}

    async def run(self) -> int:
        env = await run_to_completion(lambda: prepare_agent(self.launch, headless=True))
        argv = [*self.launch.command, "acp", *self.launch.args]
        return await retry_database_conflicts(self, lambda: self.run_process(argv, env))

    async def open_conversation(self) -> None:
        await super().open_conversation()
        if not self._is_configured:
            raise StepFailureError(NOT_CONFIGURED)

    def on_notification(self, method: str, params: JsonObject) -> None:
        match params if method == "_relay/event" else None:
            case {"type": "configured"}:
                self._is_configured = True
            case {"type": "prompt"}:
                self.confirm()
            case {"type": "call", "part": dict(part), "model": str(model)}:
                self._calls[part["id"]] = spend_of(part, model)
            case {"type": "refused", "permission": str(permission)}:
                self.show(f"[A subagent was refused {permission}, since it cannot ask over ACP.]")
            case {"type": "retry" | "error"}:
                watch_for_usage_limit(self, params)
            case _:
                super().on_notification(method, params)

    def spent_in_turn(self) -> Sequence[Spend]:
        return list(self._calls.values())

    async def turn_spend(self, told: Sequence[Spend]) -> Sequence[Spend]:
        """Use the plugin's calls. ACP reports only the last call, and nothing of subagents."""
        calls = self._calls
        self._calls = {}
        return sum_by_model(calls.values())
