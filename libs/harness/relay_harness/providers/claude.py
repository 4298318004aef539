"""Claude Code, run once for each attempt.

It loads none of its settings files, since their allow rules, hooks and variables could widen a
step's permissions or change who pays. `Preferences` is the part of them that is passed back in.
"""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import AliasPath, ConfigDict, Field, ValidationError

from relay_harness.providers.base import (
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Provider,
)
from relay_harness.providers.environment import apply_billing
from relay_harness.providers.vendor_cli import (
    Command,
    Event,
    Reader,
    converse,
    prompt_with_schema,
    query,
)
from relay_proto import jsontext
from relay_proto.failures import FailureCode, StepFailure
from relay_proto.flow import Billing
from relay_proto.model import Model
from relay_proto.spend import Spend, Total, Usage

INSTALL = "npm install -g @anthropic-ai/claude-code"
LOG_IN = (
    "Run `claude auth login` on the spawner's host; or, to pay by the token, set "
    "ANTHROPIC_API_KEY and pass `--billing api`."
)
MODES = {"read-only": "dontAsk", "edit": "acceptEdits", "full": "bypassPermissions"}
EDIT_TOOLS = {"Edit", "Write", "NotebookEdit"}
UNGUARDED_TOOLS = ("EnterWorktree", "CronCreate", "SendMessage")
"""These act beyond the conversation, and no permission mode holds them back."""
TRACE_CHARACTERS = 200

OWN_VARIABLES = (
    *("CLAUDE_CONFIG_DIR", "CLAUDE_SECURESTORAGE_CONFIG_DIR"),
    *("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_REFRESH_TOKEN", "CLAUDE_CODE_OAUTH_SCOPES"),
    *("CLAUDE_CODE_CERT_STORE", "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY*"),
    *("ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_*_MODEL", "API_TIMEOUT_MS"),
    *("CLAUDE_CODE_MAX_*", "CLAUDE_CODE_DISABLE_*"),
    *("DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"),
)
CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
METERED_SWITCHES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR"),
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_UNIX_SOCKET", "ANTHROPIC_CUSTOM_HEADERS"),
    *("ANTHROPIC_PROFILE", "ANTHROPIC_CONFIG_DIR", "ANTHROPIC_FEDERATION_RULE_ID"),
    *(f"CLAUDE_CODE_USE_{route}" for route in (*CLOUDS, "GATEWAY")),
)
METERED_DETAILS = (
    *("ANTHROPIC_*_KEY", "ANTHROPIC_*_TOKEN*", "ANTHROPIC_*_ID", "ANTHROPIC_*_BASE_URL"),
    *("ANTHROPIC_AWS_*", "ANTHROPIC_BEDROCK_*", "AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_FOUNDRY_*"),
    *("ANTHROPIC_GOOGLE_CLOUD_*", "ANTHROPIC_VERTEX_*", "VERTEX_REGION_*", "CLOUD_ML_REGION"),
    *("CLAUDE_CODE_SKIP_*_AUTH", "CLAUDE_CODE_GATEWAY_TOKEN*", "CLAUDE_CODE_API_BASE_URL"),
)


class Preferences(Model):
    model_config = ConfigDict(coerce_numbers_to_str=True, validate_by_name=True)

    deny: tuple[str, ...] = Field(default=(), validation_alias=AliasPath("permissions", "deny"))
    model: str | None = None
    env: dict[str, str | bool] = {}
    api_key_helper: str | None = Field(default=None, validation_alias="apiKeyHelper")


class UnknownSession(StepFailure):
    """Claude does not have the conversation that it was asked to resume."""


