"""Turns the output of `opencode run` into a reply or a failure, a spend and a log.

The output mixes OpenCode's own events with those that `plugins/step.js` prints. The agent sessions
reuse the functions here.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from relay_harness.providers.base import InvocationRequest, InvocationResponse
from relay_harness.providers.opencode.billing import LOGIN_ADVICE
from relay_harness.providers.pricing import cost_by_model
from relay_harness.providers.vendor_cli import (
    JsonObject,
    Reader,
    UnknownSession,
    format_tool_call,
    parse_json_object,
    rate_limit_error,
)
from relay_proto import jsontext
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend, SpendTotal, Usage, known_usd

DENY_RULE = "The user has specified a rule which prevents"
LOGIN_EXPIRED = re.compile(r"token refresh failed\W+40[013]", re.IGNORECASE)
MODEL_ADVICE = (
    "Name it as provider/model, as `opencode models` lists it. That provider needs a login "
    "(`opencode auth login`), or a key and `--billing api`."
)


class DatabaseConflict(StepFailureError):
    """OpenCode lost a race to create or migrate its database. No model has been called."""


class SessionElsewhere(StepFailureError):
    """The conversation belongs to another folder, where its tools would work."""


def is_database_conflict(output: str) -> bool:
    """Return whether OpenCode's output says that it lost the race for its database."""
    return "Failed query" in output or "database is locked" in output


def spend_of(step_finish: JsonObject, model: str) -> Spend:
    """Return the spend of one model call, from OpenCode's `step-finish` part."""
    tokens = step_finish["tokens"]
    usage = Usage(
        input_tokens=tokens["input"],
        output_tokens=tokens["output"] + tokens["reasoning"],
        cache_read_tokens=tokens["cache"]["read"],
        cache_creation_tokens=tokens["cache"]["write"],
    )
    # OpenCode gives 0 for a model whose price it does not know, and under some plans.
    return Spend(model=model, usage=usage, cost_usd=step_finish["cost"] or None)


