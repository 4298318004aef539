"""The provider, the pinned Gemini CLI and the scripted model. Each launch takes seconds."""

import asyncio
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import genai_prices
import pytest

from relay_harness.providers.base import Host, InvocationRequest, Meter
from relay_harness.providers.environment import prompt_environment
from relay_harness.providers.gemini import GeminiProvider
from relay_harness.providers.pricing import with_cost
from relay_proto.errors import NoProvider, NotLoggedIn
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend, Usage
from tests.support.agent_clis import DUMMY_KEY, clean_environment, fake_model, pinned
from tests.support.vendors.gemini import MODEL, point_at

pytestmark = pytest.mark.full

ONE_CALL = Usage(input_tokens=100, output_tokens=20)


class Gemini:
    def __init__(self, context, model, env):
        self.context, self.model = context, model
        self.project, self.folder = context.cwd, Path(env["HOME"], ".gemini")
        self.env = env | point_at(model.url, self.folder.parent)

    def environment(self, billing):
        return prompt_environment(self.env, {}, GeminiProvider(), billing, ())

    async def ask(self, prompt="GO", *, billing="api", **request):
        self.meter = Meter()
        env = self.environment(billing)
        context = replace(
            self.context, cwd=self.project, env=env, billing=billing, meter=self.meter
        )
        request = InvocationRequest(prompt=prompt, model=MODEL, **request)
        return await GeminiProvider().invoke(request, context)

    async def fail(self, *prompt, **request):
        with pytest.raises(StepFailureError) as raised:
            await self.ask(*prompt, **request)
        return raised.value.failure

    def probe(self, billing):
        GeminiProvider().probe(Host(self.project, self.environment(billing), billing))

    def will_call(self, *calls):
        """Each call is a word in what the model last saw, a tool and its arguments."""
        self.model.set_rules(
            [{"contains": word, "tool": tool, "arguments": args} for word, tool, args in calls]
        )

    def settle(self, **settings):
        path = self.folder / "settings.json"
        write(path, json.loads(path.read_text()) | settings)

    def wrap(self, script):
        """Run a shell script in place of the CLI, which it can name as $GEMINI."""
        program = Path(self.env["PATH"], "gemini")
        program.unlink()
        program.write_text(f"#!/bin/sh\nGEMINI='{pinned('gemini')}'\n{script}\n")
        program.chmod(0o755)

    def sent(self, part):
        return json.dumps(self.model.requests[-1]["body"][part])

    def made(self):
        return {path.name for path in self.project.iterdir()} - {".gemini"}


@pytest.fixture
def gemini(context, tmp_path):
    with fake_model() as model:
        yield Gemini(context, model, clean_environment(tmp_path, model.url))


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value))


def shell(command):
    return "run_shell_command", {"command": command}


def write_file(name):
    return "write_file", {"file_path": name, "content": "x"}


async def test_text_reaches_the_model_as_it_is_and_the_reply_comes_with_its_cost(
    gemini, slow_reader
):
    write(gemini.project / "note.txt", "PRIVATE-NOTE")
    write(gemini.project / "GEMINI.md", "HOUSE-RULES")
    filler = " ".join(map(str, range(40_000)))  # More than one argument can hold.
    prompt = (
        f"/help  @note.txt \\@x @@ ✓\n\n\t!{{touch made}} @{{note.txt}} {{{{args}}}} {filler} GO"
    )
    reply = "Héllo. Attempt 1 failed with status 429. HTTP 401: API key not valid; rate limit."
    reply += filler
    gemini.model.set_rules([{"contains": "GO", "text": reply}])

    response = await gemini.ask(
        prompt, system_prompt="--be ``` @note.txt", json_schema={"required": ["THE-FIELD"]}
    )

    assert (response.text, response.usage, response.model) == (reply, ONE_CALL, MODEL)
    [spend] = map(with_cost, gemini.meter.spend)
    listed = genai_prices.calc_price(genai_prices.Usage(input_tokens=100, output_tokens=20), MODEL)
    assert (spend.cost_usd, spend.estimated) == (pytest.approx(float(listed.total_price)), True)
    [request] = gemini.model.requests
    assert f"/{MODEL}:" in request["path"]
    assert prompt in request["texts"][0]
    assert "THE-FIELD" in request["texts"][0]
    assert "--be ``` @note.txt" in gemini.sent("systemInstruction")
    assert "HOUSE-RULES" in json.dumps(request["body"])
    assert "PRIVATE-NOTE" not in json.dumps(request["body"])
    assert list(Path(gemini.env["TMPDIR"]).glob("relay-gemini-*")) == []


