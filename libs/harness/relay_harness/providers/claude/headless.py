"""Claude as an agent in the `headless` runtime, over its stream-json protocol."""

import asyncio
import uuid
from collections.abc import Sequence
from typing import Any

from relay_harness.providers.claude.agent import (
    OVERAGE_MESSAGE,
    ClaudeCommand,
    prepare_agent,
    usage_limit_from,
)
from relay_harness.providers.claude.provider import user_message
from relay_harness.providers.claude.reader import (
    SYNTHETIC_MODEL,
    SpendCounter,
    error_message,
    format_block,
    is_on_overage,
    is_unknown_conversation,
)
from relay_harness.providers.claude.settings import is_trusted
from relay_harness.providers.claude.setup import STREAM_FLAGS
from relay_harness.providers.vendor_cli import JsonObject, UnknownSession
from relay_harness.sessions.base import SessionObserver, TurnReport
from relay_harness.sessions.headless.json_lines import JsonLinesSession
from relay_harness.sessions.launch import MCP_SERVER, LaunchSpec
from relay_proto import jsontext
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import Spend

_INITIALIZE = "initialize"
_DENIED = {"behavior": "deny", "message": "The user said no."}


class ClaudeHeadless(JsonLinesSession):
    """Sends Claude prompts as JSON lines, and passes its permission requests to a person.

    A result ends a turn, but subagents may still work then. So the session waits for Claude to say
    that it is idle.
    """

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._conversation: str | None = None
        self._prompt_id: str | None = None
        self._spending = SpendCounter()
        self._reports_state = False
        self._limit_info: JsonObject = {}

    async def run(self) -> int:
        command = await asyncio.to_thread(self._prepare)
        flags = [*STREAM_FLAGS, "--permission-prompt-tool=stdio"]
        env = command.env | {"CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1"}
        try:
            return await self.run_process([*command.resuming(self.launch.resume), *flags], env)
        except UnknownSession:
            self.show("Claude no longer has the conversation, so a new one begins.")
            return await self.run_process([*command.argv, *flags], env)

    def spent_in_turn(self) -> Sequence[Spend]:
        return self._spending.parts

    def _prepare(self) -> ClaudeCommand:
        """Build the command, and load the project's settings only if the project is trusted.

        Without a terminal, Claude asks for no trust, and would run any project's hooks.
        """
        launch = self.launch
        trusted = launch.trust_cwd or is_trusted(launch.cwd, launch.env)
        return prepare_agent(launch, {}, loads_project=trusted)

    def send_first_request(self) -> None:
        self._send_control(_INITIALIZE, _INITIALIZE)

    def prompt(self, text: str) -> None:
        self._prompt_id = str(uuid.uuid4())
        self.send(user_message(text) | {"uuid": self._prompt_id})

    async def interrupt(self) -> None:
        if self.activity in ("busy", "blocked"):
            self._send_control(str(uuid.uuid4()), "interrupt")

    def read(self, event: JsonObject) -> None:
        self._spending.read(event)
        match event:
            case {"type": "control_response", "response": {"request_id": "initialize"} as response}:
                if response.get("subtype") != "success":
                    raise StepFailureError(f"Claude would not start: {response.get('error')}")
                self.set_activity("idle")
            case {"command_uuid": self._prompt_id, "state": "queued" | "started"}:
                self.give_receipt("confirmed")
            case {"type": "system"}:
                self._read_system(event)
            case {"type": "assistant", "message": {"content": list(blocks)} as message}:
                speaker = f"[{name}] " if (name := event.get("subagent_type")) else ""
                # A synthetic message only carries an error, which the result repeats.
                if message.get("model") != SYNTHETIC_MODEL:
                    for line in filter(None, map(format_block, blocks)):
                        self.show(speaker + line)
            case {"type": "control_request", "request_id": str(id), "request": dict(request)}:
                self.answer(id, self._respond(id, request))
            case {"type": "control_cancel_request", "request_id": str(id)}:
                self.withdraw(id)
            case {"rate_limit_info": dict(info)}:
                self._read_limit(info)
            case {"type": "result"}:
                self._read_result(event)

    def _read_limit(self, info: JsonObject) -> None:
        self._limit_info = info
        if is_on_overage(info) and not self.launch.allow_overage:
            self.note_usage_limit(usage_limit_from(info, OVERAGE_MESSAGE), interrupts=True)

    def _read_system(self, event: JsonObject) -> None:
        match event:
            case {"subtype": "session_state_changed", "state": state}:
                self._reports_state = True
                if state == "running" and self.activity == "idle":
                    self.set_activity("busy")
                elif state == "idle" and self.activity != "starting":
                    self.become_idle()
            case {"subtype": "init", "session_id": str(id)} if id != self._conversation:
                self._conversation = id
                self.observer.on_conversation(id)
                for server in event.get("mcp_servers") or ():
                    if (server.get("name"), server.get("status")) == (MCP_SERVER, "failed"):
                        self.show("Claude could not reach Relay's MCP server, so it has no tools.")
            case {"subtype": "permission_denied", "tool_name": str(tool)}:
                self.show(f"denied: {tool}")
            case {"subtype": "api_retry"}:
                self.show(f"Claude tries again after an error: {event.get('error')}")

    def _read_result(self, result: JsonObject) -> None:
        if self.activity == "starting":
            if self.launch.resume and is_unknown_conversation(result):
                raise UnknownSession(error_message(result))
            raise StepFailureError(f"Claude would not start: {error_message(result)}")
        spend = self._spending.parts
        self._spending = SpendCounter()
        # The end of a background task starts a turn that has no input.
        was_asked = self._prompt_id in (result.get("user_message_uuids") or ())
        input = "" if self._reports_state and not was_asked else None
        if str(result.get("terminal_reason")).startswith("aborted"):
            self.report(TurnReport("interrupted", input, spend=spend))
        elif result.get("is_error"):
            if result.get("api_error_status") == 429:
                self.note_usage_limit(usage_limit_from(self._limit_info, error_message(result)))
            self.report(TurnReport("failed", input, error=error_message(result), spend=spend))
        elif input is None or spend or result.get("result"):  # A resume gives an empty result.
            self.report(TurnReport("completed", input, result.get("result"), spend=spend))
        if not self._reports_state:
            self.become_idle()

    def _send_control(self, id: str, subtype: str) -> None:
        self.send({"type": "control_request", "request_id": id, "request": {"subtype": subtype}})

    async def _respond(self, id: str, request: JsonObject) -> None:
        response: dict[str, Any]
        if request.get("subtype") == "can_use_tool":
            decision = await self._ask_permission(
                str(request.get("tool_name")), request.get("input") or {}
            )
            response = {"subtype": "success", "response": decision}
        else:
            response = {"subtype": "error", "error": "Relay does not support this request."}
        self.send({"type": "control_response", "response": {"request_id": id, **response}})

    async def _ask_permission(self, tool: str, arguments: JsonObject) -> JsonObject:
        if tool != "AskUserQuestion":
            # The arguments are not shortened: a person must see all that they allow.
            choice = await self.ask(f"Claude asks to use {tool}.\n{jsontext.dump(arguments)}")
            return {"behavior": "allow", "updatedInput": arguments} if choice == 0 else _DENIED
        answers = {}
        for question in arguments.get("questions") or ():
            labels = [str(option.get("label")) for option in question.get("options") or ()]
            if not (label := await self.choose(f"Claude asks: {question.get('question')}", labels)):
                return _DENIED
            answers[question.get("question")] = label
        return {"behavior": "allow", "updatedInput": {**arguments, "answers": answers}}
