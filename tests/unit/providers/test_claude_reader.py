from datetime import UTC, datetime, timedelta

import pytest

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.claude.reader import ClaudeReader
from relay_harness.providers.vendor_cli import UnknownSession
from relay_proto.failures import FailureCode, StepFailureError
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


def test_a_refused_login_is_not_left_to_claudes_retries_but_a_server_error_is():
    assert failure(retry(401)).code == FailureCode.AUTHENTICATION
    assert after(INIT).read(retry(529)) == ["Claude tries again after an error: overloaded"]


@pytest.mark.parametrize(("ms", "retry_at"), [(999, None), (1000, NOW + timedelta(seconds=1))])
def test_a_rate_limit_passes_on_the_servers_delay_but_not_claudes_own(ms, retry_at):
    failed = failure(retry(429, ms))
    assert (failed.code, failed.retry_at) == (FailureCode.RATE_LIMIT, retry_at)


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