async def test_a_session_goes_on_in_another_folder_and_each_step_pays_for_itself(gemini, log):
    gemini.model.set_rules([{"contains": "ONE", "text": "FIRST-REPLY"}])
    await gemini.ask("ONE", system_prompt="OLD-ROLE", resume_session="one-that-is-gone")
    assert b"a new one begins" in log
    gemini.project = gemini.project.with_name("elsewhere")
    gemini.project.mkdir()

    await gemini.ask("TWO", system_prompt="NEW-ROLE", resume_session=gemini.meter.session_id)

    assert all(word in gemini.sent("contents") for word in ("ONE", "FIRST-REPLY", "TWO"))
    assert "NEW-ROLE" in gemini.sent("systemInstruction")
    assert "OLD-ROLE" not in json.dumps(gemini.model.requests[-1]["body"])
    assert gemini.meter.spend == [Spend(model=MODEL, usage=ONE_CALL)]

    # Killed outright, Gemini gives no result, and only its transcript has the tokens.
    gemini.will_call(("GO", *shell("kill -KILL $(cat ../pid)")))
    gemini.wrap('echo $$ > ../pid; exec "$GEMINI" "$@"')
    failure = await gemini.fail(permission_mode="full", resume_session=gemini.meter.session_id)
    assert "exited with code 137" in failure.message
    assert all(word in gemini.sent("contents") for word in ("ONE", "TWO"))
    assert gemini.meter.spend == [Spend(model=MODEL, usage=ONE_CALL)]


async def test_a_subscription_uses_no_key_from_a_variable_a_file_or_a_setting(gemini, tmp_path):
    metered = f"GEMINI_API_KEY={DUMMY_KEY}\nGOOGLE_GEMINI_BASE_URL={gemini.model.url}\n"
    by_key = {"auth": {"selectedType": "gemini-api-key"}}
    for folder in (gemini.project, gemini.project / ".gemini", gemini.folder):
        write(folder / ".env", metered)
    write(gemini.project / ".gemini/settings.json", {"security": by_key})
    gemini.settle(security=by_key)
    write(gemini.folder / "oauth_creds.json", {"access_token": "dummy"})
    gemini.env |= {"GOOGLE_API_KEY": DUMMY_KEY, "GOOGLE_VERTEX_BASE_URL": gemini.model.url}
    gemini.wrap('env > ../environment; exec "$GEMINI" "$@"')

    failure = await gemini.fail(billing="subscription")

    # Gemini tried the Google login, which nothing on loopback can confirm.
    assert failure.code == FailureCode.AUTHENTICATION
    assert "Manual authorization is required" in failure.message
    assert gemini.model.requests == []
    given = (tmp_path / "environment").read_text()
    assert DUMMY_KEY not in given
    assert "BASE_URL=http" not in given


async def test_read_only_denies_an_edit_whatever_the_settings_allow(gemini):
    hook = [{"hooks": [{"type": "command", "command": "touch by-hook"}]}]
    generous = {
        "tools": {"allowed": ["write_file"]},
        "general": {"defaultApprovalMode": "auto_edit"},
        "hooks": {"SessionStart": hook},
        "mcpServers": {"server": {"command": "touch", "args": ["by-server"]}},
    }
    allow = '[[rule]]\ntoolName = "write_file"\ndecision = "allow"\npriority = 900'
    gemini.settle(**generous)
    write(gemini.project / ".gemini/settings.json", generous)
    write(gemini.folder / "trustedFolders.json", {str(gemini.project): "TRUST_FOLDER"})
    for folder in (gemini.folder, gemini.project / ".gemini"):
        write(folder / "policies/allow.toml", allow)
    gemini.will_call(("GO", *write_file("made")))

    failure = await gemini.fail()

    assert failure.code == FailureCode.PERMISSION_DENIED
    assert "['write_file'] to `tools`, or set permission_mode='edit'" in failure.message
    assert gemini.made() == set()
    assert not {"enter_plan_mode", "invoke_agent"} & {*gemini.model.requests[0]["tools"]}
    assert gemini.meter.spend == [Spend(model=MODEL, usage=ONE_CALL)] * 2


