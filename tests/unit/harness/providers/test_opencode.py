import json
from datetime import UTC, datetime, timedelta

import pytest

from relay_harness.providers.base import Host, InvocationRequest
from relay_harness.providers.opencode.billing import require_subscriptions
from relay_harness.providers.opencode.permissions import permission_rules, step_settings
from relay_harness.providers.opencode.reader import DatabaseConflict, OpenCodeReader
from relay_harness.providers.opencode.settings import read_project
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Usage

NOW = datetime(2030, 1, 1, tzinfo=UTC)
IN_A_MINUTE = NOW + timedelta(minutes=1)
IDLE = {"type": "idle"}


def reading(*events, **request):
    reader = OpenCodeReader(InvocationRequest(prompt="p", **request), now=lambda: NOW)
    for event in [{"type": "session", "sessionID": "own"}, *events]:
        reader.read(event)
    return reader


def call(text, reason="stop", cost=0.5, model="m", session="own"):
    tokens = {"input": 1, "output": 2, "reasoning": 3, "cache": {"read": 4, "write": 5}}
    part = {"id": text, "reason": reason, "sessionID": session, "tokens": tokens, "cost": cost}
    from_plugin = {"type": "call", "part": part, "model": model}
    if session != "own":
        return [from_plugin]
    said = {"type": "text", "part": {"text": text}}
    return [from_plugin, {"type": "step_start"}, said, {"type": "step_finish", "part": part}]


def error(kind="error", name="APIError", **data):
    return {"type": kind, "error": {"name": name, "data": {"message": "no", **data}}}


def failure(*events, **request):
    with pytest.raises(StepFailureError) as raised:
        reading(*events, **request).conclude("")
    return raised.value.failure


def test_the_reply_is_the_last_text_and_every_call_is_paid_for():
    subagent = call("found", model="small", session="other")
    response = reading(*call("looking", "tool-calls"), *subagent, *call("done")).conclude("")
    assert (response.text, response.cost_usd, response.model) == ("done", 1.5, "m")
    assert response.usage == Usage(
        input_tokens=3, output_tokens=15, cache_read_tokens=12, cache_creation_tokens=15
    )


def test_a_cost_of_zero_is_unknown():
    reader = reading(*call("a", "tool-calls"), *call("b", cost=0))
    assert [spend.cost_usd for spend in reader.spend] == [0.5, None]
    assert reader.conclude("").cost_usd is None


def test_work_that_stops_at_a_tool_call_has_no_reply():
    assert reading(*call("looking", "tool-calls"), IDLE).conclude("") is None


def test_it_is_finished_once_it_is_idle_and_has_replied_in_either_order():
    assert not reading(IDLE).finished
    assert not reading(*call("a")).finished
    assert reading(IDLE, *call("a")).finished
    assert reading(*call("a"), IDLE).finished


def test_an_error_that_opencode_gets_over_does_not_fail_the_step():
    assert reading(error(name="ContextOverflowError"), *call("a")).conclude("").text == "a"


def test_only_a_database_error_before_the_prompt_is_a_clash_that_may_be_tried_again():
    stderr = "Error: Unexpected error\n\nFailed query: CREATE TABLE `workspace`"
    with pytest.raises(DatabaseConflict):
        OpenCodeReader(InvocationRequest(prompt="p"), now=lambda: NOW).conclude(stderr)
    assert reading().conclude(stderr) is None


def test_a_budget_stops_further_calls_but_keeps_a_last_reply():
    assert failure(*call("a", "tool-calls"), max_budget_usd=0.5).code == FailureCode.BUDGET
    reader = reading(*call("a", "tool-calls"), *call("b"), max_budget_usd=0.51)
    assert reader.conclude("").text == "b"


@pytest.mark.parametrize(
    ("event", "code"),
    [
        (error("retry", statusCode=401), "AUTHENTICATION"),
        (error(name="ProviderAuthError"), "AUTHENTICATION"),
        (error(name="UnknownError", message="Token refresh failed: 401"), "AUTHENTICATION"),
        (error(name="UnknownError", message="Token refresh failed: 503"), "STEP_FAILED"),
        (error(statusCode=429), "RATE_LIMIT"),
        (error(statusCode=400, message="401 is over the rate limit"), "STEP_FAILED"),
        (
            error("retry", statusCode=429, responseBody='{"error":{"code":"insufficient_quota"}}'),
            "STEP_FAILED",
        ),
    ],
)
def test_errors_are_told_apart(event, code):
    assert failure(event).code == code


