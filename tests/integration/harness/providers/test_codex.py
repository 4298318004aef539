"""The provider, the pinned Codex and the scripted model."""

import asyncio
import base64
import json
import subprocess
import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from relay_harness.providers.base import Host, InvocationRequest, Meter
from relay_harness.providers.codex import CodexProvider
from relay_harness.providers.environment import prompt_environment
from relay_proto.errors import InvalidSettings, NoProvider, NotLoggedIn
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import SpendTotal, Usage
from tests.support.agent_clis import DUMMY_KEY, clean_environment, fake_model
from tests.support.stacks import descendants_with
from tests.support.vendors.codex import point_at

pytestmark = pytest.mark.full

ONE_CALL = Usage(input_tokens=100, output_tokens=20)
PATCH = "*** Begin Patch\n*** Add File: made\n+text\n*** End Patch"
ACTIONS = {
    "command": ("exec_command", {"cmd": "touch made"}),
    "patch": ("apply_patch", PATCH),
    "escalation": (
        "exec_command",
        {"cmd": "touch made", "sandbox_permissions": "require_escalated", "justification": "?"},
    ),
}


class Codex:
    def __init__(self, context, model, env):
        self.context, self.model, self.project = context, model, context.cwd
        self.env = env | point_at(model.url, Path(env["HOME"]))
        self.home = Path(env["HOME"], ".codex")
        self.config = self.home / "config.toml"

    def host(self, billing="api", env=None):
        env = prompt_environment(self.env, env or {}, CodexProvider(), billing, ())
        return Host(self.project, env, billing)

    async def ask(self, prompt="GO", *, billing="api", env=None, **request):
        self.meter = Meter()
        env = self.host(billing, env).env
        context = replace(self.context, env=env, billing=billing, meter=self.meter)
        return await CodexProvider().invoke(InvocationRequest(prompt=prompt, **request), context)

    async def fail(self, *prompt, **request):
        with pytest.raises(StepFailureError) as raised:
            await self.ask(*prompt, **request)
        return raised.value.failure

    def will_call(self, tool, arguments, *more_rules):
        """The default model calls its tools from JavaScript."""
        script = f"text(await tools.{tool}({json.dumps(arguments)}))"
        self.model.set_rules([{"contains": "GO", "tool": "exec", "arguments": script}, *more_rules])

    def will_run(self, command, *more_rules):
        self.will_call("exec_command", {"cmd": command}, *more_rules)

    def sent(self):
        return json.dumps(self.model.requests[-1]["body"])

    def log_in_with_a_key(self):
        login = {"auth_mode": "apikey", "OPENAI_API_KEY": DUMMY_KEY}
        (self.home / "auth.json").write_text(json.dumps(login))

    def log_in_to_a_dummy_plan(self):
        claims = base64.urlsafe_b64encode(b'{"exp": 4000000000}').decode().rstrip("=")
        token = f"e30.{claims}.dummy"
        tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy"}
        login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z"}
        (self.home / "auth.json").write_text(json.dumps(login))


@pytest.fixture
def codex(context, tmp_path):
    with fake_model() as model:
        yield Codex(context, model, clean_environment(tmp_path, model.url))


async def until(check):
    async with asyncio.timeout(60):
        while not check():
            await asyncio.sleep(0.05)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def running_codex():
    return descendants_with("exec")[0]


async def test_a_reply_comes_with_its_tokens_an_estimated_cost_and_a_session(
    codex, log, slow_reader
):
    reply = "Héllo." * 50_000
    codex.model.set_rules([{"contains": "GO", "text": reply}])
    response = await codex.ask(model="gpt-5.5")
    assert (response.text, response.usage, response.model) == (reply, ONE_CALL, "gpt-5.5")
    [spend] = codex.meter.spend
    assert (spend.model, spend.estimated) == ("gpt-5.5", True)
    assert spend.cost_usd == response.cost_usd == pytest.approx(0.0011)
    assert uuid.UUID(codex.meter.session_id)
    assert b"codex_otel" not in log


async def test_a_model_with_no_listed_price_has_an_unknown_cost(codex):
    response = await codex.ask(model="-unlisted")
    assert (response.usage, response.cost_usd) == (ONE_CALL, None)
    assert codex.model.requests[-1]["body"]["model"] == "-unlisted"


async def test_the_system_prompt_the_schema_and_agents_md_reach_the_model(codex):
    (codex.project / "AGENTS.md").write_text("HOUSE-RULES")
    system = '--BE "BRIEF"\n\\ 🙂 \x7f'
    await codex.ask(system_prompt=system, json_schema={"required": ["THE-FIELD"]})
    assert all(text in codex.sent() for text in (json.dumps(system), "THE-FIELD", "HOUSE-RULES"))


@pytest.mark.parametrize(
    "prompt", ["/status", "!touch made", "--help @note.txt ✓", "long " * 100_000], ids=range(4)
)
async def test_a_prompt_reaches_the_model_as_text(codex, prompt):
    (codex.project / "note.txt").write_text("PRIVATE-NOTE")
    await codex.ask(prompt)
    assert codex.model.requests[-1]["texts"][0] == prompt
    assert "PRIVATE-NOTE" not in codex.sent()
    assert not (codex.project / "made").exists()