class OpenCodeReader(Reader):
    """Follows one run of OpenCode, which prints no summary. The reply is the last call's text."""

    def __init__(self, request: InvocationRequest, now: Callable[[], datetime]) -> None:
        self._request = request
        self._now = now
        self._calls: dict[str, Spend] = {}
        self._model: str | None = None
        self._turns = 0
        self._idle = False
        self._texts: list[str] = []
        self._stop_reason: str | None = None
        self._error: JsonObject | None = None
        self._denied: set[str] = set()
        self._denied_by_rule: set[str] = set()

    def read(self, event: JsonObject) -> list[str]:
        trace = self._read_cli_event(event) + self._read_plugin_event(event)
        # The plugin's events overtake OpenCode's own, so either may come last.
        self.finished = self._idle and (self._has_replied() or self._error is not None)
        return trace

    def _read_cli_event(self, event: JsonObject) -> list[str]:
        match event:
            case {"type": "step_start"}:
                # Text is held back until another call follows it, since the last is the reply.
                earlier = self._texts
                self._texts = []
                self._stop_reason = None
                return earlier
            case {"type": "text", "part": {"text": str(text)}}:
                self._texts.append(text)
            case {"type": "step_finish", "part": {"reason": str(reason)}}:
                # OpenCode recovers from some errors, such as a full context.
                self._stop_reason = reason
                self._error = None
            case {"type": "tool_use", "part": {"tool": str(tool), "state": {"input": arguments}}}:
                return [format_tool_call(tool, arguments)]
            case {"type": "error", "error": dict(error)}:
                self._error = self._error or error  # A second error says only "server error".
        return []

    def _read_plugin_event(self, event: JsonObject) -> list[str]:
        match event:
            case {"type": "session", "sessionID": str(session)}:
                self.session_id = session
            case {"type": "elsewhere", "directory": str(folder)}:
                raise SessionElsewhere(
                    f"OpenCode would work in {folder}, where its conversation began. "
                    "Run the step there, or give it a `session` of its own."
                )
            case {"type": "call", "part": dict(part), "model": str(model)}:
                self._count(part, model)
            case {"type": "denied", "permission": str(permission)}:
                self._denied.add(permission)
            case {"type": "tool_error", "tool": str(tool), "error": str(error)}:
                if error.startswith(DENY_RULE):
                    self._denied_by_rule.add(tool)
            case {"type": "retry", "error": dict(error)}:
                # Left alone, OpenCode waits five times, for as long as the server asks.
                if refusal := self._refusal(error):
                    raise refusal
                return [f"OpenCode tries again after an error: {error_message(error)}"]
            case {"type": "idle"}:
                self._idle = True
        return []

    def conclude(self, stderr: str) -> InvocationResponse | None:
        if self._request.resume_session and not self.session_id and "Session not found" in stderr:
            raise UnknownSession(stderr)
        if not self.session_id and is_database_conflict(stderr):
            raise DatabaseConflict(f"OpenCode cannot open its database. Try it alone.\n{stderr}")
        if self._error:
            raise self._refusal(self._error) or _other_failure(error_message(self._error))
        if (self._denied or self._denied_by_rule) and not self._request.allow_denials:
            raise self._denial()
        if not self._has_replied():
            return None
        total = SpendTotal.of(self.spend)
        return InvocationResponse(
            text=jsontext.clean("\n".join(self._texts)),
            usage=total.usage,
            cost_usd=total.cost_usd if self.spend and not total.cost_incomplete else None,
            num_turns=self._turns,
            model=self._model,
            stop_reason=self._stop_reason,
        )

    def _has_replied(self) -> bool:
        return self._stop_reason not in (None, "tool-calls")

    def _count(self, part: JsonObject, model: str) -> None:
        self._calls[part["id"]] = spend_of(part, model)
        self.spend = list(self._calls.values())
        self.replied = part["sessionID"] == self.session_id and part["reason"] != "tool-calls"
        if part["sessionID"] == self.session_id:
            self._model = model
            self._turns = self._turns + 1
        if part["reason"] == "tool-calls":
            self._check_budget()

    def _check_budget(self) -> None:
        if (budget := self._request.max_budget_usd) is None:
            return
        if (spent := known_usd(cost_by_model(self.spend, self._request.prices))) >= budget:
            raise StepFailureError(
                f"OpenCode was stopped at the budget: it spent ${spent:g} of ${budget:g}. "
                "Raise `max_budget_usd` to go on.",
                FailureCode.BUDGET,
            )

    def _refusal(self, error: JsonObject) -> StepFailureError | None:
        """Return the failure for an error about the login or a limit, or None for any other."""
        detail = error_message(error)
        data = error.get("data") or {}
        status = data.get("statusCode")
        if (
            status == 401
            or error.get("name") == "ProviderAuthError"
            or LOGIN_EXPIRED.search(detail)
        ):
            message = f"OpenCode could not sign in ({detail}). {LOGIN_ADVICE}"
            return StepFailureError(message, FailureCode.AUTHENTICATION)
        if status != 429:
            return None
        body = parse_json_object(data.get("responseBody", "").encode(errors="replace"))
        match body:
            case {"error": {"code": "insufficient_quota"}}:
                return StepFailureError(f"OpenCode's key has no credit left ({detail}). Top it up.")
        return rate_limit_error("OpenCode", detail, reset_time(data, self._now()))

    def _denial(self) -> StepFailureError:
        names = sorted(self._denied | self._denied_by_rule)
        only_edits = self._request.permission_mode == "read-only" and self._denied == {"edit"}
        if self._denied_by_rule:
            advice = "Remove the deny rule from OpenCode's config"
        else:
            wider_mode = "edit" if only_edits else "full"
            advice = f"On the step, add {names} to `tools`, or set permission_mode='{wider_mode}'"
        return StepFailureError(
            f"OpenCode was denied {', '.join(names)}, so the work was probably not done. "
            f"{advice}, or accept denials with allow_denials=True. "
            "What OpenCode's config asks about is denied in every mode.",
            FailureCode.PERMISSION_DENIED,
        )


def _other_failure(detail: str) -> StepFailureError:
    advice = MODEL_ADVICE if detail.startswith("Model not found") else "`relay logs` shows more."
    return StepFailureError(f"OpenCode failed: {detail}\n{advice}")


def error_message(error: JsonObject) -> str:
    """Return the text of one of OpenCode's errors."""
    return str((error.get("data") or {}).get("message") or error.get("name") or "no reason")


def reset_time(data: JsonObject, now: datetime) -> datetime | None:
    """Read when a limit ends from the `data` of an error."""
    body = parse_json_object(data.get("responseBody", "").encode(errors="replace"))
    with suppress(ValueError, OverflowError, OSError):
        match body, data.get("responseHeaders"):
            case {"error": {"resets_at": int(at)}}, _:
                return datetime.fromtimestamp(at, UTC)
            case _, {"retry-after-ms": str(milliseconds)}:
                return now + timedelta(milliseconds=float(milliseconds))
            case _, {"retry-after": str(after)} if after[:1].isdigit():
                return now + timedelta(seconds=float(after))
            case _, {"retry-after": str(date)}:
                return parsedate_to_datetime(date)
    return None