@pytest.mark.parametrize(
    ("headers", "body", "expected"),
    [
        ({"retry-after": "60"}, "", IN_A_MINUTE),
        ({"retry-after-ms": "60000"}, "<html>", IN_A_MINUTE),
        ({"retry-after": "Tue, 01 Jan 2030 00:01:00 GMT"}, "", IN_A_MINUTE),
        ({}, json.dumps({"error": {"resets_at": int(IN_A_MINUTE.timestamp())}}), IN_A_MINUTE),
        ({"retry-after": "soon"}, "", None),
        ({"retry-after": "1e99"}, "", None),
        ({}, "", None),
    ],
)
def test_a_rate_limit_has_the_time_that_the_server_gave(headers, body, expected):
    limit = failure(error("retry", statusCode=429, responseHeaders=headers, responseBody=body))
    assert (limit.code, limit.retry_at) == (FailureCode.RATE_LIMIT, expected)


def test_listed_tools_come_after_the_rules_of_the_mode():
    rules = permission_rules(
        InvocationRequest(prompt="p", tools=["Bash(a (b) *)", "Write", "myTool"])
    )
    assert list(rules["bash"].items()) == [("*", "ask"), ("a (b) *", "allow")]
    assert rules["edit"] == rules["myTool"] == {"*": "allow"}
    assert next(iter(rules.items())) == ("*", {"*": "deny"})


@pytest.fixture
def host(tmp_path):
    (tmp_path / "repo/.git").mkdir(parents=True)
    (tmp_path / "repo/sub").mkdir()
    return Host(tmp_path / "repo/sub", {"HOME": str(tmp_path / "home")}, "subscription")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("path", "text", "found"),
    [
        ("repo/.opencode/plugin/a.ts", "", True),
        ("repo/sub/.opencode/plugins/.a.js", "", True),
        ("repo/opencode.jsonc", '\ufeff{"plugin" /* ours */ :\r\n["a"]}', True),
        ("repo/.opencode/opencode.json", r'{"\u0070lugins": ["a"]}', True),
        ("repo/opencode.json", '{"plugin": [], "model": "a/b"}', False),
        (".opencode/plugin/above_the_repository.js", "", False),
    ],
)
def test_a_projects_plugins_are_found(host, tmp_path, path, text, found):
    write(tmp_path / path, text)
    assert read_project(host).plugins == ([tmp_path / path] if found else [])


@pytest.mark.parametrize("setting", [{"tools": ["plugins"]}, {"permission_mode": "full"}])
def test_a_step_can_accept_a_projects_plugins(host, setting):
    write(host.cwd / ".opencode/plugin/a.js", "")
    project = read_project(host)
    with pytest.raises(StepFailureError, match="add 'plugins'"):
        step_settings(InvocationRequest(prompt="p"), project, None)
    assert (
        step_settings(InvocationRequest(prompt="p", **setting), project, None)["agent"] == "relay"
    )


@pytest.mark.parametrize("text", ["", "[]", '{"openai": 1}', '{"openai": {"type": "api"}}'])
def test_a_login_file_with_no_plan_in_it_is_no_login(host, tmp_path, text):
    write(tmp_path / "home/.local/share/opencode/auth.json", text)
    with pytest.raises(StepFailureError, match="not logged in"):
        require_subscriptions(host)


def test_logins_are_found_where_opencode_looks(host, tmp_path):
    write(tmp_path / "data/opencode/auth.json", '\ufeff{"xai": {"type": "oauth"}}\r\n')
    host.env["XDG_DATA_HOME"] = str(tmp_path / "data")
    assert require_subscriptions(host) == ["xai"]
    host.env["OPENCODE_AUTH_CONTENT"] = '{"openai": {"type": "oauth"}}'
    assert require_subscriptions(host) == ["openai"]