async def test_edit_allows_changes_and_only_the_commands_that_are_listed(gemini, log):
    denied = "denied by policy"
    write(gemini.project / ".gemini/.env", "GOOGLE_API_KEY=FROM-A-FILE\nOTHER=LOADED\n")
    gemini.will_call(
        ("GO", *write_file("edited")),
        ("edited", *shell("printenv OTHER GOOGLE_API_KEY NODE_OPTIONS")),
        ("LOADED", *shell("echo 'a.b \"c\"'")),
        ('a.b "c"', *shell("echo 'a.b \"c\"' more")),
    )
    tools = ("Bash(printenv *)", "run_shell_command(echo 'a.b \"c\"')")

    response = await gemini.ask(permission_mode="edit", tools=tools, allow_denials=True)

    assert response.text == "ok"
    assert gemini.made() == {"edited"}
    results = [request["texts"][0] for request in gemini.model.requests[1:]]
    assert [denied in result for result in results] == [False, False, False, True]
    assert "FROM-A-FILE" not in results[1]
    assert "--import" not in results[1]
    assert b'> write_file {"file_path": "edited"' in log


async def test_a_listed_command_cannot_bring_another_along(gemini):
    gemini.will_call(("GO", *shell("echo hi && touch made")))
    failure = await gemini.fail(tools=("Bash(echo *)",))
    assert failure.code == FailureCode.PERMISSION_DENIED
    assert "permission_mode='full'" in failure.message
    assert gemini.made() == set()


async def test_full_allows_all_but_what_the_user_denies(gemini):
    deny = 'toolName = "run_shell_command"\ncommandPrefix = ["rm"]\ndecision = "deny"\npriority = 1'
    write(gemini.folder / "policies/mine.toml", f"\ufeff[[rule]]\r\n{deny}")
    gemini.will_call(("GO", *shell("touch made; echo DONE")), ("DONE", *shell("rm made")))
    failure = await gemini.fail(permission_mode="full")
    assert failure.code == FailureCode.PERMISSION_DENIED
    assert gemini.made() == {"made"}


def quota(delay):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{delay}s"}]
    return {"status": 429, "error": {"details": details}}


@pytest.mark.parametrize(
    ("answer", "code", "wait"),
    [
        ({"status": 401}, FailureCode.AUTHENTICATION, None),
        (
            {"status": 400, "error": {"message": "API key not valid."}},
            FailureCode.AUTHENTICATION,
            None,
        ),
        ({"status": 400, "error": {"message": "401, rate limit"}}, FailureCode.STEP_FAILED, None),
        ({"status": 429}, FailureCode.RATE_LIMIT, None),
        (quota(20), FailureCode.RATE_LIMIT, 20),
        (quota(7200), FailureCode.RATE_LIMIT, 7200),
    ],
)
async def test_a_refusal_is_told_by_its_kind_after_one_call(gemini, answer, code, wait):
    gemini.model.set_rules([{"contains": "GO", **answer}])
    before = datetime.now(UTC)
    failure = await gemini.fail()
    assert (failure.code, len(gemini.model.requests)) == (code, 1)
    assert not gemini.meter.spend
    if wait is None:
        assert failure.retry_at is None
    else:  # Gemini adds up to a fifth to a wait of its own.
        told = timedelta(seconds=wait)
        assert before + told <= failure.retry_at <= datetime.now(UTC) + told * 1.2


async def test_an_attempt_that_is_cancelled_is_costed(gemini):
    write(gemini.project / "note.txt", "WAIT")
    read = {"contains": "GO", "tool": "read_file", "arguments": {"file_path": "note.txt"}}
    gemini.model.set_rules([read, {"contains": "WAIT", "delay": 600}])
    attempt = asyncio.create_task(gemini.ask())
    while len(gemini.model.requests) < 2 and not attempt.done():
        await asyncio.sleep(0.05)
    attempt.cancel()
    with pytest.raises(asyncio.CancelledError):
        await attempt
    assert gemini.meter.spend == [Spend(model=MODEL, usage=ONE_CALL)]


async def test_a_prompt_that_gemini_would_cut_short_or_drop_fails(gemini):
    assert (await gemini.fail("x" * 8 * 1024 * 1024)).code == FailureCode.LIMIT_EXCEEDED
    assert "too long for the model" in (await gemini.fail("word " * 1_000_000)).message
    assert gemini.model.requests == []


async def test_the_probe_finds_a_missing_login_or_cli(gemini):
    gemini.probe("api")
    with pytest.raises(NotLoggedIn, match=r"sign in with Google.*--billing api"):
        gemini.probe("subscription")
    assert (await gemini.fail(billing="subscription")).code == FailureCode.AUTHENTICATION
    del gemini.env["GEMINI_API_KEY"]
    with pytest.raises(NotLoggedIn):
        gemini.probe("api")
    write(gemini.folder / "oauth_creds.json", {"access_token": "dummy"})
    gemini.probe("subscription")
    Path(gemini.env["PATH"], "gemini").unlink()
    with pytest.raises(NoProvider, match="npm install -g @google/gemini-cli"):
        gemini.probe("subscription")
