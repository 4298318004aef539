"""Codex as an agent in the `headless` runtime, over the JSON-RPC of `codex app-server`."""

import asyncio
import itertools
from collections.abc import Sequence
from typing import Any

from relay_harness.providers.codex.agent import prepare_agent, with_usage_limit
from relay_harness.providers.codex.reader import usage_from_counts
from relay_harness.providers.codex.settings import config_flags
from relay_harness.providers.vendor_cli import TRACE_CHARACTERS, JsonObject, format_tool_call
from relay_harness.sessions.base import SessionObserver, TurnReport
from relay_harness.sessions.headless.json_lines import JsonLinesSession
from relay_harness.sessions.launch import LaunchSpec
from relay_proto import jsontext
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import Spend

_TOKEN_KEYS = ("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens")


_NO_SUCH_THREAD = ("no rollout found", "invalid session id")
_METHOD_NOT_FOUND = -32601


class _AppServerTurn:
    """Collects the reply and the model calls of one turn, from the server's notifications."""

    def __init__(self, id: str, model: str) -> None:
        self.id = id
        self._model = model
        self.changes: dict[object, str] = {}
        """The changed paths of each item, since a request for approval names only the item."""
        self._reply: str | None = None
        self.calls: list[Spend] = []

    def read(self, method: str, params: JsonObject) -> str | None:
        """Take in a notification, and return a line to show, if it is worth one."""
        match method, params.get("item", params):
            case "item/completed", {"type": "agentMessage", "text": str(text)}:
                self._reply = text
                return text
            case "item/started", {"type": "commandExecution", "command": str(command)}:
                return f"> {command[:TRACE_CHARACTERS]}"
            case "item/started", {"type": "fileChange", "id": id, "changes": list(changes)}:
                self.changes[id] = "\n".join(str(change.get("path")) for change in changes)
                return format_tool_call("patch", changes)
            case "item/started", {"type": "mcpToolCall", "server": server, "tool": tool} as call:
                return format_tool_call(f"{server}.{tool}", call.get("arguments"))
            case "error", {"willRetry": True, "error": {"message": str(message)}}:
                return message
            case "model/rerouted", {"toModel": str(model)}:
                self._model = model
        return None

    def count(self, call: JsonObject) -> None:
        """Add one call. The calls stay apart, since a long context has a higher price."""
        usage = usage_from_counts(*(call.get(name) or 0 for name in _TOKEN_KEYS))
        self.calls.append(Spend(model=self._model, usage=usage))

    def report(self, ended: JsonObject) -> TurnReport:
        match ended:
            case {"status": "completed" | "interrupted" as status}:
                return TurnReport(status, reply=self._reply, spend=self.calls)
        error = (ended.get("error") or {}).get("message")
        return TurnReport("failed", reply=self._reply, error=error, spend=self.calls)


