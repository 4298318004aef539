"""Turns the output of `codex exec` into a reply or a failure, a spend and a log.

The events on stdout name no model and no denial, and give tokens only for a turn that succeeds,
summed over the whole conversation. Codex's own log on stderr has all that, call by call, so the
reader follows both.

A denial is a rejected patch, a request to leave the sandbox, a call that a rule or a hook refuses,
or a command that fails with "Read-only file system" or "Operation not permitted". The complaint of
Apple's git about its `xcrun_db` cache does not count.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

from relay_harness.providers.base import InvocationRequest, InvocationResponse
from relay_harness.providers.codex.billing import LOGIN_ADVICE
from relay_harness.providers.pricing import with_cost
from relay_harness.providers.vendor_cli import (
    TRACE_CHARACTERS,
    JsonObject,
    Reader,
    UnknownSession,
    format_tool_call,
    rate_limit_error,
)
from relay_proto import jsontext
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend, SpendTotal, Usage

# The sources in Codex's log that the reader follows.
TELEMETRY = "codex_otel.trace_safe"
RETRIES = "codex_core::responses_retry"
SANDBOX = "codex_sandboxing::violation"
TOOLS = "codex_core::tools::router"
LOG_FILTER = f"error,{TELEMETRY}=info,{RETRIES}=warn,{SANDBOX}=warn"
"""The value of RUST_LOG. The telemetry holds counts and names, and no prompt or output."""

_LOG_LINE = re.compile(r"\d\S+Z +[A-Z]+ (?:\S+: )??(codex_[\w:.]+): (.*)")
_FIELD = re.compile(r'([\w.]+)=(?:"((?:[^"\\]|\\.)*)"|(\S*))')
_RULED_OUT = re.compile(
    r"error=(.*\bRejected\(.*(rejected: |required by policy)|.* blocked by PreToolUse hook)"
)

# Anchored, since the rest of an error can quote the prompt.
_UNAUTHORIZED = re.compile(
    r"unexpected status 401\b|Your (access token|authentication session) could not be refreshed"
    r"|Missing environment variable"
)
RATE_LIMITED = re.compile(
    r"(exceeded retry limit, last status:|unexpected status) 429\b|rate limit exceeded"
    r"|You.ve hit your usage limit"
)
_RESET = re.compile(r"[Tt]ry again at (?:(\w{3} \d+)\w\w(, \d{4}) )?(\d+:\d\d [AP]M)")


class SuspectedDenial(StepFailureError):
    """A denial that the provider must confirm from the output of the failed commands.

    `commands` is how many were blamed. If they were not denied after all, `response` is the reply.
    """

    def __init__(
        self, denial: StepFailureError, commands: int, response: InvocationResponse
    ) -> None:
        super().__init__(denial.failure.message, denial.failure.code)
        self.commands = commands
        self.response = response


class CodexReader(Reader):
    """Follows one run of `codex exec`, and stops it at the budget."""

    stderr_noise = re.compile(rb"\d\S+Z +INFO ")

    def __init__(
        self, request: InvocationRequest, now: Callable[[], datetime], zone: tzinfo | None = None
    ) -> None:
        self._request = request
        self._now = now
        self._zone = zone
        self._by_model: dict[str, Spend] = {}
        self._calls = 0
        self._called_a_tool = False
        self._model: str | None = None
        self._last_text = ""
        self._error: str | None = None
        self._denied: set[str] = set()
        self._is_refused_by_rule = False
        self._not_permitted = 0
        """How many commands have failed and printed "Operation not permitted"."""

    def read(self, event: JsonObject) -> list[str]:
        match event:
            case {"type": "thread.started", "thread_id": str(thread)}:
                self.session_id = thread
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                return self._hold_text(text)
            case {"type": "item.started", "item": {"command": str(command)}}:
                return [*self._hold_text(""), f"> {command[:TRACE_CHARACTERS]}"]
            case {"type": "item.started", "item": {"changes": list(changes)}}:
                return [*self._hold_text(""), format_tool_call("patch", changes)]
            case {"type": "item.completed", "item": {"type": "error", "message": str(message)}}:
                return [message]
            case {"type": "error", "message": str(message)}:
                # By now Codex has tried to refresh its login. Left alone, it asks five times more.
                retried = re.fullmatch(r"Reconnecting\.\.\. \S+ \((.*)\)", message, re.DOTALL)
                if retried and _UNAUTHORIZED.match(retried[1]):
                    raise self._failure(retried[1])
                return [message]
            case {"type": "turn.completed"}:
                self.finished = True
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self._error = message
                self.finished = True
        return []

    def read_stderr(self, line: str) -> None:
        if not (parsed := _LOG_LINE.match(line)):
            return
        source, text = parsed.groups()
        fields = {name: quoted or bare for name, quoted, bare in _FIELD.findall(text)}
        if source == TELEMETRY:
            self._read_telemetry(fields)
        # Only these two reasons count. Codex gives others when a command merely prints a word.
        elif source == SANDBOX and fields.get("reason") == "read_only_file_system":
            self._denied.add("a command")
        elif source == SANDBOX and fields.get("reason") == "operation_not_permitted":
            self._not_permitted += 1
        elif source == TOOLS and _RULED_OUT.match(text):
            self._is_refused_by_rule = True
        elif source == TOOLS and text.startswith("error=patch rejected"):
            self._denied.add("a change to a file")
        elif source == TOOLS and text.startswith("error=approval policy is Never"):
            self._denied.add("a command outside its sandbox")
        elif source == RETRIES and fields.get("http_status_code") == "429":
            # Codex would wait in silence. A delay under a second is its backoff, not Retry-After.
            delay = re.fullmatch(r"(\d{1,9}(\.\d+)?)s", fields.get("delay", ""))
            at = self._now() + timedelta(seconds=float(delay[1])) if delay else None
            raise rate_limit_error("Codex", "HTTP 429", at)

    def conclude(self, stderr: str) -> InvocationResponse | None:
        if not self.finished:
            if self._request.resume_session and "no rollout found for thread" in stderr:
                raise UnknownSession(stderr)
            if refusal := re.search(r"^Error\b.*|^No prompt provided.*", stderr, re.M | re.S):
                raise StepFailureError(f"Codex refused the request. {refusal[0]}")
            return None
        if self._error is not None:
            raise self._failure(self._error)
        if (self._denied or self._is_refused_by_rule) and not self._request.allow_denials:
            raise self._denial()
        total = SpendTotal.of(self.spend)
        response = InvocationResponse(
            text=jsontext.clean(self._last_text),
            usage=total.usage,
            cost_usd=total.cost_usd if self.spend else None,
            num_turns=self._calls,
            model=self._model,
        )
        if self._not_permitted and not self._request.allow_denials:
            self._denied.add("a command")
            raise SuspectedDenial(self._denial(), self._not_permitted, response)
        return response

    def _hold_text(self, text: str) -> list[str]:
        """Hold `text` back, and return the earlier text for the log. The last is the reply."""
        earlier = self._last_text
        self._last_text = text
        return [earlier] if earlier else []

    def _read_telemetry(self, fields: dict[str, str]) -> None:
        match fields:
            case {"event.name": "codex.conversation_starts", "model": model}:
                self._model = self._model or model
            case {"event.kind": "response.completed", "input_token_count": _, "model": model}:
                self._count(
                    with_cost(
                        Spend(model=model, usage=_usage_from_log(fields)), self._request.prices
                    )
                )
                self.replied = not self._called_a_tool
            case {"event.name": "codex.api_request" | "codex.websocket_request"}:
                self.replied = False
                self._called_a_tool = False
            # The budget is checked at a tool call, so a last call that goes over keeps its reply.
            case {"event.name": "codex.tool_call_received" | "codex.tool_result"}:
                self.replied = False
                self._called_a_tool = True
                self._check_budget()

    def _count(self, call: Spend) -> None:
        """Add one call. Each is priced by itself, since a long context has a higher price."""
        self._calls += 1
        # `sum_by_model` would list a call with no tokens apart, as an unknown cost.
        total = SpendTotal.of(filter(None, [self._by_model.get(call.model), call]))
        self._by_model[call.model] = Spend(
            model=call.model,
            usage=total.usage,
            cost_usd=total.cost_usd,
            estimated=total.cost_estimated,
        )
        self.spend = list(self._by_model.values())

    def _check_budget(self) -> None:
        budget = self._request.max_budget_usd
        spent = SpendTotal.of(self.spend).cost_usd or 0
        if budget is not None and spent >= budget:
            raise StepFailureError(
                f"Codex was stopped at the budget: it had spent about ${spent:.4f} of "
                f"${budget:g}. Raise `max_budget_usd` to go on.",
                FailureCode.BUDGET,
            )

    def _failure(self, detail: str) -> StepFailureError:
        if _UNAUTHORIZED.match(detail):
            message = f"Codex could not sign in ({detail}). {LOGIN_ADVICE}"
            return StepFailureError(message, FailureCode.AUTHENTICATION)
        if RATE_LIMITED.match(detail):
            return rate_limit_error("Codex", detail, reset_time(detail, self._now(), self._zone))
        return StepFailureError(f"Codex failed: {detail}\n`relay logs` shows what it did before.")

    def _denial(self) -> StepFailureError:
        if self._is_refused_by_rule:
            return StepFailureError(
                "One of Codex's own rules or hooks refused a call, so the work was probably not "
                "done. They hold in every mode, and `relay logs` names the call. Change the rule, "
                "or accept denials with allow_denials=True.",
                FailureCode.PERMISSION_DENIED,
            )
        wider = "permission_mode='full'"
        if self._request.permission_mode == "read-only":
            wider = "permission_mode='edit' (or 'full', for the network and other folders)"
        return StepFailureError(
            f"Codex was denied {' and '.join(sorted(self._denied))}, so the work was probably not "
            f"done. On the step, set {wider}, or accept denials with allow_denials=True.",
            FailureCode.PERMISSION_DENIED,
        )


def reset_time(detail: str, now: datetime, zone: tzinfo | None) -> datetime | None:
    """Return when a limit resets, if the error says so.

    Codex gives a local time, with its date unless that is today, and drops the seconds.
    """
    if found := _RESET.search(detail):
        day = found[1] + found[2] if found[1] else f"{now.astimezone(zone):%b %d, %Y}"
        with suppress(ValueError, OverflowError):
            at = datetime.strptime(f"{day} {found[3]}", "%b %d, %Y %I:%M %p").replace(tzinfo=zone)
            return at.astimezone(UTC) + timedelta(minutes=1)
    return None


def _usage_from_log(fields: dict[str, str]) -> Usage:
    def count(kind: str) -> int:
        digits = fields.get(f"{kind}_token_count", "")
        return int(digits) if digits.isdecimal() else 0

    return usage_from_counts(count("input"), count("output"), count("cached"), count("cache_write"))


def usage_from_counts(input: int, output: int, read: int, written: int) -> Usage:
    """Convert Codex's counts, whose input includes the tokens read from or written to cache."""
    return Usage(
        input_tokens=max(input - read - written, 0),
        output_tokens=output,
        cache_read_tokens=read,
        cache_creation_tokens=written,
    )
