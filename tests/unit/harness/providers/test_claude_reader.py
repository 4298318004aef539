from datetime import UTC, datetime, timedelta

import pytest

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.claude.reader import ClaudeReader
from relay_harness.providers.pricing import with_cost
from relay_harness.providers.vendor_cli import UnknownSession
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Spend, Usage

NOW = datetime(2026, 1, 1, tzinfo=UTC)
ONE_CALL = Usage(input_tokens=100, output_tokens=20)


def system(subtype, **fields):
    return {"type": "system", "subtype": subtype, **fields}


INIT = system("init", session_id="s1", model="opus")


def result(text="done", **fields):
    used = {"opus": {"inputTokens": 100, "outputTokens": 20, "costUSD": 0.5}}
    return {"type": "result", "result": text, "model_usage_since_last_result": used, **fields}


def said(*blocks, id="m1", model="opus"):
    usage = {"input_tokens": 100, "output_tokens": 1}
    message = {"id": id, "model": model, "usage": usage, "content": list(blocks)}
    return {"type": "assistant", "message": message}


def final_count(id):
    return {"type": "stream_event", "api_message_id": id, "event": {"usage": {"output_tokens": 20}}}


def retry(status, delay_ms=500):
    return system("api_retry", error_status=status, retry_delay_ms=delay_ms, error="overloaded")


def denied(*tools):
    return result(permission_denials=[{"tool_name": tool} for tool in tools])


def after(*events, **request):
    reader = ClaudeReader(InvocationRequest(prompt="Go.", **request), now=lambda: NOW)
    for event in events:
        reader.read(event)
    return reader


def failure(*events, **request):
    with pytest.raises(StepFailureError) as raised:
        after(INIT, *events, **request).conclude("")
    return raised.value.failure


def test_a_result_gives_the_reply_and_the_cost_of_this_attempt_alone():
    reader = after(INIT, said(), result(total_cost_usd=9))
    response = reader.conclude("")
    assert (response.text, response.usage, response.cost_usd) == ("done", ONE_CALL, 0.5)
    assert (reader.session_id, reader.finished) == ("s1", True)


def test_a_result_with_no_figures_has_an_unknown_cost():
    assert after(INIT, {"type": "result", "result": "done"}).conclude("").cost_usd is None


def test_a_message_that_is_reported_many_times_is_counted_once():
    reader = after(INIT, said(), final_count("m1"), said())
    assert reader.spend == [Spend(model="opus", usage=ONE_CALL)]


def test_calls_after_the_last_result_are_kept_apart_to_be_estimated():
    reader = after(INIT, result(), INIT, said(id="m2"), final_count("m2"))
    assert [(spend.usage, spend.cost_usd) for spend in reader.spend] == [
        (ONE_CALL, 0.5),
        (ONE_CALL, None),
    ]


def test_a_price_that_claude_guessed_is_marked_as_estimated():
    used = {"new": {"inputTokens": 1, "costUSD": 0.1, "costBasis": "unknown"}}
    [spend] = after(INIT, result(model_usage_since_last_result=used)).spend
    assert (spend.cost_usd, spend.estimated) == (0.1, True)


def test_an_error_in_the_form_of_a_message_costs_nothing():
    assert not after(INIT, said(model="<synthetic>")).spend


def test_it_is_not_finished_while_a_background_task_or_its_turn_is_pending():
    reader, finished = after(INIT, system("background_tasks_changed", tasks=[{}])), []
    for event in [result("wait"), INIT, system("background_tasks_changed", tasks=[]), result()]:
        reader.read(event)
        finished.append(reader.finished)
    assert finished == [False, False, False, True]
    assert (reader.conclude("").text, reader.conclude("").cost_usd) == ("done", 1)


@pytest.mark.parametrize("events", [[], [INIT], [INIT, result(), INIT]])
def test_there_is_no_reply_until_the_last_turn_has_ended(events):
    assert after(*events).conclude("") is None


def test_the_trace_shows_remarks_and_tool_calls_but_not_the_reply():
    reader = after(INIT)
    call = {"type": "tool_use", "name": "Read", "input": {"path": "a"}}
    assert reader.read(said({"type": "text", "text": "Looking."}, call)) == [
        "Looking.",
        '> Read {"path": "a"}',
    ]
    assert reader.read(said({"type": "text", "text": "done"})) == []


@pytest.mark.parametrize("event", [{}, {"type": "new"}, system("new"), {"type": "assistant"}])
def test_an_event_that_it_does_not_know_changes_nothing(event):
    reader = after(INIT, result())
    assert (reader.read(event), reader.finished, reader.conclude("").text) == ([], True, "done")


@pytest.mark.parametrize(
    ("event", "mode", "advised"),
    [
        (denied("Write", "Edit"), "read-only", "edit"),
        (denied("Write", "Bash"), "read-only", "full"),
        (denied("Write"), "edit", "full"),
    ],
)
def test_a_denial_names_the_least_mode_that_would_allow_it(event, mode, advised):
    failed = failure(event, permission_mode=mode)
    assert failed.code == FailureCode.PERMISSION_DENIED
    assert f"permission_mode='{advised}'" in failed.message


