import json
import tomllib
from datetime import UTC, datetime, timedelta

import pytest

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.gemini import GeminiProvider
from relay_harness.providers.gemini.billing import choose_login
from relay_harness.providers.gemini.permissions import policy_file, rule_for
from relay_harness.providers.gemini.reader import GeminiReader
from relay_harness.providers.gemini.settings import read_settings
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import PromptStep
from relay_proto.spend import Spend, Usage

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SUCCESS = {"type": "result", "status": "success"}


def says(text):
    return {"type": "message", "role": "assistant", "content": text}


def calls(tool, error=None):
    result = {"type": "tool_result", "tool_id": "1"} | ({"error": {"type": error}} if error else {})
    return {"type": "tool_use", "tool_id": "1", "tool_name": tool, "parameters": {}}, result


def after(*events, exit_code=0):
    reader = GeminiReader(InvocationRequest(prompt="GO"), now=lambda: NOW)
    for event in events:
        reader.read(event)
    reader.exit_code = exit_code
    return reader


def failure_of(call, text=""):
    with pytest.raises(StepFailureError) as raised:
        call(text)
    return raised.value.failure


def test_the_reply_is_the_text_since_the_last_tool_call():
    events = says("I will look."), *calls("glob", "invalid_tool_params"), says("Do"), says("ne")
    assert after(*events, SUCCESS).conclude("").text == "Done"


def test_thinking_counts_as_output_and_a_model_that_used_nothing_is_left_out():
    used = {"input_tokens": 100, "cached": 60, "output_tokens": 20, "total_tokens": 150}
    stats = {"models": {"pro": used, "flash": dict.fromkeys(used, 0)}}
    usage = Usage(input_tokens=40, cache_read_tokens=60, output_tokens=50)
    assert after(SUCCESS | {"stats": stats}).spend == [Spend(model="pro", usage=usage)]


@pytest.mark.parametrize(
    ("severity", "message"), [("warning", "Loop detected, stopping"), ("error", "Blocked")]
)
def test_a_turn_that_gemini_gives_up_fails_even_if_its_result_says_success(severity, message):
    reader = after(says("a"), {"type": "error", "severity": severity, "message": message}, SUCCESS)
    assert message in failure_of(reader.conclude).message


def test_a_call_of_a_hidden_tool_is_a_denial_but_one_of_an_invented_tool_is_not():
    hidden = after(*calls("web_fetch", "tool_not_registered"), SUCCESS)
    assert failure_of(hidden.conclude).code == FailureCode.PERMISSION_DENIED
    assert after(*calls("fly", "tool_not_registered"), says("a"), SUCCESS).conclude("").text == "a"


@pytest.mark.parametrize(
    ("message", "seconds"),
    [("Your quota will reset after 2h3m4s.", 7384), ("Please retry in 1.5s.", 1.5)],
)
def test_a_rate_limit_ends_when_its_message_says(message, seconds):
    reader = after({"type": "result", "error": {"message": message}}, exit_code=173)
    assert failure_of(reader.conclude).retry_at == NOW + timedelta(seconds=seconds)


def test_only_the_retry_of_a_rate_limit_is_cut_short():
    reader = after()
    reader.read_stderr("Attempt 1 failed with status 500. Retrying with backoff... 429")
    reader.read_stderr("Error executing tool read_file: Attempt 1 failed with status 429.")
    failure = failure_of(reader.read_stderr, "Attempt 2 failed with status 429. Retrying")
    assert failure.code == FailureCode.RATE_LIMIT


@pytest.mark.parametrize(
    ("selected", "env", "login"),
    [
        ("oauth-personal", {"GEMINI_API_KEY": "k"}, "gemini-api-key"),
        ("vertex-ai", {"GEMINI_API_KEY": "k"}, "vertex-ai"),
        ("gemini-api-key", {}, "gemini-api-key"),
        (None, {"GOOGLE_GENAI_USE_VERTEXAI": "true"}, "vertex-ai"),
        (None, {}, "oauth-personal"),
    ],
)
def test_only_api_billing_chooses_a_metered_login(selected, env, login):
    assert choose_login(selected, env, "api") == login
    assert choose_login(selected, env, "subscription") == "oauth-personal"


@pytest.mark.parametrize("tool", ["Bash(git diff *)", "run_shell_command(git diff:*)"])
def test_a_trailing_star_allows_any_arguments(tool):
    assert rule_for(tool) == {"toolName": "run_shell_command", "commandPrefix": "git diff"}


def test_a_tool_that_cannot_be_allowed_as_written_is_refused():
    refused = ["Edit(docs/**)", "Bash(git * main)", "Bash()", "NotebookEdit"]
    step = PromptStep.model_construct(tools=("Read", "write_file", *refused))
    assert GeminiProvider().lacks(step) == [f"tools={refused}"]


def test_a_users_denial_is_copied_whole_and_outranks_the_step():
    mine = {"toolName": ["é\n\x7f"], "toolAnnotations": {"a b": True}, "decision": "deny"}
    request = InvocationRequest(prompt="GO", permission_mode="full", tools=("Write",))
    listed, copied = tomllib.loads(policy_file(request, [mine, {"decision": "allow"}]))["rule"]
    assert copied.pop("priority") > listed["priority"]
    assert copied == mine


def test_settings_are_read_with_their_comments_bom_and_crlf(tmp_path):
    kept = json.dumps({"model": {"name": "a//b /* c */"}, "hooks": {}})
    (tmp_path / "settings.json").write_bytes(f"\ufeff// Mine\r\n/* too */{kept}\r\n".encode())
    assert read_settings(tmp_path) == {"model": {"name": "a//b /* c */"}}


def test_settings_that_cannot_be_read_are_named(tmp_path):
    (tmp_path / "settings.json").write_text("{")
    assert f"{tmp_path}/settings.json" in failure_of(read_settings, tmp_path).message


def test_an_account_with_no_licence_is_told_the_way_out():
    said = "Error authenticating: IneligibleTierError: This client is no longer supported"
    failure = failure_of(after(exit_code=1).conclude, said)
    assert failure.code == FailureCode.AUTHENTICATION
    assert "enterprise licences" in failure.message


def test_a_path_outside_the_workspace_is_a_denial():
    use, result = calls("write_file", "invalid_tool_params")
    result["error"]["message"] = 'Path not in workspace: Attempted path "/a" resolves outside'
    failure = failure_of(after(use, result, says("Done"), SUCCESS).conclude)
    assert failure.code == FailureCode.PERMISSION_DENIED
    assert "`cwd`" in failure.message
