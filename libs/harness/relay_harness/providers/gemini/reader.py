"""Turns Gemini's stream of JSON events into a reply or a failure, a spend and a log."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from relay_harness.providers.base import InvocationRequest, InvocationResponse
from relay_harness.providers.gemini.billing import LOGIN_ADVICE
from relay_harness.providers.gemini.permissions import EDIT_TOOLS, GUARDED_TOOLS
from relay_harness.providers.vendor_cli import (
    JsonObject,
    Reader,
    denial_error,
    format_tool_call,
    rate_limit_error,
)
from relay_proto import jsontext
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend, SpendTotal, Usage, subtract_spend, sum_by_model

# Gemini's exit codes: one of its own, and HTTP statuses, of which only the low byte is left.
NOT_SIGNED_IN = 41
UNAUTHORIZED = 401 % 256
FORBIDDEN = 403 % 256
TOO_MANY_REQUESTS = 429 % 256
BAD_LOGIN = re.compile(r"\[API Error: (API key (not valid|expired)|invalid_grant)")
"""Matches the errors about a login that come with HTTP 400."""
NO_LICENCE = re.compile(r"\b(IneligibleTierError|ProjectIdRequiredError)\b")
"""Matches the errors of a login that Google accepts, for an account that it refuses to serve."""
OUTSIDE_WORKSPACE = re.compile(r"(?:[\w ]+: )?Path not in workspace: ")
"""Matches a refused path. Gemini reports most of these as invalid parameters."""
WAITING = re.compile(r"^Attempt \d+ failed with status 429\.|\. Retrying after \d+ms\.\.\.$")
"""Matches a retry after a rate limit. The second form ends an error that names a wait."""
WAIT = re.compile(
    r"(?:retry in|retry after|retrying after|reset after) ((?:\d+(?:\.\d+)?(?:ms|[hms]))+)", re.I
)
SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def usage_from_counts(prompt: int, cached: int, total: int) -> Usage:
    """Convert Gemini's counts. Thinking is billed as output, but shows only in the total."""
    return Usage(
        input_tokens=prompt - cached, cache_read_tokens=cached, output_tokens=max(total - prompt, 0)
    )


class GeminiReader(Reader):
    """Follows one run of Gemini. The reply is the text after its last tool call."""

    def __init__(self, request: InvocationRequest, now: Callable[[], datetime]) -> None:
        self._request = request
        self._now = now
        self._result: JsonObject | None = None
        self._text: list[str] = []
        """The text since the last tool call."""
        self._tools: dict[str, str] = {}
        self._denied: set[str] = set()
        self._denied_outside_cwd: set[str] = set()
        """The tools that were refused a path outside the working directory."""
        self._fatal_error: str | None = None
        self._calls: Sequence[Spend] = ()
        self._totals: Sequence[Spend] = ()

    def count_calls(self, calls: Sequence[Spend]) -> None:
        """Set the spend to the transcript's calls, plus whatever more the result's totals show."""
        self._calls = calls
        self.spend = [*calls, *subtract_spend(self._totals, calls)]

    def read(self, event: JsonObject) -> list[str]:
        match event:
            case {"type": "init", "session_id": str(session)}:
                self.session_id = session
            case {"type": "message", "role": "assistant", "content": str(text)}:
                self._text.append(text)
                self.replied = True
            case {"type": "tool_use", "tool_id": str(id), "tool_name": str(tool)}:
                self._tools[id] = tool
                self.replied = False
                text_before = "".join(self._text)
                self._text = []
                call = format_tool_call(tool, event.get("parameters"))
                return [text_before, call] if text_before else [call]
            case {"type": "tool_result", "tool_id": str(id), "error": {"type": kind} as error}:
                tool = self._tools.get(id, "a tool")
                hidden_by_a_rule = kind == "tool_not_registered" and tool in GUARDED_TOOLS
                is_outside = OUTSIDE_WORKSPACE.match(str(error.get("message")))
                if kind == "policy_violation" or hidden_by_a_rule:
                    self._denied.add(tool)
                elif kind == "path_not_in_workspace" or is_outside:
                    self._denied_outside_cwd.add(tool)
            case {"type": "error", "message": str(message)}:
                if event.get("severity") == "error" or message.startswith("Loop detected"):
                    self._fatal_error = message
                return [message]
            case {"type": "result"}:
                self._result = event
                self.finished = True
                self._totals = _totals_by_model(event)
                self.count_calls(self._calls)
        return []

    def read_stderr(self, line: str) -> None:
        """Fail at a rate limit. Gemini would wait for minutes, and says so only on stderr."""
        if WAITING.search(line):
            raise self._rate_limited(line)

    def conclude(self, stderr: str) -> InvocationResponse | None:
        error = (self._result or {}).get("error")
        detail = str(error.get("message")) if error else stderr
        is_refused = BAD_LOGIN.match(detail) or (self._result is None and NO_LICENCE.search(stderr))
        if self.exit_code in (NOT_SIGNED_IN, UNAUTHORIZED, FORBIDDEN) or is_refused:
            raise StepFailureError(
                f"Gemini could not sign in: {detail}\n{LOGIN_ADVICE}", FailureCode.AUTHENTICATION
            )
        if self.exit_code == TOO_MANY_REQUESTS:
            raise self._rate_limited(detail)
        if self._result is None:
            return None
        if error or self._fatal_error:
            why = detail if error else self._fatal_error
            raise StepFailureError(f"Gemini failed: {why}\n`relay logs` shows what it did before.")
        if self._denied and not self._request.allow_denials:
            mode = self._request.permission_mode
            raise denial_error("Gemini", self._denied, EDIT_TOOLS, mode, "your Gemini policies")
        if self._denied_outside_cwd and not self._request.allow_denials:
            tools = ", ".join(sorted(self._denied_outside_cwd))
            raise StepFailureError(
                f"Gemini was denied {tools} outside its working "
                "directory, so the work was probably not done. No permission mode allows that. "
                "Give the step a `cwd` that holds the path, or accept denials with "
                "allow_denials=True.",
                FailureCode.PERMISSION_DENIED,
            )
        if not (self._text or self._tools):
            raise StepFailureError(
                "Gemini ended without a reply, as it does when a prompt is too long for the model. "
                "Shorten the prompt, or put its data in a file."
            )
        busiest = max(
            sum_by_model(self.spend), key=lambda spend: spend.usage.output_tokens, default=None
        )
        return InvocationResponse(
            text=jsontext.clean("".join(self._text)),
            usage=SpendTotal.of(self.spend).usage,
            model=busiest.model if busiest else None,
        )

    def _rate_limited(self, detail: str) -> StepFailureError:
        return rate_limit_error("Gemini", detail, reset_time(detail, self._now()))


def _totals_by_model(result: JsonObject) -> list[Spend]:
    totals = []
    for model, counts in result.get("stats", {}).get("models", {}).items():
        if total := counts["total_tokens"]:
            usage = usage_from_counts(counts["input_tokens"], counts["cached"], total)
            totals.append(Spend(model=model, usage=usage))
    return totals


def reset_time(detail: str, now: datetime) -> datetime | None:
    """Read the wait that an error names, as in "Please retry in 1m30s"."""
    if not (wait := WAIT.search(detail)):
        return None
    parts = re.findall(r"([\d.]+)(ms|[hms])", wait[1].lower())
    return now + timedelta(seconds=sum(float(number) * SECONDS[unit] for number, unit in parts))
