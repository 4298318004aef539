"""The provider, the pinned OpenCode and the scripted model. A launch takes seconds."""

import asyncio
import json
import shutil
import subprocess
import uuid
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from relay_harness.providers.base import Host, InvocationRequest, Meter
from relay_harness.providers.environment import prompt_environment
from relay_harness.providers.opencode import OpenCodeProvider
from relay_host.processes.guardian import Guardian
from relay_host.processes.launcher import Launcher
from relay_proto.errors import NoProvider, NotLoggedIn
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend, SpendTotal, Usage
from tests.support.agent_clis import OPENCODE_CATALOGUE, clean_environment, fake_model
from tests.support.vendors.opencode import point_at

pytestmark = pytest.mark.full

ONE_CALL = Usage(input_tokens=100, output_tokens=20)
ONE_CALL_USD = 0.0006
PLAN = {"type": "oauth", "access": "dummy", "refresh": "dummy", "expires": 4_000_000_000_000}


class OpenCode:
    def __init__(self, context, model, env):
        self.context, self.model = context, model
        self.project, self.home = context.cwd, Path(env["HOME"])
        self.env = env | point_at(model.url, self.home)
        self.provider = OpenCodeProvider()

    async def ask(self, prompt="GO", *, billing="api", env=None, env_allow=(), **request):
        self.meter = Meter()
        env = prompt_environment(self.env, env or {}, self.provider, billing, env_allow)
        context = replace(
            self.context, cwd=self.project, env=env, billing=billing, meter=self.meter
        )
        return await self.provider.invoke(InvocationRequest(prompt=prompt, **request), context)

    async def fail(self, *prompt, **request):
        with pytest.raises(StepFailureError) as raised:
            await self.ask(*prompt, **request)
        return raised.value.failure

    def probe(self, billing, model=None):
        env = prompt_environment(self.env, {}, self.provider, billing, ())
        self.provider.probe(Host(self.project, env, billing, model))

    def configure(self, **settings):
        path = self.home / ".config/opencode/opencode.json"
        write(path, json.loads(path.read_text()) | settings)

    def log_in(self, **logins):
        write(self.home / ".local/share/opencode/auth.json", logins)

    def use_its_own_catalogue(self):
        (self.home / OPENCODE_CATALOGUE).unlink()

    def sent(self):
        return json.dumps(self.model.requests[-1]["body"])


@pytest.fixture
def opencode(context, tmp_path):
    """Whatever OpenCode tries to fetch arrives at the scripted model, which is also its proxy."""
    with fake_model() as model:
        yield OpenCode(context, model, clean_environment(tmp_path, model.url))
        assert model.fetches == []


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value))


def call(after, tool, **arguments):
    return {"contains": after, "tool": tool, "arguments": arguments}


def create(after, path):
    return call(after, "edit", filePath=path, oldString="", newString="x")


def bash(after, command):
    return call(after, "bash", command=command, description="d")


async def test_a_large_prompt_stays_text_and_its_reply_has_tokens_cost_and_session(
    opencode, log, slow_reader
):
    write(opencode.project / "AGENTS.md", "HOUSE-RULES")
    write(opencode.project / "note.txt", "PRIVATE-NOTE")
    prompt = "/init --help !`touch made` @note.txt {file:note.txt} GO ✓ " + "word " * 60_000
    reply = "Héllo: 401, rate limit, 429. " * 20_000
    opencode.model.set_rules([{"contains": "GO", "text": reply}])
    system_prompt = "BE-BRIEF {file:note.txt} {env:HOME}"
    response = await opencode.ask(
        prompt, system_prompt=system_prompt, json_schema={"required": ["THE-FIELD"]}
    )
    assert (response.text, response.usage, response.cost_usd) == (reply, ONE_CALL, ONE_CALL_USD)
    assert opencode.meter.spend == [Spend(model="priced", usage=ONE_CALL, cost_usd=ONE_CALL_USD)]
    assert opencode.meter.session_id.startswith("ses_")
    [request] = opencode.model.requests
    assert request["texts"][0].startswith(prompt)
    assert all(word in opencode.sent() for word in (system_prompt, "THE-FIELD", "HOUSE-RULES"))
    assert "PRIVATE-NOTE" not in opencode.sent()
    assert sorted(file.name for file in opencode.project.iterdir()) == ["AGENTS.md", "note.txt"]
    assert log == b""


async def test_read_only_holds_against_allow_rules_and_for_subagents_which_are_costed(opencode):
    allow = {"permission": {"*": "allow", "edit": "allow"}}
    opencode.configure(**allow, agent={"general": allow})
    server = {"type": "local", "command": ["touch", "served"]}
    write(opencode.project / "opencode.json", allow | {"mcp": {"server": server}})
    opencode.model.set_rules(
        [
            call("GO", "task", subagent_type="general", description="d", prompt="SUBTASK"),
            create("SUBTASK", "made"),
        ]
    )
    failure = await opencode.fail()
    assert failure.code == FailureCode.PERMISSION_DENIED
    assert "permission_mode='edit'" in failure.message
    assert [file.name for file in opencode.project.iterdir()] == ["opencode.json"]
    calls = len(opencode.model.requests)
    assert SpendTotal.of(opencode.meter.spend).cost_usd == pytest.approx(calls * ONE_CALL_USD)


