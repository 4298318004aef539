"""The settings of tracing, the labels of metrics, and the lines of logs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from relay_harness.steps.attempts.secrets import secrets_in
from relay_platform import metrics
from relay_platform.service.settings import trace_settings
from relay_proto.errors import InvalidSettings
from relay_proto.spend import Spend, Usage

LOGGING = """
import logging, warnings
from relay_platform.logging import configure_logging, bind_trace, logger
configure_logging("router")
bind_trace("00-" + "a" * 32 + "-" + "b" * 16 + "-01")
logger.info("ours")
logging.getLogger("nats").error("theirs: %d", 1, exc_info=ValueError("why"))
warnings.warn("old")
"""


@pytest.fixture
def read(monkeypatch):
    def read(**variables):
        for name, value in {"exporter_otlp_endpoint": "http://127.0.0.1:4318", **variables}.items():
            monkeypatch.setenv(f"OTEL_{name.upper()}", value)
        return trace_settings()

    return read


@pytest.mark.parametrize(
    "switch",
    [{"exporter_otlp_endpoint": ""}, {"sdk_disabled": "TRUE"}, {"traces_exporter": "none"}],
)
def test_while_tracing_is_off_no_other_setting_is_at_fault(read, switch):
    assert read(exporter_otlp_protocol="grpc", traces_sampler="odd", **switch) is None


def test_the_settings_for_traces_outrank_the_general_ones(read):
    settings = read(
        exporter_otlp_protocol="grpc",
        exporter_otlp_traces_protocol="http/protobuf",
        exporter_otlp_timeout="9000",
        exporter_otlp_traces_timeout="500",
        exporter_otlp_headers="Authorization=Basic%20YQ==, x-team=a b",
    )
    assert (settings.timeout_seconds, settings.captures_content) == (0.5, False)


def test_a_choice_may_be_in_any_case(read):
    settings = read(
        traces_sampler="ParentBased_TraceIdRatio", exporter_otlp_protocol="HTTP/protobuf"
    )
    assert settings.traces_sampler == "parentbased_traceidratio"


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("exporter_otlp_protocol", "grpc", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf"),
        ("exporter_otlp_endpoint", "me:hunter2@host:4318", "_ENDPOINT: Give a URL"),
        ("exporter_otlp_headers", "Bearer hunter2", "_HEADERS: Write name=value"),
        ("exporter_otlp_headers", "key=hunter2%0A", "_HEADERS: Write name=value"),
        ("traces_sampler", "xray", "OTEL_TRACES_SAMPLER: Input should be 'always_on'"),
        ("traces_sampler_arg", "2", "OTEL_TRACES_SAMPLER_ARG: Input should be less"),
    ],
)
def test_a_bad_setting_is_named_and_no_credential_is_quoted(read, name, value, advice):
    with pytest.raises(InvalidSettings, match=advice) as refusal:
        read(**{name: value})
    assert "hunter2" not in str(refusal.value)


def test_a_callers_own_collector_headers_are_masked_in_a_steps_output():
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=12345678", "OTEL_SERVICE_NAME": "my-service"}
    assert secrets_in(env) == [b"x-team=12345678"]


def test_models_past_the_limit_share_a_label(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_MODELS", 1)
    monkeypatch.setattr(metrics, "_labelled_models", set())
    odd = Usage(input_tokens=-1)
    names = ("first", "second", "third", "first")
    metrics.count_spend(Spend(model=name, usage=odd, cost_usd=1) for name in names)
    costs = [
        REGISTRY.get_sample_value("relay_cost_usd_total", {"model": label})
        for label in ("first", "second", "other")
    ]
    assert costs == [2, None, 2]


def test_libraries_log_json_with_the_trace_too():
    said = subprocess.run([sys.executable, "-c", LOGGING], capture_output=True, text=True).stderr
    ours, theirs, warning = lines = [json.loads(line) for line in said.splitlines()]
    assert {(line["service"], line["trace_id"], line["span_id"]) for line in lines} == {
        ("router", "a" * 32, "b" * 16)
    }
    assert (ours["event"], theirs["event"], theirs["logger"]) == ("ours", "theirs: 1", "nats")
    assert (theirs["exception"], warning["level"]) == ("ValueError: why", "warning")


def test_a_line_that_cannot_be_written_stops_nothing():
    with Path(os.devnull).open("rb") as unwritable:
        program = [sys.executable, "-c", f"{LOGGING}\nlogger.error('ours'); print('went on')"]
        done = subprocess.run(program, stderr=unwritable, stdout=subprocess.PIPE, check=False)
    assert done.stdout == b"went on\n"
