"""Turns Claude's stream of JSON events into a reply or a failure, a spend and a log.

`ClaudeReader` serves prompt steps. The agent sessions reuse `SpendCounter` and the functions.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from relay_harness.providers.base import InvocationRequest, InvocationResponse
from relay_harness.providers.claude.billing import LOGIN_ADVICE
from relay_harness.providers.vendor_cli import (
    JsonObject,
    Reader,
    UnknownSession,
    denial_error,
    format_tool_call,
    rate_limit_error,
)
from relay_proto import jsontext
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend, SpendTotal, Usage

EDIT_TOOLS = {"Edit", "Write", "NotebookEdit"}
SHELL_TASKS = ("local_bash", "monitor")
"""Prefixes of the types of background tasks that may never end. The others are subagents."""
MAX_RETRY_DELAY = timedelta(seconds=6)
"""Claude may retry after a 401 or a 429 until it would wait for longer than this.

Its backoff doubles from half a second, so that is four tries. Left alone, it would go on for three
minutes, while its step holds a slot.
"""


SYNTHETIC_MODEL = "<synthetic>"
"""The model of a message that Claude made up itself, to carry an error."""

_TOKEN_KEYS = {
    "input_tokens": ("input_tokens", "inputTokens"),
    "output_tokens": ("output_tokens", "outputTokens"),
    "cache_read_tokens": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "cache_creation_tokens": ("cache_creation_input_tokens", "cacheCreationInputTokens"),
}
"""What each field of `Usage` is called in a message, and in a result."""


class ClaudeReader(Reader):
    """Follows one run of Claude, which can give several results.

    Each background task that ends starts another turn. A subagent is waited for, and the turn that
    it starts has the reply. A shell, such as a dev server, is not.
    """

    cost_follows = True

    def __init__(self, request: InvocationRequest, now: Callable[[], datetime]) -> None:
        self._request = request
        self._now = now
        self._result: JsonObject | None = None
        self._spending = SpendCounter()
        self._model: str | None = None
        self._denied: set[str] = set()
        self._resets_at: datetime | None = None
        self._in_turn = False
        self._subagents = 0
        self._has_shells = False
        self._expects_another_turn = False
        """A subagent has ended since this turn began, so Claude may begin another to answer it."""
        self._final_text: str | None = None
        """The text of the model's last call, if that call ended its turn."""
        self._last_text = ""

    def read(self, event: JsonObject) -> list[str]:
        trace: list[str] = []
        if self._spending.read(event):
            self.spend = self._spending.parts
        if self.closed:
            return trace
        match event:
            case {"type": "system"}:
                trace = self._read_system(event)
            case {"type": "assistant", "message": {"content": list(blocks)} as message}:
                # A synthetic message only carries an error, which the result repeats.
                if message.get("model") != SYNTHETIC_MODEL:
                    trace = self._trace_message(blocks, event.get("subagent_type"))
            case {"type": "stream_event", "event": dict(part), "parent_tool_use_id": None}:
                self._read_stream(part)
            case {"rate_limit_info": dict(limit)}:
                self._read_limit(limit)
            case {"type": "result"}:
                self._read_result(event)
        self.finished = self._result is not None and not (self._in_turn or self._subagents)
        self.closed = self.finished and self._has_shells and not self._expects_another_turn
        self.replied = self._final_text is not None and not self._subagents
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
            raise denial_error("Claude", self._denied, EDIT_TOOLS, mode, "Claude's settings")
        total = SpendTotal.of(self.spend)
        return InvocationResponse(
            text=jsontext.clean(str(self._result.get("result") or "")),
            usage=total.usage,
            cost_usd=total.cost_usd if self.spend else None,
            num_turns=self._result.get("num_turns"),
            model=self._model,
            stop_reason=self._result.get("stop_reason"),
        )

    def _read_system(self, event: JsonObject) -> list[str]:
        match event:
            case {"subtype": "init", "session_id": str(session), "model": str(model)}:
                self.session_id = session
                self._model = model
                self._in_turn = True
                self._expects_another_turn = False
                self._final_text = None
            case {"subtype": "background_tasks_changed", "tasks": list(tasks)}:
                shells = sum(str(task.get("task_type")).startswith(SHELL_TASKS) for task in tasks)
                subagents = len(tasks) - shells
                if subagents < self._subagents:
                    self._expects_another_turn = True
                self._subagents = subagents
                if shells:
                    self._has_shells = True
            case {"subtype": "permission_denied", "tool_name": str(tool)}:
                self._denied.add(tool)
                return [f"denied: {tool}"]
            case {"subtype": "task_notification", "status": "failed", "summary": str(summary)}:
                return [f"failed: {summary}"]
            case {"subtype": "api_retry", "retry_delay_ms": int(ms) | float(ms)}:
                self._check_retry(event.get("error_status"), timedelta(milliseconds=ms))
                return [f"Claude tries again after an error: {event.get('error')}"]
        return []

    def _check_retry(self, status: object, delay: timedelta) -> None:
        """End the attempt if Claude will not soon recover from a refused login or a rate limit."""
        if status == 429 and self._resets_at and self._resets_at > self._now() + delay:
            raise rate_limit_error("Claude", "HTTP 429", self._resets_at)
        if status == 429 and delay > MAX_RETRY_DELAY:
            raise rate_limit_error("Claude", "HTTP 429", self._now() + delay)
        if status == 401 and delay > MAX_RETRY_DELAY:
            raise _authentication_error("HTTP 401")

    def _read_stream(self, part: JsonObject) -> None:
        match part:
            case {"type": "message_start"}:
                self._final_text = None
            case {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}:
                self._final_text = self._last_text

    def _read_limit(self, limit: JsonObject) -> None:
        if is_on_overage(limit) and not self._request.allow_overage:
            raise _overage_error(limit)
        is_blocked = limit.get("status") == "rejected" and not is_on_overage(limit)
        self._resets_at = _reset_time(limit) if is_blocked else None

    def _read_result(self, result: JsonObject) -> None:
        if result.get("subtype") == "error_max_budget_usd" and self.replied and self._final_text:
            # Claude withholds a reply that went over its budget, although it has been paid for.
            result = {**result, "is_error": False, "result": self._final_text}
        self._result = result
        self._in_turn = False
        self._denied |= {denial["tool_name"] for denial in result.get("permission_denials") or ()}

    def _trace_message(self, blocks: list[JsonObject], subagent: str | None) -> list[str]:
        if subagent:
            return [f"[{subagent}] {line}" for line in map(format_block, blocks) if line]
        return [line for block in blocks for line in self._trace_block(block)]

    def _trace_block(self, block: JsonObject) -> list[str]:
        """Return log lines. Text waits until something follows it: the last text is the reply."""
        lines = [self._last_text] if self._last_text else []
        match block:
            case {"type": "text", "text": str(text)}:
                self._last_text = text
                return lines
            case {"type": "tool_use"}:
                self._last_text = ""
                return [*lines, format_block(block)]
        return []

    def _failure(self, result: JsonObject) -> StepFailureError:
        detail = error_message(result)
        status = result.get("api_error_status")
        if self._request.resume_session and is_unknown_conversation(result):
            return UnknownSession(detail)
        if result.get("subtype") == "error_max_budget_usd":
            return StepFailureError(
                f"Claude stopped at the budget: {detail}. Raise `max_budget_usd` to go on.",
                FailureCode.BUDGET,
            )
        if status == 401 or (status in (None, 403) and "/login" in detail):
            return _authentication_error(detail)
        if status == 429:
            return rate_limit_error("Claude", detail, self._resets_at)
        return StepFailureError(f"Claude failed: {detail}\n`relay logs` shows what it did before.")