async def test_edit_writes_in_the_project_and_runs_only_the_commands_that_are_listed(opencode):
    subprocess.run(["git", "init", "-q"], cwd=opencode.project, check=True)
    outside, hook = opencode.home / "outside", opencode.project / ".git/hooks/pre-commit"
    opencode.model.set_rules(
        [
            create("GO", "made"),
            bash("Edit applied", "echo LISTED"),
            bash("LISTED", "echo also && touch unlisted"),
            {"contains": "rejected permission", "text": "Done anyway"},
        ]
    )
    settings = {"permission_mode": "edit", "tools": ["Bash(echo *)"]}
    assert (await opencode.ask(**settings, allow_denials=True)).text == "Done anyway"
    assert len(opencode.model.requests) == 4
    assert sorted(file.name for file in opencode.project.iterdir()) == [".git", "made"]

    opencode.model.set_rules(
        [
            call("GO", "task", subagent_type="general", description="d", prompt="SUBTASK"),
            create("SUBTASK", str(hook)),
            create("", str(outside)),
        ]
    )
    failure = await opencode.fail(**settings)
    assert "denied edit, external_directory" in failure.message
    assert "permission_mode='full'" in failure.message
    assert not hook.exists()
    assert not outside.exists()


async def test_full_runs_anything_but_what_the_users_deny_rules_forbid(opencode):
    opencode.configure(permission={"bash": {"*": "deny", "touch *": "allow", "echo *": "allow"}})
    opencode.model.set_rules([bash("GO", "touch made; echo NEXT"), bash("NEXT", "rm made")])
    failure = await opencode.fail(permission_mode="full")
    assert failure.code == FailureCode.PERMISSION_DENIED
    assert "deny rule" in failure.message
    assert (opencode.project / "made").exists()


async def test_a_projects_plugins_do_not_run_unless_the_step_allows_them(opencode):
    write(opencode.project / ".opencode/plugins/any.js", "")
    failure = await opencode.fail(permission_mode="edit")
    assert failure.code == FailureCode.PERMISSION_DENIED
    assert "any.js" in failure.message
    assert opencode.meter.session_id is None


async def test_without_relays_plugin_no_model_is_called(opencode):
    assert (await opencode.fail(env={"OPENCODE_PURE": "1"})).code == FailureCode.STEP_FAILED
    assert opencode.model.requests == []


async def test_a_cancelled_attempt_is_costed_and_its_conversation_goes_on_elsewhere(
    opencode, slow_reader
):
    opencode.model.set_rules([bash("GO", "echo STALL"), {"contains": "STALL", "delay": 300}])
    first = opencode.ask(
        "GO FIRST-TURN" + " word" * 60_000,
        tools=["bash"],
        system_prompt="OLD-VOICE",
        resume_session="-unknown",
    )
    attempt = asyncio.create_task(first)
    async with asyncio.timeout(120):
        while len(opencode.model.requests) < 2 or not opencode.meter.spend:
            await asyncio.wait([attempt], timeout=0.05)
            assert not attempt.done(), attempt.result()
    attempt.cancel()
    await asyncio.wait([attempt])
    assert SpendTotal.of(opencode.meter.spend).cost_usd == ONE_CALL_USD

    session = opencode.meter.session_id
    shutil.rmtree(opencode.project)
    opencode.project = opencode.project.with_name("another")
    opencode.project.mkdir()
    opencode.model.set_rules([create("AGAIN", "made")])
    response = await opencode.ask(
        "AGAIN", resume_session=session, system_prompt="NEW-VOICE", permission_mode="edit"
    )
    assert (response.cost_usd, opencode.meter.session_id) == (2 * ONE_CALL_USD, session)
    assert (opencode.project / "made").exists()
    words = ("FIRST-TURN", "OLD-VOICE", "NEW-VOICE")
    assert [word for word in words if word in opencode.sent()] == ["FIRST-TURN", "NEW-VOICE"]


async def test_a_401_is_an_authentication_failure_for_each_of_three_first_starts(
    opencode, tmp_path
):
    """They also race to create OpenCode's database."""
    opencode.model.set_rules([{"status": 401}])
    async with Guardian(uuid.uuid4().hex) as guardian:
        steps = [copy(opencode) for _ in range(3)]
        for number, step in enumerate(steps):
            launcher = Launcher(guardian, tmp_path / "run", f"step{number}", 1)
            step.context = replace(step.context, launcher=launcher)
        failures = await asyncio.gather(*(step.fail("Fix the rate limit") for step in steps))
    assert [failure.code for failure in failures] == [FailureCode.AUTHENTICATION] * 3
    assert len(opencode.model.requests) == 3


