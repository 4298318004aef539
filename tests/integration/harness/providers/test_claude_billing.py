"""Who pays for the pinned Claude Code's work, and the probe of its login."""

from pathlib import Path

import pytest

from relay_proto.errors import NoProvider, NotLoggedIn
from relay_proto.runs.failures import FailureCode
from tests.support.claude_steps import PERSONAL_PLAN, SUBSCRIBED, write

pytestmark = pytest.mark.full


@pytest.mark.parametrize("subscribed", [False, True])
async def test_no_key_from_the_caller_the_step_or_settings_is_used_under_subscription(
    claude, subscribed
):
    env = {name: claude.env[name] for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")}
    env["ANTHROPIC_AUTH_TOKEN"] = "dummy"
    settings = {"env": env, "apiKeyHelper": "touch helped; echo dummy"}
    write(claude.home / ".claude/settings.json", settings)
    write(claude.project / ".claude/settings.json", settings)
    trusted = {str(claude.project): {"hasTrustDialogAccepted": True}}
    write(claude.home / ".claude.json", {"env": env, "projects": trusted})
    claude.env |= SUBSCRIBED if subscribed else {}
    failure = await claude.fail(billing="subscription", env=env | PERSONAL_PLAN, env_allow=["*"])
    # With a subscription Claude starts, and gets as far as the proxy on loopback.
    assert failure.code == (FailureCode.STEP_FAILED if subscribed else FailureCode.AUTHENTICATION)
    assert bool(claude.meter.session_id) == subscribed
    assert claude.model.requests == []
    assert not (claude.project / "helped").exists()


async def test_a_stored_subscription_login_passes_the_check(claude):
    login = {"accessToken": "dummy", "expiresAt": 4e12, "scopes": ["user:inference"]}
    login["subscriptionType"] = "max"
    write(claude.home / ".claude/.credentials.json", {"claudeAiOauth": login})
    claude.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    assert (await claude.fail(billing="subscription")).code == FailureCode.STEP_FAILED
    assert claude.meter.session_id


async def test_a_stored_console_key_stops_a_subscription_step_before_claude_starts(claude):
    write(claude.home / ".claude.json", {"primaryApiKey": "dummy"})
    failure = await claude.fail(billing="subscription")
    assert failure.code == FailureCode.AUTHENTICATION
    assert "would pay by the token" in failure.message
    assert claude.meter.session_id is None


async def test_a_step_cannot_bring_a_config_folder_with_a_key_of_its_own(claude):
    write(claude.project / "config/.claude.json", {"primaryApiKey": "dummy"})
    env = {"CLAUDE_CONFIG_DIR": str(claude.project / "config")}
    assert "would pay by the token" in (await claude.fail(billing="subscription", env=env)).message
    assert claude.meter.session_id is None


async def test_a_projects_key_helper_is_not_run_even_under_api_billing(claude):
    del claude.env["ANTHROPIC_API_KEY"]
    write(claude.project / ".claude/settings.json", {"apiKeyHelper": "touch helped; echo dummy"})
    assert (await claude.fail()).code == FailureCode.AUTHENTICATION
    assert not (claude.project / "helped").exists()


async def test_claudes_tools_see_only_the_variables_that_are_allowed(claude):
    claude.env |= {"WITHHELD": "seen-withheld", "ALLOWED": "seen-allowed"}
    (claude.project / "show").write_text("echo $WITHHELD $ALLOWED $OWN > shown")
    claude.will_call("Bash", command="sh show")
    await claude.ask(tools=["Bash"], env={"OWN": "seen-own"}, env_allow=["ALLOWED"])
    assert (claude.project / "shown").read_text() == "seen-allowed seen-own\n"


async def test_the_users_key_helper_variables_and_model_work_under_api_billing(claude):
    del claude.env["ANTHROPIC_API_KEY"]
    env = {"ANTHROPIC_BASE_URL": claude.env.pop("ANTHROPIC_BASE_URL")}
    settings = {"apiKeyHelper": "echo dummy", "env": env, "model": "haiku"}
    write(claude.home / ".claude/settings.json", settings)
    assert "haiku" in (await claude.ask()).model


async def test_a_missing_claude_says_how_to_install_it(claude):
    Path(claude.env["PATH"], "claude").unlink()
    failure = await claude.fail()
    assert failure.code == FailureCode.NO_PROVIDER
    assert "npm install" in failure.message


async def test_the_probe_finds_a_missing_claude(claude):
    Path(claude.env["PATH"], "claude").unlink()
    with pytest.raises(NoProvider, match="npm install"):
        claude.probe("api")


@pytest.mark.parametrize("billing", ["api", "subscription"])
async def test_the_probe_finds_a_missing_login_and_passes_one_that_is_there(claude, billing):
    del claude.env["ANTHROPIC_API_KEY"]
    with pytest.raises(NotLoggedIn, match=r"not logged in.*claude auth login"):
        claude.probe(billing)
    claude.env |= SUBSCRIBED
    claude.probe(billing)
    assert claude.model.requests == []


async def test_the_probe_takes_a_key_only_under_api_billing(claude):
    claude.probe("api")
    with pytest.raises(NotLoggedIn, match="API keys are withheld"):
        claude.probe("subscription")
    write(claude.home / ".claude.json", {"primaryApiKey": "dummy"})
    with pytest.raises(NotLoggedIn, match="would pay by the token"):
        claude.probe("subscription")


@pytest.mark.parametrize(
    "settings",
    [
        {"apiKeyHelper": "touch helped; echo dummy"},
        {"env": {"ANTHROPIC_API_KEY": "dummy"}},
        {"env": {"ANTHROPIC_CUSTOM_HEADERS": "x-api-key: dummy"}},
        {"permissions": {"deny": "not a list"}},
    ],
)
async def test_the_probe_lets_a_run_start_if_claudes_settings_may_hold_a_key(claude, settings):
    del claude.env["ANTHROPIC_API_KEY"]
    write(claude.home / ".claude/settings.json", settings)
    claude.probe("api")
    assert (claude.model.requests, list(claude.project.iterdir())) == ([], [])