def test_a_denial_that_the_result_leaves_out_still_fails_unless_it_is_accepted():
    events = system("permission_denied", tool_name="Bash"), result()
    assert failure(*events).code == FailureCode.PERMISSION_DENIED
    assert after(INIT, *events, allow_denials=True).conclude("").text == "done"


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"api_error_status": 401}, FailureCode.AUTHENTICATION),
        ({"result": "Not logged in. Please run /login"}, FailureCode.AUTHENTICATION),
        ({"api_error_status": 403, "result": "Revoked. Run /login"}, FailureCode.AUTHENTICATION),
        ({"api_error_status": 429}, FailureCode.RATE_LIMIT),
        ({"api_error_status": 429, "result": "Limit hit. Try /login"}, FailureCode.RATE_LIMIT),
        ({"api_error_status": 500, "result": "No /login service"}, FailureCode.STEP_FAILED),
        ({"subtype": "error_max_budget_usd"}, FailureCode.BUDGET),
        ({"subtype": "success"}, FailureCode.STEP_FAILED),
    ],
)
def test_an_error_result_is_told_apart_by_what_would_mend_it(fields, code):
    assert failure(result(is_error=True) | fields).code == code


@pytest.mark.parametrize(("status", "ms"), [(401, 500), (429, 500), (429, 5000), (529, 30_000)])
def test_claude_is_left_to_get_over_a_brief_refusal_or_a_server_error(status, ms):
    reader = after(INIT)
    assert reader.read(retry(status, ms)) == ["Claude tries again after an error: overloaded"]
    reader.read(result())
    assert reader.conclude("").text == "done"


def test_a_refusal_that_lasts_ends_the_attempt():
    assert failure(retry(401, 8000)).code == FailureCode.AUTHENTICATION
    failed = failure(retry(429, 8000))
    assert (failed.code, failed.retry_at) == (FailureCode.RATE_LIMIT, NOW + timedelta(seconds=8))


RESET = NOW + timedelta(hours=2)
OVERAGE = {
    "rate_limit_info": {"status": "rejected", "resetsAt": RESET.timestamp(), "isUsingOverage": True}
}


def test_extra_usage_is_a_rate_limit_until_the_plan_resets():
    failed = failure(said(), OVERAGE, result())
    assert (failed.code, failed.retry_at) == (FailureCode.RATE_LIMIT, RESET)
    assert "allow_overage" in failed.message


def test_extra_usage_that_is_allowed_does_not_make_a_brief_429_wait_for_the_reset():
    assert (
        after(INIT, OVERAGE, retry(429), result(), allow_overage=True).conclude("").text == "done"
    )


def tasks(*types):
    return system("background_tasks_changed", tasks=[{"task_type": kind} for kind in types])


@pytest.mark.parametrize("shell", ["local_bash", "monitor_mcp"])
@pytest.mark.parametrize("ends_first", [False, True])
def test_a_background_shell_is_not_waited_for_and_cannot_change_the_reply(shell, ends_first):
    reader = after(INIT, tasks(shell), *[tasks()] * ends_first, result("The reply"))
    assert reader.finished
    for event in [tasks(), INIT, result("The server has stopped.")]:
        reader.read(event)
    assert (reader.conclude("").text, reader.conclude("").cost_usd) == ("The reply", 1)


@pytest.mark.parametrize("subagent_ends_first", [False, True])
def test_a_subagent_beside_a_shell_is_waited_for(subagent_ends_first):
    middle = [result("wait"), tasks("local_bash")]
    middle = middle[::-1] if subagent_ends_first else middle
    reader = after(INIT, tasks("local_bash", "local_agent"), *middle, INIT, result("The reply"))
    assert (reader.closed, reader.conclude("").text) == (True, "The reply")


def streamed(kind, **fields):
    return {"type": "stream_event", "parent_tool_use_id": None, "event": {"type": kind, **fields}}


def test_a_last_reply_that_goes_over_claudes_budget_is_kept():
    stopped = result(None, is_error=True, subtype="error_max_budget_usd")
    text = said({"type": "text", "text": "The reply"})
    last = streamed("message_delta", delta={"stop_reason": "end_turn"})
    assert after(INIT, text, last, stopped).conclude("").text == "The reply"
    calls_a_tool = streamed("message_delta", delta={"stop_reason": "tool_use"})
    assert failure(text, calls_a_tool, stopped).code == FailureCode.BUDGET


def test_a_cache_that_is_kept_for_an_hour_is_priced_as_one():
    kept = {"ephemeral_1h_input_tokens": 600, "ephemeral_5m_input_tokens": 400}
    usage = {"cache_creation_input_tokens": 1000, "cache_creation": kept}
    message = {"id": "m1", "model": "claude-haiku-4-5", "usage": usage, "content": []}
    [spend] = after(INIT, {"type": "assistant", "message": message}, final_count("m1")).spend
    assert with_cost(spend).cost_usd == pytest.approx((600 * 2 + 400 * 1.25 + 20 * 5) / 1e6)


def test_the_reset_time_of_a_plan_comes_before_any_delay():
    reset = NOW + timedelta(hours=2)
    limit = {"rate_limit_info": {"status": "rejected", "resetsAt": reset.timestamp()}}
    assert failure(limit, retry(429, 5000)).retry_at == reset


def test_a_missing_conversation_is_told_apart():
    event = result(is_error=True, startup_failure_reason="resume_target_not_found")
    with pytest.raises(UnknownSession):
        after(event, resume_session="gone").conclude("")


def test_the_log_names_the_subagent_that_speaks_or_fails_and_holds_back_the_reply():
    reader = after(INIT, said({"type": "text", "text": "The reply"}))
    blocks = [
        {"type": "text", "text": "Looking"},
        {"type": "tool_use", "name": "Read", "input": {}},
    ]
    spoken = said(*blocks, id="m2") | {"subagent_type": "reviewer"}
    assert reader.read(spoken) == ["[reviewer] Looking", "[reviewer] > Read {}"]
    failed = system("task_notification", status="failed", summary="It broke")
    assert reader.read(failed) == ["failed: It broke"]
