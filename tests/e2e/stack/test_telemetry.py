"""Traces, metrics and logs, from a stack that exports to a collector."""

import json
import secrets
import sys
from pathlib import Path

import httpx2
import pytest
from opentelemetry.semconv._incubating.attributes.messaging_attributes import (
    MESSAGING_OPERATION_TYPE,
    MESSAGING_SYSTEM_NAME,
)
from prometheus_client.parser import text_string_to_metric_families

from relay import AgentRelay
from relay_cli.stack.state import Stack
from relay_proto.traces import TraceContext
from tests.support import acp_agent
from tests.support.bots import SECONDS, soon
from tests.support.events import Publisher, event
from tests.support.faults import Rig
from tests.support.otlp import named, otlp_sink, outline
from tests.support.packages import install
from tests.support.relay_http import Hosted, ok
from tests.support.stacks import eventually, scratch_cli, write_flow

pytestmark = pytest.mark.xdist_group("telemetry")

CALLER = "00f067aa0ba902b7"
COLLECTOR_KEY, METRICS_TOKEN = "collector-key-1234", "a-token-for-prometheus"
PROVIDER = """
from relay import InvocationResponse, Provider, Usage

class Metered(Provider):
    name = "metered"

    async def invoke(self, request, context):
        usage = Usage(input_tokens=100, output_tokens=20, cache_read_tokens=5)
        text = f'"{context.env["TRACEPARENT"]}"'
        return InvocationResponse(text=text, model="large-1", usage=usage, cost_usd=0.25)
"""
STEPS = """
    'plan': step.prompt(prompt='A private prompt.', model='large', output={'handoff': 'plan'}),
    'gate': step.ask(
        depends_on=['plan'], questions=[{'id': 'ok', 'label': 'Go on?', 'kind': 'confirm'}]
    ),
    'ship': step.script(
        depends_on=['gate'],
        run=['sh', '-c', 'echo "$DEPLOY_KEY" >&2; test -e ready && echo "\\\\"$TRACEPARENT\\\\""'],
        output={'handoff': 'ship'},
    ),
"""


@pytest.fixture(scope="module")
def sink():
    with otlp_sink() as sink:
        yield sink


@pytest.fixture(scope="module")
def cli(sink, tmp_path_factory):
    folder = tmp_path_factory.mktemp("telemetry")
    install(folder / "site", "metered", {"metered": "metered:Metered"}, PROVIDER)
    with scratch_cli(folder, PYTHONPATH=str(folder / "site"), RELAY_WORKSPACE="default") as cli:
        cli.json(
            "up",
            OTEL_EXPORTER_OTLP_ENDPOINT=sink.url,
            OTEL_EXPORTER_OTLP_HEADERS=f"x-api-key={COLLECTOR_KEY}",
            OTEL_RESOURCE_ATTRIBUTES="deployment.environment.name=test",
            RELAY_METRICS_TOKEN=METRICS_TOKEN,
            NO_PROXY="127.0.0.1",
        )
        yield cli


@pytest.fixture
def http(cli):
    with cli.http() as http:
        yield http


