"""From the log to a collector, whatever either of them does."""

import json

import pytest

from relay_platform.log.subscribers import ExternalSubscription
from relay_platform.service.settings import ServiceSettings, trace_settings
from relay_projector import tracing
from relay_projector.tracing.collector import Collector
from relay_projector.tracing.tracer import CONTENT_BYTES, Tracer
from relay_proto.content import Content
from relay_proto.errors import Unavailable
from relay_proto.runs.values import KeptOutput, run_stream
from relay_proto.streams import Stream, new_id
from relay_proto.traces import TraceContext, traceparent_or_new
from tests.integration.platform.toys import WORKSPACE, appending, column, insert_event
from tests.support.events import receiver
from tests.support.otlp import named, otlp_sink, outline
from tests.support.runs import given, prompt, succeeds

WHOLE = ["invoke_workflow test", "  start", "  step a", "    invoke_agent a"]


@pytest.fixture
def sink(monkeypatch):
    with otlp_sink() as sink:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield sink


@pytest.fixture
def follower(platform, sink, monkeypatch):
    async def make(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        settings = trace_settings()
        tracer = Tracer(platform.stores, Collector(settings), settings.captures_content)
        await (subscription := ExternalSubscription(platform.database, tracer)).enrol()
        return subscription

    return make


class Run:
    """Of one prompt step. A test appends its events when it likes."""

    def __init__(self, platform, under=None, **outcome):
        self.stream, self._log, self.version = run_stream(WORKSPACE, new_id()), platform.log, 0
        started, *rest = (
            event for event, _ in given(a=prompt()).after(succeeds("a", **outcome)).log
        )
        self._events = [
            started.model_copy(update={"traceparent": traceparent_or_new(under)}),
            *rest,
        ]

    async def append(self, count=None):
        events, self._events = self._events[:count], self._events[count or len(self._events) :]
        await self._log.append(appending(self.stream, *events, at=self.version))
        self.version += len(events)


async def test_replicas_that_take_turns_send_each_span_once(platform, follower, sink):
    replicas, run = [await follower(), await follower()], Run(platform)
    for turn in range(6):
        await run.append(1)
        await replicas[turn % 2].catch_up()
    assert outline(sink.spans()) == WHOLE


async def test_a_collector_on_loopback_is_reached_past_a_proxy(platform, follower, sink):
    with receiver(lambda _: 200) as proxy:
        url = proxy.url.removesuffix("/in")
        subscription = await follower(HTTP_PROXY=url, http_proxy=url, NO_PROXY="", no_proxy="")
        await Run(platform).append()
        await subscription.catch_up()
    assert (proxy.got, outline(sink.spans())) == ([], WHOLE)


async def test_spans_wait_in_the_log_while_the_collector_turns_them_away(platform, follower, sink):
    subscription, sink.status = await follower(), 401
    await Run(platform).append()
    with pytest.raises(Unavailable, match="answered 401"):
        await subscription.catch_up()
    sink.status = 200
    await subscription.catch_up()
    assert outline(sink.spans()) == WHOLE


async def test_a_collector_that_never_answers_is_given_up_on_in_time(platform, follower, sink):
    subscription = await follower(OTEL_EXPORTER_OTLP_TIMEOUT="50")
    await Run(platform).append()
    with sink.hanging(), pytest.raises(Unavailable, match="did not answer"):
        await subscription.catch_up()


async def test_a_batch_that_is_too_large_goes_in_parts(platform, follower, sink):
    subscription, sink.max_bytes = await follower(), 1000
    await Run(platform).append()
    await subscription.catch_up()
    assert (outline(sink.spans()), len(sink.bodies) > 1) == (WHOLE, True)


async def test_a_batch_that_is_refused_for_good_holds_up_no_other(platform, follower, sink, logged):
    subscription = await follower()
    for sink.status in (400, 200):
        await Run(platform).append()
        await subscription.catch_up()
    assert outline(sink.spans()) == WHOLE
    assert [line["event"] for line in logged] == ["the collector refused spans"]


async def test_what_is_unknown_or_imported_gives_no_span(platform, database, follower, sink):
    subscription, run = await follower(), Run(platform)
    await insert_event(database, Stream("inbound", "a", WORKSPACE), 1, "relay.run.started", b"?")
    await insert_event(
        database, run_stream(WORKSPACE, "b"), 1, "relay.run.new", b"{}", imported=True
    )
    await run.append(2)
    run.version += 1
    await insert_event(database, run.stream, run.version, "relay.step.from_the_future", b"{}")
    await database.execute("UPDATE streams SET version = $1", run.version)
    await run.append()
    await subscription.catch_up()
    assert outline(sink.spans()) == WHOLE
    assert await column(database, "SELECT error FROM parked_events") == []


async def test_turning_it_off_and_on_starts_at_the_head(platform, follower, sink, monkeypatch):
    await follower()
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert await tracing.start_tracing(ServiceSettings.model_construct(), platform) == []
    await Run(platform).append()
    subscription = await follower(OTEL_SDK_DISABLED="false")
    await Run(platform).append()
    await subscription.catch_up()
    assert outline(sink.spans()) == WHOLE


async def test_a_bad_setting_turns_tracing_off_and_says_why(platform, sink, monkeypatch, logged):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    assert await tracing.start_tracing(ServiceSettings.model_construct(), platform) == []
    assert "not as grpc" in logged[0]["error"]


async def test_the_sampler_decides_only_where_no_caller_has(platform, follower, sink):
    subscription = await follower(
        OTEL_TRACES_SAMPLER="parentbased_traceidratio", OTEL_TRACES_SAMPLER_ARG="0"
    )
    caller, nested = TraceContext("1" * 32, "2" * 16, "01"), TraceContext.of(None).child("step")
    for under in (None, nested.traceparent, caller.traceparent):
        await Run(platform, under).append()
    await subscription.catch_up()
    assert outline(sink.spans(), under=caller.span_id) == WHOLE


async def test_prompts_and_replies_are_sent_when_asked_for(platform, follower, sink):
    subscription = await follower(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")
    reply = Content.of(b"a" * CONTENT_BYTES + b"\xff" * 5 + b"z" * CONTENT_BYTES)
    await platform.blobs.put(WORKSPACE, [reply])
    await Run(platform, output=KeptOutput(content=reply, written=reply.size)).append()
    await subscription.catch_up()
    attributes = named(sink.spans(), "invoke_agent a").attributes
    [asked], [said] = (
        json.loads(attributes[f"gen_ai.{way}.messages"]) for way in ("input", "output")
    )
    assert asked == {"role": "user", "parts": [{"type": "text", "content": "Go."}]}
    assert said["parts"][0]["content"].strip("az") == "\n[... 5 bytes left out ...]\n"