class CodexHeadless(JsonLinesSession):
    """Runs turns in one of Codex's threads, and passes its approval requests to a person."""

    def __init__(self, launch: LaunchSpec, observer: SessionObserver) -> None:
        super().__init__(launch, observer)
        self._request_numbers = itertools.count()
        self._thread = ""
        self._model = ""
        self._profile: str | None = None
        self._turn: _AppServerTurn | None = None
        self._totals: dict[str, object] = {}
        self._must_interrupt = False

    async def run(self) -> int:
        setup = await asyncio.to_thread(prepare_agent, self.launch)
        self._profile = setup.settings.get("default_permissions")
        # These flags go before `app-server`. After it, they would replace the user's `--config`.
        argv = [*self.launch.command, *self.launch.args, *config_flags(setup.settings)]
        return await self.run_process([*argv, "app-server"], setup.env)

    def spent_in_turn(self) -> Sequence[Spend]:
        return self._turn.calls if self._turn else ()

    def send_first_request(self) -> None:
        self._request(
            "initialize",
            clientInfo={"name": "relay", "version": "1"},
            capabilities={"experimentalApi": True},  # For a thread's `permissions`.
        )

    def prompt(self, text: str) -> None:
        self._request("turn/start", threadId=self._thread, input=[{"type": "text", "text": text}])

    async def interrupt(self) -> None:
        if self._turn:
            self._interrupt(self._turn)
        elif self.activity == "busy":
            self._must_interrupt = True  # Codex refuses until the turn has started.

    def read(self, event: JsonObject) -> None:
        match event:
            case {"method": str(method), "id": id, "params": dict(params)}:
                self.answer(id, self._respond(id, method, params))
            case {"method": str(method), "params": dict(params)}:
                self._read_notification(method, params)
            case {"id": str(id), "result": dict(result)}:
                self._read_result(id.partition("#")[0], result)
            case {"id": str(id), "error": {"message": str(message)}}:
                self._read_error(id.partition("#")[0], message)

    def _request(self, method: str, **params: Any) -> None:
        """Send a request. Its id starts with the method, so that the response can be routed."""
        self.send(
            {"id": f"{method}#{next(self._request_numbers)}", "method": method, "params": params}
        )

    def _open_thread(self, resume: str | None) -> None:
        """Start or resume the conversation.

        No `cwd` is sent: given one and a sandbox that can write, Codex saves that folder as
        trusted.
        """
        params = {"model": self.launch.model}
        if self._profile:  # A resumed thread would keep its own policy, whatever the settings say.
            params |= {"permissions": self._profile, "approvalPolicy": "never"}
        if resume:
            self._request("thread/resume", threadId=resume, excludeTurns=True, **params)
        else:
            self._request("thread/start", **params)

    def _interrupt(self, turn: _AppServerTurn) -> None:
        self._request("turn/interrupt", threadId=self._thread, turnId=turn.id)

    def _read_result(self, method: str, result: JsonObject) -> None:
        match method, result:
            case "initialize", _:
                self.send({"method": "initialized"})
                self._open_thread(self.launch.resume)
            case "thread/start" | "thread/resume", {"thread": {"id": str(id)}, "model": str(model)}:
                self._thread = id
                self._model = model
                self.observer.on_conversation(id)
                self.set_activity("idle")
            case "turn/start", _:
                self.give_receipt("confirmed")

    def _read_error(self, method: str, message: str) -> None:
        if method == "thread/resume" and message.startswith(_NO_SUCH_THREAD):
            self.show("Codex no longer has the conversation, so a new one begins.")
            self._open_thread(None)
        elif method == "turn/start":
            # The turn fails. With an `untyped` receipt, the text would be sent again for ever.
            self._finish_turn(TurnReport("failed", error=message))
        elif method != "turn/interrupt":
            raise StepFailureError(f"Codex would not start: {message}")

    def _read_notification(self, method: str, params: JsonObject) -> None:
        """Follow the turn. A subagent has a thread of its own, of which only the tokens count."""
        is_main_thread = params.get("threadId") == self._thread
        match method, params:
            case "serverRequest/resolved", {"requestId": id}:
                self.withdraw(id)
            case "thread/tokenUsage/updated", {"threadId": str(id), "tokenUsage": dict(usage)}:
                # Codex repeats the last call in other updates and on a resume, with the same total.
                if self._turn and self._totals.get(id) != usage.get("total"):
                    self._turn.count(usage.get("last") or {})
                self._totals[id] = usage.get("total")
            case "turn/started", {"turn": {"id": str(id)}} if is_main_thread:
                self._turn = _AppServerTurn(id, self._model)
                self.set_activity("busy")
                if self._must_interrupt:
                    self._interrupt(self._turn)
            case "turn/completed", {"turn": dict(ended)} if is_main_thread and self._turn:
                self._finish_turn(self._turn.report(ended))
            case _ if is_main_thread and self._turn:
                if line := self._turn.read(method, params):
                    self.show(line)

    def _finish_turn(self, turn: TurnReport) -> None:
        self._turn = None
        self._must_interrupt = False
        self.end_turn(with_usage_limit(turn, self.launch.env))

    async def _respond(self, id: object, method: str, params: JsonObject) -> None:
        if (result := await self._decide(method, params)) is None:
            error = {"code": _METHOD_NOT_FOUND, "message": "Relay does not support this request."}
            self.send({"id": id, "error": error})
        else:
            self.send({"id": id, "result": result})

    async def _decide(self, method: str, params: JsonObject) -> JsonObject | None:
        """Ask a person, and return the answer to Codex's request, or None for an unknown kind."""

        async def allows(what: str, details: object) -> bool:
            shown = details if isinstance(details, str) else jsontext.dump(details)
            lines = [f"Codex asks to {what}.", params.get("reason"), shown]
            return await self.ask("\n".join(filter(None, lines))) == 0

        match method:
            case "item/commandExecution/requestApproval":
                command = params.get("command") or params.get("networkApprovalContext")
                return {"decision": _verdict(await allows("run a command", command))}
            case "item/fileChange/requestApproval":
                changes = self._turn and self._turn.changes.get(params.get("itemId"))
                return {"decision": _verdict(await allows("change files", changes or ""))}
            case "item/permissions/requestApproval":
                wanted = params.get("permissions")
                return {"permissions": wanted if await allows("do more", wanted) else {}}
            case "mcpServer/elicitation/request":
                allowed = await allows(f"use {params.get('serverName')}", params.get("message"))
                return {"action": _verdict(allowed), "content": {} if allowed else None}
            case "item/tool/requestUserInput":
                answers = {
                    question["id"]: await self._ask_question(question)
                    for question in params["questions"]
                }
                return {"answers": answers}
        return None

    async def _ask_question(self, question: JsonObject) -> JsonObject:
        labels = [str(option.get("label")) for option in question.get("options") or ()]
        label = await self.choose(f"Codex asks: {question.get('question')}", labels)
        return {"answers": [label] if label else []}


def _verdict(allowed: bool) -> str:
    return "accept" if allowed else "decline"