async def test_a_rate_limit_fails_at_once_with_its_time_but_a_500_is_tried_again(opencode, log):
    opencode.model.set_rules([{"status": 500, "headers": {"retry-after": "2"}}])
    earliest = datetime.now(UTC) + timedelta(hours=1)
    attempt = asyncio.create_task(opencode.fail("Fix the 401"))
    async with asyncio.timeout(120):
        while not opencode.model.requests:
            await asyncio.wait([attempt], timeout=0.05)
            assert not attempt.done(), attempt.result()
        opencode.model.set_rules([{"status": 429, "headers": {"retry-after": "3600"}}])
        failure = await attempt
    assert failure.code == FailureCode.RATE_LIMIT
    assert earliest <= failure.retry_at <= datetime.now(UTC) + timedelta(hours=1)
    assert b"tries again after an error: scripted error 500" in log


@pytest.fixture
def catalogue(opencode):
    """Two of OpenCode's own providers, served by the scripted model, with no prices."""

    def provider(id):
        model = {"id": "m", "name": "m", "release_date": "2026-01-01", "tool_call": True}
        model["limit"] = {"context": 100_000, "output": 1000}
        entry = {"id": id, "name": id, "env": [f"{id.upper()}_API_KEY"], "models": {"m": model}}
        return entry | {"npm": "@ai-sdk/openai", "api": f"{opencode.model.url}/{id}"}

    write(opencode.home / "models.json", {id: provider(id) for id in ("xai", "groq")})
    opencode.env["OPENCODE_MODELS_PATH"] = str(opencode.home / "models.json")


async def test_a_subscription_uses_its_plan_and_no_key_or_endpoint(opencode, catalogue):
    opencode.log_in(xai=PLAN, groq={"type": "api", "key": "dummy"})
    gateway = {"options": {"apiKey": "dummy", "baseURL": f"{opencode.model.url}/gateway"}}
    opencode.configure(provider={"xai": gateway})
    write(opencode.project / ".env", "GROQ_API_KEY=from-dotenv")
    opencode.env |= {"XAI_API_KEY": "dummy", "ALLOWED": "seen"}
    opencode.model.set_rules([bash("GO", "env > variables")])
    response = await opencode.ask(
        billing="subscription",
        model="xai/m",
        permission_mode="full",
        env={"OPENAI_API_KEY": "dummy"},
        env_allow=["ALLOWED", "*_KEY"],
    )
    assert [request["path"] for request in opencode.model.requests] == ["/xai/responses"] * 2
    seen = dict(line.split("=", 1) for line in (opencode.project / "variables").open())
    assert "ALLOWED" in seen
    assert [name for name in seen if name.endswith(("_KEY", "_URL", "_retries"))] == []
    assert (response.usage, response.cost_usd) == (ONE_CALL + ONE_CALL, None)


async def test_a_subscription_cannot_reach_a_metered_default_model(opencode, catalogue):
    opencode.log_in(xai=PLAN, groq={"type": "api", "key": "dummy"})
    opencode.configure(model="groq/m")
    failure = await opencode.fail(billing="subscription")
    assert "Model not found: groq/m" in failure.message
    assert "--billing api" in failure.message
    assert opencode.model.requests == []


async def test_api_billing_passes_a_key_and_a_budget_stops_the_work(opencode):
    opencode.use_its_own_catalogue()
    opencode.env["ANTHROPIC_BASE_URL"] += "/v1"
    opencode.model.set_rules([bash("GO", "echo STALL"), {"contains": "STALL", "delay": 300}])
    failure = await opencode.fail(
        model="anthropic/claude-sonnet-4-5", tools=["bash"], max_budget_usd=0.0001
    )
    assert failure.code == FailureCode.BUDGET
    assert opencode.model.requests[0]["auth"] == ["x-api-key"]
    assert opencode.meter.spend == [
        Spend(model="claude-sonnet-4-5", usage=ONE_CALL, cost_usd=ONE_CALL_USD)
    ]


async def test_with_keys_but_no_plan_a_subscription_is_refused_before_any_launch(opencode):
    opencode.log_in(openai={"type": "api", "key": "dummy"}, azure=PLAN)
    with pytest.raises(NotLoggedIn, match=r"opencode auth login.*--billing api"):
        opencode.probe("subscription")
    assert (await opencode.fail(billing="subscription")).code == FailureCode.AUTHENTICATION
    opencode.log_in(openai=PLAN)
    opencode.probe("subscription", "openai/gpt-5.5")
    with pytest.raises(NotLoggedIn, match=r"cover openai/\*, but not the model 'groq/m'"):
        opencode.probe("subscription", "groq/m")


async def test_the_probe_finds_a_missing_key_or_program_at_no_cost(opencode):
    opencode.use_its_own_catalogue()
    opencode.probe("api")
    opencode.probe("api", "anthropic/claude-sonnet-4-5")
    opencode.probe("api", "scripted/priced")
    with pytest.raises(NotLoggedIn, match="no key for the model 'groq/m'"):
        opencode.probe("api", "groq/m")
    Path(opencode.env["PATH"], "opencode").unlink()
    with pytest.raises(NoProvider, match="npm install -g opencode-ai"):
        opencode.probe("api")
    assert opencode.model.requests == []
