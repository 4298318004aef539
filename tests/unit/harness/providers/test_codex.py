"""Reading Codex's events and log, and choosing what to keep of its config."""

import tomllib
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

from relay_harness.providers.base import Host, InvocationRequest
from relay_harness.providers.codex.billing import step_setup
from relay_harness.providers.codex.reader import CodexReader, reset_time
from relay_harness.providers.codex.settings import config_flags
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.spend import Usage

NOW = datetime(2026, 12, 26, 23, 0, tzinfo=UTC)
GATEWAY = {
    "model": "m",
    "model_provider": "mine",
    "notify": ["program"],
    "model_providers": {
        "mine": {"experimental_bearer_token": "SECRET-1", "http_headers": {"x-key": "SECRET-2"}},
        "other": {"base_url": "http://other"},
    },
}


@pytest.fixture
def reader():
    return CodexReader(InvocationRequest(prompt="?"), now=lambda: NOW)


def logged(source, text):
    return f"2026-12-26T07:25:34.267Z  INFO a_span: {source}: {text}"


def say(reader, text):
    return reader.read({"type": "item.completed", "item": {"type": "agent_message", "text": text}})


def test_the_last_text_is_the_reply_and_the_others_are_logged(reader):
    assert [say(reader, "Looking."), say(reader, "Done.")] == [[], ["Looking."]]
    assert reader.conclude("") is None
    reader.read({"type": "turn.completed"})
    assert (reader.conclude("").text, reader.conclude("").cost_usd) == ("Done.", None)


def test_calls_are_summed_by_model_with_cached_tokens_apart(reader):
    counts = "input_token_count=100 output_token_count=5 cached_token_count=60"
    for model in ("unlisted-a", "unlisted-b", "unlisted-a"):
        call = f"event.kind=response.completed {counts} cache_write_token_count=10 model={model}"
        reader.read_stderr(logged("codex_otel.trace_safe", call))
    one = Usage(input_tokens=30, output_tokens=5, cache_read_tokens=60, cache_creation_tokens=10)
    assert [(spend.model, spend.usage, spend.cost_usd) for spend in reader.spend] == [
        ("unlisted-a", one + one, None),
        ("unlisted-b", one, None),
    ]


@pytest.mark.parametrize(
    ("said", "code"),
    [
        ("unexpected status 401 Unauthorized: no", FailureCode.AUTHENTICATION),
        ("Your access token could not be refreshed. Please log out.", FailureCode.AUTHENTICATION),
        ("exceeded retry limit, last status: 429 Too Many Requests", FailureCode.RATE_LIMIT),
        ("You’ve hit your usage limit.", FailureCode.RATE_LIMIT),
        ("Quota exceeded. Check your plan and billing details.", FailureCode.STEP_FAILED),
        ("Invalid prompt: 'unexpected status 401' or rate limit exceeded", FailureCode.STEP_FAILED),
    ],
)
def test_a_failure_is_known_by_how_its_message_begins(reader, said, code):
    reader.read({"type": "turn.failed", "error": {"message": said}})
    with pytest.raises(StepFailureError) as raised:
        reader.conclude("")
    assert raised.value.failure.code == code


@pytest.mark.parametrize(("delay", "wait"), [("119.5s", timedelta(seconds=119.5)), ("210ms", None)])
def test_only_the_servers_delay_is_a_time_to_retry_at(reader, delay, wait):
    with pytest.raises(StepFailureError) as raised:
        reader.read_stderr(
            logged("codex_core::responses_retry", f"delay={delay} http_status_code=429")
        )
    assert raised.value.failure.retry_at == (wait and NOW + wait)


@pytest.mark.parametrize(
    ("said", "at"),
    [
        ("or try again at 9:25 AM.", datetime(2026, 12, 27, 7, 26, tzinfo=UTC)),
        ("Try again at Jan 2nd, 2027 12:58 PM.", datetime(2027, 1, 2, 10, 59, tzinfo=UTC)),
        ("Try again at 99:99 PM.", None),
        ("Try again later.", None),
    ],
)
def test_a_reset_is_a_local_time_rounded_up(said, at):
    assert reset_time(said, NOW, timezone(timedelta(hours=2))) == at


def test_a_subscription_keeps_the_model_but_not_its_provider():
    setup = step_setup(GATEWAY, Host(Path(), {}, "subscription"))
    assert (setup.settings, setup.env) == ({"model": "m", "model_provider": "openai"}, {})


def test_a_providers_secrets_stay_off_the_command_line():
    setup = step_setup(GATEWAY, Host(Path(), {}, "api"))
    assert not any("SECRET" in flag or "other" in flag for flag in config_flags(setup.settings))
    table = setup.model_provider
    assert setup.env[table["env_key"]] == "SECRET-1"
    assert setup.env[table["env_http_headers"]["x-key"]] == "SECRET-2"


def test_a_setting_arrives_as_it_was():
    value = {"a.b": ['"\\\n\0\x7f🙂', 1, 0.5, True], "": {}}
    [flag] = config_flags({"key": value})
    assert tomllib.loads(flag.removeprefix("--config=")) == {"key": value}