@pytest.fixture
def sdk_on_the_stack(cli, _private_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RELAY_HOME", str(cli.home.path))
    monkeypatch.setenv("RELAY_WORKSPACE", "default")


def new_trace(flags="01"):
    return TraceContext(secrets.token_hex(16), CALLER, flags)


def scrape(cli, service="gateway", token=METRICS_TOKEN):
    url = f"{Stack.of(cli.home).service_url(service)}/metrics"
    return httpx2.get(url, headers={"Authorization": f"Bearer {token}"}, trust_env=False)


def metric(cli, service, name, **labels):
    families = text_string_to_metric_families(scrape(cli, service).text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def all_is_sent(cli):
    return not metric(cli, "gateway", "relay_lag_events", subscriber="traces")


def exported(cli, sink, trace_id=None):
    eventually(lambda: all_is_sent(cli))
    return sink.spans(trace_id)


def script_run(http, script="true", wait=50, headers=None, **step):
    steps = {"a": {"kind": "script", "run": ["sh", "-c", script], **step}}
    flow = {"name": "sample", "version": "1", "steps": steps}
    started = ok(http.post("/v1/runs", json={"flow": flow}, headers=headers))
    return ok(http.get(f"/v1/runs/{started['run_id']}", params={"wait": wait}))


def spans_of(run, spans):
    return [span for span in spans if span.attributes.get("relay.run.id") == run["run_id"]]


def log_of(cli, service):
    text = Stack.of(cli.home).layout.log_file(service).read_text()
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.full
def test_a_run_is_one_trace_through_a_pause_kills_a_resume_and_a_replay(cli, sink, tmp_path):
    trace, flow, rig = new_trace(), write_flow(tmp_path / "flow", STEPS), Rig(cli, replicas=1)
    caller = {"cwd": tmp_path, "DEPLOY_KEY": "a-deploy-secret"}
    run = ("run", flow, "--provider", "metered", "--id", "traced")
    paused = cli.run(*run, "--json", TRACEPARENT=trace.traceparent, **caller)
    assert json.loads(paused.stdout)["status"] == "paused"
    assert metric(cli, "orchestrator", "relay_cost_usd_total", model="large-1") == 0.25
    assert metric(cli, "orchestrator", "relay_tokens_total", model="large-1", kind="output") == 20
    assert "start" in [span.name for span in exported(cli, sink, trace.trace_id)]

    rig.kill("orchestrator", "projector")
    rig.heal()
    cli.json("answer", "traced", "--answers", '{"ok": true}', exits=1, **caller)
    (tmp_path / "ready").touch()
    handoffs = cli.json("resume", "traced", **caller)["handoffs"]
    cli.json("replay")

    spans = exported(cli, sink, trace.trace_id)
    assert outline(spans, under=CALLER) == [
        "invoke_workflow sample !STEP_FAILED",
        "  start",
        "  step plan",
        "    invoke_agent plan",
        "  step gate",
        "    answer",
        "  paused",
        "  step ship !STEP_FAILED",
        "    attempt ship !STEP_FAILED",
        "  invoke_workflow sample",
        "    resume",
        "    step ship",
        "      attempt ship",
    ]
    assert spans_of({"run_id": "traced"}, spans) == spans
    assert {span.service for span in spans} == {
        *("relay-gateway", "relay-orchestrator", "relay-spawner")
    }
    plan = named(spans, "invoke_agent plan")
    assert plan.resource["deployment.environment.name"] == "test"
    assert {name: value for name, value in plan.attributes.items() if "gen_ai" in name} == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "metered",
        "gen_ai.agent.name": "plan",
        "gen_ai.request.model": "large",
        "gen_ai.response.model": "large-1",
        "gen_ai.usage.input_tokens": 105,
        "gen_ai.usage.cache_read.input_tokens": 5,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cost": 0.25,
    }
    shipped = next(span for span in spans if span.attributes.get("relay.attempt") == 2)
    for step, span in (("plan", plan), ("ship", shipped)):
        assert handoffs[step] == trace._replace(span_id=span.id).traceparent

    assert sink.headers[-1]["x-api-key"] == COLLECTOR_KEY
    logs = Stack.of(cli.home).layout.logs.glob("*.log")
    written = b"".join([*sink.bodies, *map(Path.read_bytes, logs)])
    for private in ("private prompt", "a-deploy-secret", COLLECTOR_KEY, handoffs["plan"]):
        assert private.encode() not in written
    lines = [line for line in log_of(cli, "orchestrator") if line.get("trace_id") == trace.trace_id]
    assert [line["event"] for line in lines] == [
        *("a run started", "an attempt failed", "a run ended", "a run ended")
    ]
    assert {line["span_id"] for line in lines} <= {span.id for span in spans}

    fork = cli.json("fork", "traced", "--from", "ship", **caller)
    forked = spans_of(fork, exported(cli, sink))
    [root] = [span.id for span in spans if span.parent == CALLER]
    assert outline(forked)[0] == "invoke_workflow sample"
    assert named(forked, "invoke_workflow sample").links == [root]
    assert named(forked, "step plan").attributes["relay.step.kept_from"] == "traced"


def test_a_run_that_an_event_starts_is_under_the_senders_span(cli, sink, http, tmp_path):
    trace, sender = new_trace(), Publisher(cli, http, "default")
    sender.push(tmp_path, steps="'merged': step.wait(event='ci.merged')")
    sender.add_trigger()
    sender.publish(event(data={"ref": "main"}, traceparent=trace.traceparent))
    eventually(lambda: sender.log(type="relay.step.listening"))
    Rig(cli, replicas=1).kill("orchestrator")
    sender.publish(event("ci.merged"))
    eventually(lambda: any(span.parent == CALLER for span in sink.spans(trace.trace_id)))
    spans = sink.spans(trace.trace_id)
    assert outline(spans, under=CALLER) == [
        *("invoke_workflow sample", "  start", "  step merged", "  paused")
    ]
    start, waited = named(spans, "start"), named(spans, "step merged")
    assert (start.service, start.attributes["relay.actor"]) == ("relay-orchestrator", "trigger")
    assert waited.start == start.start < waited.end


def test_a_caller_that_does_not_sample_gets_no_spans(cli, sink, http):
    run = script_run(http, headers={"traceparent": new_trace(flags="00").traceparent})
    assert (run["status"], spans_of(run, exported(cli, sink))) == ("succeeded", [])


def test_a_step_gets_none_of_the_stacks_telemetry_settings(http):
    count = "env | grep -c -e ^OTEL_ -e ^RELAY_METRICS_TOKEN || true"
    assert script_run(http, count, output={"handoff": "found"})["handoffs"] == {"found": 0}


def test_a_collector_that_hangs_holds_up_nothing_and_misses_nothing(cli, sink, http):
    exported(cli, sink)
    with sink.hanging():
        asked = len(sink.headers)
        first = script_run(http)
        eventually(lambda: len(sink.headers) > asked)
        second = script_run(http)
        eventually(lambda: http.get("/v1/status").json()["lag"] == 0)
        assert not all_is_sent(cli)
        locks_rows = "select array_agg(backend_xid is not null) from pg_stat_activity"
        assert cli.sql(f"{locks_rows} where application_name = 'relay-traces'") == [False]
    for run in (first, second):
        assert outline(spans_of(run, exported(cli, sink))) == [
            *("invoke_workflow sample", "  start", "  step a", "    attempt a")
        ]
    assert metric(cli, "projector", "relay_span_export_failures_total") >= 1


@pytest.mark.usefixtures("sdk_on_the_stack")
async def test_an_agent_is_one_trace_with_its_turns_and_its_mail(cli, sink, tmp_path, monkeypatch):
    trace = new_trace()
    monkeypatch.setenv("TRACEPARENT", trace.traceparent)
    script = (
        f'echo "$RELAY_URL $RELAY_TOKEN $TRACEPARENT" > seen; exec "$0" {acp_agent.__file__} {{}}'
    )
    harness = {"command": ["sh", "-c", script, sys.executable], "runtime": "headless"}
    async with AgentRelay(harnesses={"acp": harness}) as sdk:
        agent = await sdk.spawn_agent(cli="acp", name="Lead")
        await agent.wait_for_ready(SECONDS)
        await (await agent.send("A private message.")).wait_for_delivery(SECONDS)
        await soon(agent.turns)
        url, token, traceparent = (tmp_path / "seen").read_text().split()
        monkeypatch.delenv("TRACEPARENT")
        async with AgentRelay(url=url, token=token) as itself:
            await itself.send("#general", "Done.")
        await agent.release()

    await soon(lambda: "agent Lead" in [span.name for span in sink.spans(trace.trace_id)])
    spans = sink.spans(trace.trace_id)
    assert outline(spans, under=CALLER) == [
        "agent Lead",
        "  spawn",
        "  create_agent Lead",
        "  invoke_agent Lead",
        "  send",
        "  release",
        "send",
        "  deliver",
    ]
    assert traceparent == trace._replace(span_id=named(spans, "agent Lead").id).traceparent
    turn = named(spans, "invoke_agent Lead").attributes
    assert (turn["gen_ai.usage.output_tokens"], turn["gen_ai.usage.cost"]) == (2, 0.25)
    assert (delivery := named(spans, "deliver")).service == "relay-router"
    assert delivery.attributes[MESSAGING_SYSTEM_NAME] == "relay"
    assert delivery.attributes[MESSAGING_OPERATION_TYPE] == "process"
    assert b"private message" not in b"".join(sink.bodies)
    assert metric(cli, "spawner", "relay_cost_usd_total") == 0.25


def test_a_relay_is_one_trace_whoever_acts_in_it(cli, sink, http):
    relay = Hosted(http).join().converge().agree()
    spans = [s for s in exported(cli, sink) if s.attributes.get("relay.relay.id") == relay.id]
    assert outline(spans) == [
        "invoke_workflow planrelay",
        "  setup",
        *("    create", "    join", "    join"),
        "  discussing",
        *("    turn agent_a", "    turn agent_b"),
        "  drafting",
        *("    submit contract", "    review contract"),
    ]
    assert len({span.trace_id for span in spans}) == 1


@pytest.mark.usefixtures("sdk_on_the_stack")
async def test_the_gateway_measures_the_queue_and_dead_letters(cli, http):
    run = script_run(http, wait=0, pool="nobody")
    eventually(lambda: metric(cli, "gateway", "relay_queue_depth") == 1)
    assert metric(cli, "gateway", "relay_live_runs") == 1
    ok(http.post(f"/v1/runs/{run['run_id']}/cancel"))
    assert metric(cli, "gateway", "relay_queue_depth") == 0

    async with AgentRelay(harnesses={"deaf": {"command": ["cat"], "ready": "never"}}) as sdk:
        agent = await sdk.spawn_agent(cli="deaf")
        await agent.send("Hello.")
        await agent.release()
    eventually(lambda: metric(cli, "gateway", "relay_dead_letters") == 1)


def test_the_orchestrator_counts_a_lease_that_expires(cli):
    cli.sql("insert into leases values ('gone.1', 'gone', now() - interval '1 minute')")
    eventually(lambda: metric(cli, "orchestrator", "relay_leases_lost_total") == 1)


def test_every_service_has_metrics_for_its_token_alone_and_logs_json(cli, http):
    for service in Stack.of(cli.home).plan.services:
        assert "\nrelay_append_conflicts_total " in scrape(cli, service).text
        assert scrape(cli, service, "wrong").status_code == 401
        assert {line["service"] for line in log_of(cli, service)} == {service}
    assert "\nrelay_log_position " in http.get("/metrics").text
    scraper = {"Authorization": f"Bearer {METRICS_TOKEN}"}
    assert http.get("/v1/status", headers=scraper).status_code == 401


@pytest.mark.full
def test_by_default_only_the_gateways_metrics_need_a_token_and_nothing_is_traced(relay):
    assert scrape(relay, "gateway", "none").status_code == 401
    assert scrape(relay, "projector", "none").status_code == 200
    assert "relay_spans" not in scrape(relay, "projector", "none").text
    assert relay.sql("select count(*) from subscribers where name = 'traces'") == 0