def is_on_overage(limit: JsonObject) -> bool:
    """Return whether a `rate_limit_info` says that tokens are charged past the plan's limit."""
    return limit.get("isUsingOverage") is True


def _overage_error(limit: JsonObject) -> StepFailureError:
    return StepFailureError(
        "Claude has reached its plan's limit, and would go on as extra usage, paid by the token. "
        'Resume the run once the limit has reset, or set "allow_overage": true in your '
        "settings.json.",
        FailureCode.RATE_LIMIT,
        reason="overage",
        retry_at=_reset_time(limit),
    )


def _reset_time(limit: JsonObject) -> datetime | None:
    match limit:
        case {"resetsAt": int(at) | float(at)}:
            return datetime.fromtimestamp(at, UTC)
    return None


def error_message(result: JsonObject) -> str:
    """Return the error that a failed result carries."""
    return str(result.get("result") or "; ".join(result.get("errors") or ()) or "no reason")


def is_unknown_conversation(result: JsonObject) -> bool:
    """Return whether a result says that Claude lacks the conversation it was asked to resume."""
    is_gone = result.get("startup_failure_reason") == "resume_target_not_found"
    return is_gone or "--resume requires a valid session" in error_message(result)


def format_block(block: JsonObject) -> str:
    """Return the log's line for one block of a message, or an empty text if it has none."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "tool_use", "name": str(tool), "input": arguments}:
            return format_tool_call(tool, arguments)
    return ""


def _authentication_error(detail: str) -> StepFailureError:
    return StepFailureError(
        f"Claude could not sign in ({detail}). {LOGIN_ADVICE}", FailureCode.AUTHENTICATION
    )


class SpendCounter:
    """Adds up what Claude has spent, from its events or the lines of its transcript.

    Messages report tokens as they stream. A result then replaces those counts with the exact cost.
    """

    def __init__(self) -> None:
        self._billed: list[Spend] = []
        self._unbilled: dict[str, Spend] = {}
        """The calls since the last result, by the id of their message."""

    @property
    def parts(self) -> list[Spend]:
        """The exact costs so far, followed by the tokens that have no cost yet."""
        return [*self._billed, *self._unbilled.values()]

    def read(self, event: JsonObject) -> bool:
        """Count the tokens in an event, and return whether it had any."""
        match event:
            case {"type": "stream_event", "event": {"message": dict(message)}}:
                return self._count(message)
            case {"event": {"usage": usage}, "api_message_id": str(id)} if id in self._unbilled:
                return self._count({"id": id, "model": self._unbilled[id].model, "usage": usage})
            case {"type": "assistant", "message": dict(message)}:
                return self._count(message)
            # The other totals of a result cover the whole conversation, earlier attempts included.
            case {"type": "result", "model_usage_since_last_result": dict(models)} if models:
                self._billed += [_billed_spend(model, used) for model, used in models.items()]
                self._unbilled.clear()
                return True
        return False

    def _count(self, message: JsonObject) -> bool:
        """Count a message's tokens. They are reported several times, and only ever grow."""
        match message:
            case {"id": str(id), "model": str(model), "usage": dict(counts)} if (
                model != SYNTHETIC_MODEL
            ):
                old = self._unbilled.get(id) or Spend(model=model)
                new = {
                    name: max(getattr(old.usage, name), counts.get(key) or 0)
                    for name, (key, _) in _TOKEN_KEYS.items()
                }
                cached_1h = (counts.get("cache_creation") or {}).get(
                    "ephemeral_1h_input_tokens"
                ) or 0
                self._unbilled[id] = Spend(
                    model=model,
                    usage=Usage(**new),
                    cache_1h_tokens=max(old.cache_1h_tokens, cached_1h),
                )
                return True
        return False


def _billed_spend(model: str, used: JsonObject) -> Spend:
    usage = Usage(**{name: used.get(key) or 0 for name, (_, key) in _TOKEN_KEYS.items()})
    guessed = used.get("costBasis") == "unknown"
    return Spend(
        model=model,
        usage=usage,
        cost_usd=used.get("costUSD"),
        estimated=guessed,
        cache_1h_tokens=used.get("cacheCreationEphemeral1hInputTokens") or 0,
    )