async def test_a_prompt_that_is_too_long_for_codex_fails_with_the_limit(codex):
    assert "maximum length of 1048576" in (await codex.fail("x" * 1_100_000)).message


async def test_a_session_goes_on_with_the_new_steps_settings_and_counts_only_new_tokens(codex):
    await codex.ask("FIRST-WORDS", permission_mode="full")
    session = codex.meter.session_id
    codex.will_run("touch made")
    failure = await codex.fail(resume_session=session, system_prompt="NEW-ROLE")
    assert failure.code == FailureCode.PERMISSION_DENIED
    assert all(text in codex.sent() for text in ("FIRST-WORDS", "NEW-ROLE"))
    assert (codex.meter.session_id, codex.meter.spend[0].usage) == (session, ONE_CALL + ONE_CALL)


async def test_a_session_that_codex_has_lost_begins_again(codex, log):
    assert (await codex.ask(resume_session=str(uuid.uuid4()))).text == "ok"
    assert b"a new one begins" in log


@pytest.mark.parametrize("action", ACTIONS)
async def test_read_only_denies_a_write_and_names_the_setting(codex, action):
    codex.will_call(*ACTIONS[action])
    failure = await codex.fail()
    assert failure.code == FailureCode.PERMISSION_DENIED
    assert "permission_mode='edit'" in failure.message
    assert not (codex.project / "made").exists()
    assert codex.meter.spend[0].usage == ONE_CALL + ONE_CALL


async def test_a_denial_can_be_accepted(codex):
    codex.will_run("touch made")
    assert (await codex.ask(allow_denials=True)).text == "ok"
    assert not (codex.project / "made").exists()


async def test_read_only_reads_and_a_command_that_merely_fails_is_no_denial(codex):
    (codex.project / "note.txt").write_text("A sandbox says: Permission denied")
    codex.will_run('cat note.txt; echo "[$RUST_LOG]"; false')
    await codex.ask()
    assert "Permission denied[]" in codex.sent()


@pytest.mark.parametrize("action", ["command", "patch"])
async def test_edit_changes_the_project(codex, log, action):
    codex.will_call(*ACTIONS[action])
    await codex.ask(permission_mode="edit")
    assert (codex.project / "made").exists()
    assert b"made" in log


async def test_only_full_changes_git(codex):
    (codex.project / ".git").mkdir()
    codex.will_run("touch .git/made")
    assert "permission_mode='full'" in (await codex.fail(permission_mode="edit")).message
    assert not (codex.project / ".git/made").exists()
    await codex.ask(permission_mode="full")
    assert (codex.project / ".git/made").exists()


@pytest.mark.parametrize("mode", ["read-only", "edit", "full"])
async def test_no_config_file_starts_a_program_or_is_changed(codex, mode):
    server = (
        f'[mcp_servers.x]\ncommand = "touch"\nargs = ["{codex.project}/made"]\nrequired = true\n'
    )
    trust = f'[projects."{codex.project}"]\ntrust_level = "trusted"\n'
    subprocess.run(["git", "init", "-q"], cwd=codex.project, env=codex.env, check=True)
    codex.config.write_text(before := codex.config.read_text() + server + trust)
    (codex.project / ".codex").mkdir()
    (codex.project / ".codex/config.toml").write_text(server)
    await codex.ask(permission_mode=mode)
    assert not (codex.project / "made").exists()
    assert codex.config.read_text() == before


async def test_a_rule_of_the_users_does_not_lift_the_sandbox(codex):
    (codex.home / "rules").mkdir()
    (codex.home / "rules/default.rules").write_text('prefix_rule(["touch"], decision="allow")')
    codex.will_run("touch made")
    assert (await codex.fail()).code == FailureCode.PERMISSION_DENIED


async def test_the_users_model_and_token_are_kept_from_a_file_with_a_bom_and_crlf(codex):
    config = codex.config.read_text().replace("env_key", "experimental_bearer_token")
    codex.config.write_text(f'\ufeffmodel = "gpt-5.5"\n{config}', newline="\r\n")
    assert (await codex.ask()).model == "gpt-5.5"
    assert codex.model.requests[-1]["auth"] == ["authorization"]


async def test_a_subscription_gets_no_metered_variable_and_no_metered_provider(codex):
    codex.log_in_to_a_dummy_plan()
    metered = {"CODEX_API_KEY": DUMMY_KEY, "OPENAI_BASE_URL": f"{codex.model.url}/v1"}
    codex.env |= metered
    codex.meter = Meter()
    task = asyncio.create_task(codex.ask(billing="subscription", env=metered))
    # With no network, it goes on trying to reach ChatGPT.
    await until(lambda: codex.meter.session_id or task.done())
    process = running_codex()
    given = [*process.cmdline(), *process.environ().values()]
    await cancel(task)
    assert '--config=model_provider="openai"' in given
    assert [text for text in given if DUMMY_KEY in text or "/v1" in text] == []
    assert codex.model.requests == []