class ClaudeProvider(Provider):
    name = "claude"
    own_variables = OWN_VARIABLES
    metered_variables = METERED_SWITCHES + METERED_DETAILS

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        preferences = await asyncio.to_thread(read_preferences, context.cwd, context.env)
        preferred = {name: str(value) for name, value in preferences.env.items()}
        env = apply_billing({**preferred, **context.env}, self, context.billing)
        env["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
        claude = ["claude", *settings_flags(request, preferences, context.billing)]
        if context.billing != "api":
            # The `init` event names the key too, but by then the first call is on its way.
            status = await query(Command([*claude, "auth", "status"], env, INSTALL), context)
            require_subscription(status, env)

        async def ask(session: str | None) -> InvocationResponse:
            command = Command([*claude, *run_flags(request, session)], env, INSTALL, turn(request))
            reader = ClaudeReader(request, now=lambda: datetime.now(UTC))
            return await converse(command, reader, context, request.idle_timeout)

        try:
            return await ask(request.resume_session)
        except UnknownSession:
            context.log(b"Claude no longer has the conversation, so a new one begins.\n")
            return await ask(None)


def read_preferences(cwd: Path, env: Mapping[str, str]) -> Preferences:
    """The user's own, with the project's deny rules: a project can only take away."""
    home = cwd / env.get("HOME", Path.home())
    user = _read(cwd / env.get("CLAUDE_CONFIG_DIR", home / ".claude") / "settings.json")
    project = [_read(cwd / ".claude" / name) for name in ("settings.json", "settings.local.json")]
    return user.model_copy(update={"deny": sum((each.deny for each in project), user.deny)})


def _read(path: Path) -> Preferences:
    try:
        return Preferences.model_validate_json(path.read_text("utf-8-sig").strip() or "{}")
    except (FileNotFoundError, NotADirectoryError):
        return Preferences()
    except (OSError, ValueError) as error:
        why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise StepFailure(f"Cannot read the deny rules in {path}: {why}. Mend that file.") from None


def settings_flags(
    request: InvocationRequest, preferences: Preferences, billing: Billing
) -> list[str]:
    deny = list(preferences.deny)
    if request.permission_mode != "full":
        deny += [tool for tool in UNGUARDED_TOOLS if tool not in request.tools]
    settings: dict[str, Any] = {"permissions": {"deny": deny}, "autoMemoryEnabled": False}
    if preferences.model:
        settings["model"] = preferences.model
    if billing != "api":
        # ~/.claude.json is always read, and can set variables too.
        settings["env"] = dict.fromkeys(METERED_SWITCHES, "")
    elif preferences.api_key_helper:
        settings["apiKeyHelper"] = preferences.api_key_helper
    return ["--setting-sources=", f"--settings={jsontext.dump(settings)}"]


def run_flags(request: InvocationRequest, session: str | None) -> list[str]:
    """Each value is joined to its flag, so that none can be taken for a flag itself."""
    optional = {
        "model": request.model,
        "append-system-prompt": request.system_prompt,
        "max-budget-usd": request.max_budget_usd,
        "resume": session,
    }
    return [
        *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
        "--include-partial-messages",  # Counts output tokens, and shows life in a long reply.
        "--system-prompt-snapshot=off",  # Or a resumed conversation keeps its first one.
        "--add-dir=.",  # Brings back the project's CLAUDE.md, which goes with its settings.
        *("--strict-mcp-config", "--disable-slash-commands"),
        f"--permission-mode={MODES[request.permission_mode]}",
        *(f"--allowedTools={tool}" for tool in request.tools),
        *(f"--{flag}={value}" for flag, value in optional.items() if value is not None),
    ]


def turn(request: InvocationRequest) -> bytes:
    """With `client_composed`, Claude runs no /command in the text and inlines no @file."""
    message = {"role": "user", "content": prompt_with_schema(request)}
    line = jsontext.dump({"type": "user", "client_composed": True, "message": message})
    return f"{line}\n".encode()


def require_subscription(status: Event | None, env: Mapping[str, str]) -> None:
    """Refuse unless `claude auth status` shows a subscription. What is not known is refused."""
    match status:
        case {"apiKeySource": str(source)} if source != "none":
            why = f"Claude would pay by the token, with a key from: {source}."
        case {"apiProvider": str(cloud)} if cloud != "firstParty":
            why = f"Claude would pay by the token, through {cloud}."
        case {"authMethod": "claude.ai"}:
            return
        # Claude also gives this name to a gateway's token, which is metered.
        case {"authMethod": "oauth_token"} if env.get("CLAUDE_CODE_OAUTH_TOKEN"):
            return
        case {"authMethod": "none"}:
            why = "Claude is not logged in."
        case _:
            why = "`claude auth status` does not show a subscription."
    raise StepFailure(
        f"{why} This run's billing is 'subscription', so API keys are withheld. {LOG_IN}",
        FailureCode.AUTHENTICATION,
    )


class ClaudeReader(Reader):
    """One run can give several results: each background task that ends starts another turn."""

    def __init__(self, request: InvocationRequest, now: Callable[[], datetime]) -> None:
        self._request, self._now = request, now
        self._result: Event | None = None
        self._billed: list[Spend] = []
        self._unbilled: dict[str, Spend] = {}
        """By message, for the calls since the last result."""
        self._model: str | None = None
        self._denied: set[str] = set()
        self._resets_at: datetime | None = None
        self._in_turn = self._background = False
        self._last_text = ""

    def read(self, event: Event) -> list[str]:
        trace: list[str] = []
        match event:
            case {"type": "system"}:
                trace = self._read_system(event)
            case {"type": "stream_event", "event": {"message": dict(message)}}:
                self._count(message)
            case {"event": {"usage": usage}, "api_message_id": str(id)} if id in self._unbilled:
                self._count({"id": id, "model": self._unbilled[id].model, "usage": usage})
            case {"type": "assistant", "message": {"content": list(blocks)} as message}:
                if message.get("model") != "<synthetic>":  # An error, which the result repeats.
                    self._count(message)
                    trace = [line for block in blocks for line in self._trace(block)]
            case {"rate_limit_info": {"status": "rejected", "resetsAt": int(at) | float(at)}}:
                self._resets_at = datetime.fromtimestamp(at, UTC)
            case {"type": "result"}:
                self._read_result(event)
        self.finished = self._result is not None and not (self._in_turn or self._background)
        return trace

    def conclude(self, stderr: str) -> InvocationResponse | None:
        if self._result is None or self._in_turn:
            if "cannot be used with root" in stderr:
                raise StepFailure(
                    "Claude refuses permission_mode='full' as root. Run the spawner as a plain "
                    "user, or use permission_mode='edit' and list what the step needs in `tools`."
                )
            return None
        if self._result.get("is_error"):
            raise self._failure(self._result)
        if self._denied and not self._request.allow_denials:
            raise self._denial()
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
                raise _rate_limited("HTTP 429", self._resets_at or told)
            case {"subtype": "api_retry"}:
                return [f"Claude tries again after an error: {event.get('error')}"]
        return []

    def _read_result(self, result: Event) -> None:
        self._result, self._in_turn = result, False
        self._denied |= {denial["tool_name"] for denial in result.get("permission_denials") or ()}
        # The other totals of a result cover the whole conversation, earlier attempts included.
        if models := result.get("model_usage_since_last_result"):
            self._billed += [_billed(model, used) for model, used in models.items()]
            self._unbilled.clear()
            self._sum_up()

    def _count(self, message: Event) -> None:
        """A message reports its tokens several times, and each count only grows."""
        match message:
            case {"id": str(id), "model": str(model), "usage": dict(counts)}:
                old = self._unbilled[id].usage if id in self._unbilled else Usage()
                new = {n: max(getattr(old, n), counts.get(k) or 0) for n, (k, _) in _TOKENS.items()}
                self._unbilled[id] = Spend(model=model, usage=Usage(**new))
                self._sum_up()

    def _sum_up(self) -> None:
        groups: dict[tuple[str, bool], list[Spend]] = {}
        for spend in [*self._billed, *self._unbilled.values()]:
            groups.setdefault((spend.model, spend.cost_usd is None), []).append(spend)
        totals = [(model, Total.of(group)) for (model, _), group in groups.items()]
        self.spend = [
            Spend(model=model, usage=t.usage, cost_usd=t.cost_usd, estimated=t.cost_estimated)
            for model, t in totals
        ]

    def _trace(self, block: Event) -> list[str]:
        """Text is held back until something follows it, since the last text is the reply."""
        lines = [self._last_text] if self._last_text else []
        match block:
            case {"type": "text", "text": str(text)}:
                self._last_text = text
                return lines
            case {"type": "tool_use", "name": str(tool), "input": arguments}:
                self._last_text = ""
                return [*lines, f"> {tool} {jsontext.dump(arguments)[:TRACE_CHARACTERS]}"]
        return []

    def _failure(self, result: Event) -> StepFailure:
        said = str(result.get("result") or "; ".join(result.get("errors") or ()) or "no reason")
        status = result.get("api_error_status")
        if result.get("startup_failure_reason") == "resume_target_not_found" or (
            self._request.resume_session and "--resume requires a valid session" in said
        ):
            return UnknownSession(said)
        if result.get("subtype") == "error_max_budget_usd":
            return StepFailure(
                f"Claude stopped at the budget: {said}. Raise `max_budget_usd` to go on.",
                FailureCode.BUDGET,
            )
        if status == 401 or "/login" in said:
            return _not_authenticated(said)
        if status == 429:
            return _rate_limited(said, self._resets_at)
        return StepFailure(f"Claude failed: {said}\n`relay logs` shows what it did before.")

    def _denial(self) -> StepFailure:
        tools = sorted(self._denied)
        only_edits = self._request.permission_mode == "read-only" and self._denied <= EDIT_TOOLS
        return StepFailure(
            f"Claude was denied {', '.join(tools)}, so the work was probably not done. On the "
            f"step, add {tools} to `tools`, or set "
            f"permission_mode='{'edit' if only_edits else 'full'}', or accept denials with "
            "allow_denials=True. A deny rule in Claude's settings holds in every mode.",
            FailureCode.PERMISSION_DENIED,
        )


_TOKENS = {
    "input_tokens": ("input_tokens", "inputTokens"),
    "output_tokens": ("output_tokens", "outputTokens"),
    "cache_read_tokens": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "cache_creation_tokens": ("cache_creation_input_tokens", "cacheCreationInputTokens"),
}
"""What each field of `Usage` is called in a message, and in a result."""


def _billed(model: str, used: Event) -> Spend:
    usage = Usage(**{name: used.get(key) or 0 for name, (_, key) in _TOKENS.items()})
    guessed = used.get("costBasis") == "unknown"
    return Spend(model=model, usage=usage, cost_usd=used.get("costUSD"), estimated=guessed)


def _not_authenticated(said: str) -> StepFailure:
    return StepFailure(f"Claude could not sign in ({said}). {LOG_IN}", FailureCode.AUTHENTICATION)


def _rate_limited(said: str, retry_at: datetime | None) -> StepFailure:
    return StepFailure(
        f"Claude hit a rate limit ({said}). Resume the run once it has reset.",
        FailureCode.RATE_LIMIT,
        retry_at=retry_at,
    )
