"""Claude's events, as a reply or a failure, a spend and a trace."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from relay_harness.providers.base import InvocationRequest, InvocationResponse
from relay_harness.providers.claude.billing import LOG_IN
from relay_harness.providers.claude.spending import SYNTHETIC, Spending
from relay_harness.providers.vendor_cli import (
    Event,
    Reader,
    UnknownSession,
    denied,
    rate_limited,
    tool_line,
)
from relay_proto import jsontext
from relay_proto.failures import FailureCode, StepFailureError
from relay_proto.spend import Total, by_model

EDIT_TOOLS = {"Edit", "Write", "NotebookEdit"}


class ClaudeReader(Reader):
    """One run can give several results: each background task that ends starts another turn."""

    def __init__(self, request: InvocationRequest, now: Callable[[], datetime]) -> None:
        self._request, self._now = request, now
        self._result: Event | None = None
        self._spending = Spending()
        self._model: str | None = None
        self._denied: set[str] = set()
        self._resets_at: datetime | None = None
        self._in_turn = self._background = False
        self._last_text = ""

    def read(self, event: Event) -> list[str]:
        trace: list[str] = []
        if self._spending.read(event):
            self.spend = by_model(self._spending.parts)
        match event:
            case {"type": "system"}:
                trace = self._read_system(event)
            case {"type": "assistant", "message": {"content": list(blocks)} as message}:
                if message.get("model") != SYNTHETIC:  # An error, which the result repeats.
                    trace = self._trace_message(blocks, event.get("subagent_type"))
            case {"rate_limit_info": {"status": "rejected", "resetsAt": int(at) | float(at)}}:
                self._resets_at = datetime.fromtimestamp(at, UTC)
            case {"type": "result"}:
                self._read_result(event)
        self.finished = self._result is not None and not (self._in_turn or self._background)
        return trace

    def conclude(self, stderr: str) -> InvocationResponse | None:
        if self._result is None or self._in_turn:
            if "cannot be used with root" in stderr:
                raise StepFailureError(
                    "Claude refuses permission_mode='full' as root. Run the spawner as a plain "
                    "user, or use permission_mode='edit' and list what the step needs in `tools`."
                )
            if refused := stderr.partition("Invalid --agents configuration:")[2].strip():
                message = f"Claude refuses the step's `agents`. Correct them:\n{refused}"
                raise StepFailureError(message, FailureCode.INVALID_VALUE)
            return None
        if self._result.get("is_error"):
            raise self._failure(self._result)
        if self._denied and not self._request.allow_denials:
            mode = self._request.permission_mode
            raise denied("Claude", self._denied, EDIT_TOOLS, mode, "Claude's settings")
        total = Total.of(self.spend)
        return InvocationResponse(
            text=jsontext.clean(str(self._result.get("result") or "")),
            usage=total.usage,
            cost_usd=total.cost_usd if self.spend else None,
            num_turns=self._result.get("num_turns"),
            model=self._model,
            stop_reason=self._result.get("stop_reason"),
        )

    def _read_system(self, event: Event) -> list[str]:
        match event:
            case {"subtype": "init", "session_id": str(session), "model": str(model)}:
                self.session_id, self._model, self._in_turn = session, model, True
            case {"subtype": "background_tasks_changed", "tasks": list(tasks)}:
                self._background = bool(tasks)
            case {"subtype": "permission_denied", "tool_name": str(tool)}:
                self._denied.add(tool)
                return [f"denied: {tool}"]
            case {"subtype": "task_notification", "status": "failed", "summary": str(summary)}:
                return [f"failed: {summary}"]
            # Left alone, Claude tries these ten times, for three minutes.
            case {"subtype": "api_retry", "error_status": 401}:
                raise _not_authenticated("HTTP 401")
            case {
                "subtype": "api_retry",
                "error_status": 429,
                "retry_delay_ms": int(ms) | float(ms),
            }:
                # Under a second is Claude's own first backoff. More is the server's Retry-After.
                told = self._now() + timedelta(milliseconds=ms) if ms >= 1000 else None
                raise rate_limited("Claude", "HTTP 429", self._resets_at or told)
            case {"subtype": "api_retry"}:
                return [f"Claude tries again after an error: {event.get('error')}"]
        return []

    def _read_result(self, result: Event) -> None:
        self._result, self._in_turn = result, False
        self._denied |= {denial["tool_name"] for denial in result.get("permission_denials") or ()}

    def _trace_message(self, blocks: list[Event], subagent: str | None) -> list[str]:
        if subagent:
            return [f"[{subagent}] {line}" for line in map(shown, blocks) if line]
        return [line for block in blocks for line in self._trace(block)]

    def _trace(self, block: Event) -> list[str]:
        """Text is held back until something follows it, since the last text is the reply."""
        lines = [self._last_text] if self._last_text else []
        match block:
            case {"type": "text", "text": str(text)}:
                self._last_text = text
                return lines
            case {"type": "tool_use"}:
                self._last_text = ""
                return [*lines, shown(block)]
        return []

    def _failure(self, result: Event) -> StepFailureError:
        said = error_of(result)
        status = result.get("api_error_status")
        if self._request.resume_session and lacks_conversation(result):
            return UnknownSession(said)
        if result.get("subtype") == "error_max_budget_usd":
            return StepFailureError(
                f"Claude stopped at the budget: {said}. Raise `max_budget_usd` to go on.",
                FailureCode.BUDGET,
            )
        if status == 401 or (status in (None, 403) and "/login" in said):
            return _not_authenticated(said)
        if status == 429:
            return rate_limited("Claude", said, self._resets_at)
        return StepFailureError(f"Claude failed: {said}\n`relay logs` shows what it did before.")


def error_of(result: Event) -> str:
    return str(result.get("result") or "; ".join(result.get("errors") or ()) or "no reason")


def lacks_conversation(result: Event) -> bool:
    """Claude does not have the one that it was asked to resume."""
    is_gone = result.get("startup_failure_reason") == "resume_target_not_found"
    return is_gone or "--resume requires a valid session" in error_of(result)


def shown(block: Event) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "tool_use", "name": str(tool), "input": arguments}:
            return tool_line(tool, arguments)
    return ""


def _not_authenticated(said: str) -> StepFailureError:
    return StepFailureError(
        f"Claude could not sign in ({said}). {LOG_IN}", FailureCode.AUTHENTICATION
    )
