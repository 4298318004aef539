"""OpenCode over ACP."""

from collections.abc import Sequence
from dataclasses import replace

from relay_harness.providers.opencode.agent import NOT_CONFIGURED, despite_clashes, prepare
from relay_harness.providers.opencode.billing import LOG_IN
from relay_harness.providers.opencode.reader import spend_of
from relay_harness.providers.opencode.signals import heed_limit
from relay_harness.providers.vendor_cli import Event
from relay_harness.sessions.base import Launch, Observer
from relay_harness.sessions.headless.acp import AcpSession
from relay_host.processes.threads import to_the_end
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import Spend, by_model


class OpenCodeHeadless(AcpSession):
    log_in = LOG_IN

    def __init__(self, launch: Launch, observer: Observer) -> None:
        super().__init__(launch, observer)
        # The model stays: OpenCode would quietly replace an unknown one that is only configured.
        self.wishes = replace(launch, mcp_url=None, instructions=None, permission_mode=None)
        self._is_configured = False
        self._calls: dict[str, Spend] = {}

    async def run(self) -> int:
        env = await to_the_end(lambda: prepare(self.launch, headless=True))
        argv = [*self.launch.command, "acp", *self.launch.args]
        return await despite_clashes(self, lambda: self.run_process(argv, env))

    async def open_conversation(self) -> None:
        await super().open_conversation()
        if not self._is_configured:
            raise StepFailureError(NOT_CONFIGURED)

    def notified(self, method: str, params: Event) -> None:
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
                heed_limit(self, params)
            case _:
                super().notified(method, params)

    def spent_in_turn(self) -> Sequence[Spend]:
        return list(self._calls.values())

    async def spent(self, told: Sequence[Spend]) -> Sequence[Spend]:
        """ACP tells only the tokens of the last call, and nothing of subagents."""
        calls, self._calls = self._calls, {}
        return by_model(calls.values())
