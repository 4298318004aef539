"""Drives any program that speaks the Agent Client Protocol (ACP).

This is the `headless` session of an agent that has no vendor, and the base of Gemini's and
OpenCode's.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from relay_harness.providers.vendor_cli import JsonObject
from relay_harness.sessions.base import SessionObserver, UsageLimit
from relay_harness.sessions.headless.acp_turn import SIGNS_OF_WORK, AcpTurn, spend_of, title_of
from relay_harness.sessions.headless.base import AnswerOption, HeadlessSession
from relay_harness.sessions.launch import MCP_SERVER, TOKEN_VARIABLE, LaunchSpec
from relay_proto import __version__
from relay_proto.messages.values import DeliveryReceipt
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend

AUTH_REQUIRED = -32000
REQUEST_REFUSED = (AUTH_REQUIRED, -32600, -32601, -32602)
"""The error codes that mean a request was not taken. Any other comes from working on it."""
TOO_MANY_REQUESTS = 429
"""ACP has no code for a rate limit. Gemini passes the HTTP status on."""
CANCEL_AGAIN_SECONDS = 1.0
NEW_CONVERSATION_NOTICE = "[The agent no longer has its conversation, so a new one begins.]"


class AcpSession(HeadlessSession):
    """An ACP client with one conversation, in which each turn is one `session/prompt`."""

    login_advice = "Log in with the agent's own command on the spawner's host."
    total_has_thoughts = True
    """Whether the agent's `totalTokens` includes its thoughts, as the protocol says it does."""
    _connection: Connection

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self.requested = launch
        """What to ask for through the protocol. A vendor removes what it sets up another way."""
        self.conversation = ""
        self._turn: AcpTurn | None = None
        self._taken = asyncio.Event()
        self._pending_instructions: str | None = None
        self._model = launch.model or "unknown"
        self._cost_so_far: float | None = None
        self._cost_before_turn: float | None = None

    async def run(self) -> int:
        launch = self.launch
        if launch.permission_mode not in (None, "full"):
            raise StepFailureError(
                f"Relay cannot hold {launch.command[0]} to permission_mode="
                f"{launch.permission_mode!r}, since ACP lets an agent act without asking. "
                "Leave that out, and use the agent's own settings.",
                FailureCode.PERMISSION_DENIED,
            )
        return await self.run_process([*launch.command, *launch.args], launch.env)

    async def speak_protocol(
        self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter
    ) -> None:
        async with Connection(self._handle, stdin, stdout, listening=False) as self._connection:
            listening = self.in_background(self._connection.main_loop())
            try:
                await self.open_conversation()
            except RequestError as error:
                raise self._start_failure(error) from None
            self.observer.on_conversation(self.conversation)
            self.set_activity("idle")
            await listening

    async def open_conversation(self) -> None:
        """Initialize the protocol, resume or begin a conversation, and choose the model."""
        client = {"name": "relay", "version": __version__}
        initialized = await self._request(
            "initialize", protocolVersion=PROTOCOL_VERSION, clientInfo=client
        )
        if (version := initialized.get("protocolVersion")) != PROTOCOL_VERSION:
            raise StepFailureError(
                f"{self.launch.command[0]} speaks version {version} of ACP, and Relay speaks "
                f"version {PROTOCOL_VERSION}. Run it with runtime='pty'."
            )
        capabilities = _as_object(initialized.get("agentCapabilities"))
        setup = {"cwd": str(self.launch.cwd), "mcpServers": self._mcp_servers(capabilities)}
        setup |= self._system_prompt(capabilities)
        opened = await self._resume(capabilities, setup)
        if opened is None:
            opened = await self.begin(setup)
        await self._choose_model(opened)

    async def begin(self, setup: JsonObject) -> JsonObject:
        """Begin a new conversation, and return the agent's response."""
        if self.requested.resume:
            self.show(NEW_CONVERSATION_NOTICE)
        opened = await self._request("session/new", **setup)
        self.conversation = str(opened.get("sessionId"))
        self._cost_so_far = 0.0
        return opened

    async def deliver(self, text: str) -> DeliveryReceipt:
        self._taken = taken = asyncio.Event()
        self._turn = AcpTurn()
        self._cost_before_turn = self._cost_so_far
        texts = [self._pending_instructions, text] if self._pending_instructions else [text]
        self._pending_instructions = None
        prompting = self.in_background(self._prompt(self._turn, texts))
        evidence = self.in_background(taken.wait())
        await asyncio.wait([prompting, evidence], return_when="FIRST_COMPLETED")
        evidence.cancel()
        return "confirmed" if taken.is_set() else "unconfirmed"

    def confirm(self) -> None:
        """Note that the agent took the prompt. ACP has no receipt, so any sign of work counts."""
        self._taken.set()

    async def interrupt(self) -> None:
        if self._turn and not self._turn.is_cancelled:
            self._turn.is_cancelled = True
            self.in_background(self._cancel(self._turn))

    def on_notification(self, method: str, params: JsonObject) -> None:
        """Handle a notification: follow the cost, and show what the agent says and does."""
        if method != "session/update":
            return
        update = _as_object(params.get("update"))
        match update:
            case {"cost": {"amount": int(cost) | float(cost), "currency": "USD"}}:
                self._cost_so_far = cost
        if self._turn:  # Outside a turn, an update is the replay of a resumed conversation.
            if update.get("sessionUpdate") in SIGNS_OF_WORK:
                self.confirm()
            self._show_all(self._turn.read(update))

    async def turn_spend(self, reported: Sequence[Spend]) -> Sequence[Spend]:
        """Return the spend of the turn that has just ended. A vendor may know better than ACP."""
        return reported

    def spent_in_turn(self) -> Sequence[Spend]:
        return spend_of(self._model, {}, self._cost_of_turn()) if self._turn else ()

    def limit_of(self, message: str) -> UsageLimit:
        """Read the error of a prompt that was refused with 429. A vendor may find a reset time."""
        return UsageLimit(message)

    def _cost_of_turn(self) -> float | None:
        before = self._cost_before_turn
        after = self._cost_so_far
        return None if before is None or after is None else max(round(after - before, 10), 0)

    async def _request(self, method: str, **params: object) -> JsonObject:
        return _as_object(await self._connection.send_request(method, params))

    def _mcp_servers(self, capabilities: JsonObject) -> list[JsonObject]:
        if not self.requested.mcp_url:
            return []
        if not _as_object(capabilities.get("mcpCapabilities")).get("http"):
            self.show("[This agent takes no MCP server over HTTP. It has the `relay` command.]")
            return []
        header = {"name": "Authorization", "value": f"Bearer {self.launch.env[TOKEN_VARIABLE]}"}
        url = self.requested.mcp_url
        return [{"type": "http", "name": MCP_SERVER, "url": url, "headers": [header]}]

    def _system_prompt(self, capabilities: JsonObject) -> dict[str, Any]:
        """Return the fields that set the instructions, or else keep them for the first prompt."""
        text = self.requested.instructions
        if text and _has_session_capability(capabilities, "systemPrompt"):
            return {"systemPrompt": {"mode": "append", "content": _text_blocks([text])}}
        self._pending_instructions = text
        return {}

    async def _resume(self, capabilities: JsonObject, setup: JsonObject) -> JsonObject | None:
        """Resume the earlier conversation. Return None if there is none, or the agent cannot."""
        earlier = self.requested.resume
        can_resume = _has_session_capability(capabilities, "resume")
        if earlier and (can_resume or capabilities.get("loadSession")):
            method = "session/resume" if can_resume else "session/load"
            try:
                opened = await self._request(method, sessionId=earlier, **setup)
            except RequestError as error:
                if error.code == AUTH_REQUIRED:
                    raise
            else:
                self.conversation = earlier
                return opened
        return None

    async def _choose_model(self, opened: JsonObject) -> None:
        options = map(_as_object, opened.get("configOptions") or ())
        option = next((option for option in options if option.get("category") == "model"), {})
        model = self.requested.model
        session = self.conversation
        if not model:
            current = _as_object(opened.get("models")).get("currentModelId")
            self._model = option.get("currentValue") or current or self._model
        elif option:
            choice = {"configId": option.get("id"), "value": model}
            await self._request("session/set_config_option", sessionId=session, **choice)
        else:  # The schema has dropped this method, but older agents know no other.
            await self._request("session/set_model", sessionId=session, modelId=model)

    def _start_failure(self, error: RequestError) -> StepFailureError:
        message = f"{self.launch.command[0]} could not begin a conversation: {_error_text(error)}"
        if error.code == AUTH_REQUIRED:
            return StepFailureError(f"{message}\n{self.login_advice}", FailureCode.AUTHENTICATION)
        return StepFailureError(f"{message}\nCheck its `model`, its `args` and its own settings.")

    async def _prompt(self, turn: AcpTurn, texts: list[str]) -> None:
        response: JsonObject = {}
        try:
            response = await self._request(
                "session/prompt", sessionId=self.conversation, prompt=_text_blocks(texts)
            )
            report = turn.report_of_response(response)
            self.confirm()
        except RequestError as error:
            report = turn.report_of_error(_error_text(error))
            if error.code == TOO_MANY_REQUESTS:
                self.note_usage_limit(self.limit_of(_error_text(error)))
            if error.code not in REQUEST_REFUSED:
                self.confirm()
        except ConnectionError:
            return
        cost = self._cost_of_turn()
        spend = await self.turn_spend(
            spend_of(self._model, response, cost, self.total_has_thoughts)
        )
        self._turn = None
        self._show_all(turn.flush())
        self.end_turn(replace(report, spend=spend))

    async def _cancel(self, turn: AcpTurn) -> None:
        """Cancel until the turn ends, since a cancel that comes before the work ends nothing."""
        with suppress(ConnectionError):
            while self._turn is turn:
                session = {"sessionId": self.conversation}
                await self._connection.send_notification("session/cancel", session)
                if self._turn is turn:
                    self.drop_questions()
                await asyncio.sleep(CANCEL_AGAIN_SECONDS)

    async def _handle(
        self, method: str, params: object, is_notification: bool
    ) -> JsonObject | None:
        if is_notification:
            self.on_notification(method, _as_object(params))
            return None
        if method != "session/request_permission":
            raise RequestError.method_not_found(method)
        if option := await self._choose_permission_option(_as_object(params)):
            return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
        return {"outcome": {"outcome": "cancelled"}}

    async def _choose_permission_option(self, request: JsonObject) -> JsonObject | None:
        """Answer a request for permission by the mode, or ask a person. None cancels it."""
        if not self._turn or self._turn.is_cancelled:
            return None
        self.confirm()
        call = self._turn.call(_as_object(request.get("toolCall")))
        # `y` and `n` pick the first option that fits, which must not be an "always" option.
        options = sorted(map(_as_object, request.get("options") or ()), key=_is_permanent)
        is_relay_tool = str(call.get("name")).startswith(f"mcp__{MCP_SERVER}__")
        if self.requested.permission_mode == "full" or (is_relay_tool and self.requested.mcp_url):
            for option in options:
                if option.get("kind") == "allow_once":
                    return option
        choices = [
            AnswerOption(
                str(option.get("name")), allows=str(option.get("kind")).startswith("allow")
            )
            for option in options
        ]
        index = await self.ask(f"It asks for permission: {title_of(call)}", choices)
        return None if index is None else options[index]

    def _show_all(self, lines: list[str]) -> None:
        if lines:
            self.show("\n".join(lines))


def _as_object(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _has_session_capability(capabilities: JsonObject, capability: str) -> bool:
    return _as_object(capabilities.get("sessionCapabilities")).get(capability) is not None


def _is_permanent(option: JsonObject) -> bool:
    return str(option.get("kind")).endswith("always")


def _text_blocks(texts: list[str]) -> list[JsonObject]:
    return [{"type": "text", "text": text} for text in texts]


def _error_text(error: RequestError) -> str:
    details = _as_object(error.data).get("details")
    return f"{error}: {details}" if details else str(error)