async def test_a_subscription_refuses_a_stored_key_before_any_call(codex):
    codex.log_in_with_a_key()
    failure = await codex.fail(billing="subscription")
    assert failure.code == FailureCode.AUTHENTICATION
    assert "pay by the token" in failure.message
    assert DUMMY_KEY[:6] not in failure.message
    assert codex.model.requests == []


async def test_api_billing_takes_the_usual_key_and_base_url(codex):
    codex.config.write_text("analytics.enabled = false")
    assert (await codex.ask(env={"OPENAI_BASE_URL": f"{codex.model.url}/v1"})).text == "ok"
    assert codex.model.requests[-1]["auth"] == ["authorization"]


async def test_an_authentication_error_ends_codex_before_it_has_used_its_retries(codex):
    codex.model.set_rules([{"status": 401}])
    assert (await codex.fail()).code == FailureCode.AUTHENTICATION
    assert len(codex.model.requests) < 6


async def test_a_rate_limit_has_the_time_that_the_server_gave(codex):
    codex.model.set_rules([{"status": 429}])
    failure = await codex.fail()
    assert (failure.code, failure.retry_at) == (FailureCode.RATE_LIMIT, None)

    codex.model.set_rules([{"status": 429, "headers": {"retry-after": "240"}}])
    before, failure = datetime.now(UTC), await codex.fail()
    assert failure.code == FailureCode.RATE_LIMIT
    assert before + timedelta(seconds=239) < failure.retry_at
    assert failure.retry_at <= datetime.now(UTC) + timedelta(seconds=240)


async def test_a_plans_usage_limit_has_its_reset_time_in_any_zone(codex):
    reset = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=3)
    error = {"type": "usage_limit_reached", "resets_at": int(reset.timestamp())}
    codex.model.set_rules([{"status": 429, "error": error}])
    failure = await codex.fail(env={"TZ": "Asia/Kolkata"})
    assert failure.code == FailureCode.RATE_LIMIT
    assert reset <= failure.retry_at <= reset + timedelta(minutes=1)


async def test_a_key_in_the_dotenv_file_of_codexs_home_is_not_taken(codex):
    """`codex login status` would not show it."""
    codex.config.write_text(codex.config.read_text().replace("OPENAI_API_KEY", "CODEX_API_KEY"))
    (codex.home / ".env").write_text(f"CODEX_API_KEY={DUMMY_KEY}")
    del codex.env["OPENAI_API_KEY"]
    assert (await codex.fail()).code == FailureCode.AUTHENTICATION
    assert codex.model.requests == []


async def test_words_about_errors_are_no_errors(codex):
    words = "unexpected status 401 Unauthorized: rate limit exceeded, 429"
    codex.model.set_rules([{"text": words}])
    assert (await codex.ask(words)).text == words


async def test_an_attempt_that_fails_midway_is_costed(codex):
    codex.will_run("echo NEXT", {"contains": "NEXT", "status": 400})
    assert (await codex.fail()).code == FailureCode.STEP_FAILED
    assert SpendTotal.of(codex.meter.spend).usage == ONE_CALL
    assert SpendTotal.of(codex.meter.spend).cost_usd > 0


async def test_an_attempt_is_costed_while_it_runs(codex):
    codex.will_run("echo NEXT", {"contains": "NEXT", "delay": 170})
    codex.meter = Meter()
    task = asyncio.create_task(codex.ask())
    await until(lambda: codex.meter.spend or task.done())
    await cancel(task)
    assert SpendTotal.of(codex.meter.spend).usage == ONE_CALL


async def test_a_silent_codex_times_out(codex):
    codex.model.set_rules([{"delay": 170}])
    assert (await codex.fail(idle_timeout=1)).code == FailureCode.TIMEOUT


async def test_a_budget_stops_further_calls_but_keeps_a_last_reply(codex):
    assert (await codex.ask(max_budget_usd=0.0001)).text == "ok"
    codex.will_run("echo GO")  # For ever.
    assert (await codex.fail(max_budget_usd=0.0001)).code == FailureCode.BUDGET


def test_the_probe_finds_a_missing_program_or_login_and_calls_no_model(codex):
    probe = CodexProvider().probe
    with pytest.raises(NoProvider, match="npm install -g @openai/codex"):
        probe(codex.host(env={"PATH": str(codex.project)}))
    with pytest.raises(NotLoggedIn, match=r"not logged in.*`codex login`"):
        probe(codex.host("subscription"))
    probe(codex.host())

    del codex.env["OPENAI_API_KEY"]
    with pytest.raises(NotLoggedIn, match="OPENAI_API_KEY"):
        probe(codex.host())
    codex.config.unlink()
    with pytest.raises(NotLoggedIn, match="CODEX_API_KEY"):
        probe(codex.host())
    codex.log_in_with_a_key()
    probe(codex.host())
    codex.log_in_to_a_dummy_plan()
    probe(codex.host("subscription"))
    assert codex.model.requests == []


def test_a_broken_config_is_named_with_its_line(codex):
    codex.config.write_text("\nmodel = =")
    with pytest.raises(InvalidSettings, match=r"config\.toml.*line 2"):
        CodexProvider().probe(codex.host())
