"""The spans that events give."""

import json
from datetime import timedelta
from random import Random

import pytest

from relay_flows import step
from relay_projector.tracing.agents import AgentTracker
from relay_projector.tracing.planrelay import RelayTracker
from relay_projector.tracing.runs import RunTracker
from relay_proto.agents import events as agent
from relay_proto.agents.values import AgentSpec
from relay_proto.planrelay import events as relay
from relay_proto.planrelay.values import RelaySetup
from relay_proto.spend import Spend, Usage
from relay_proto.streams import Event, RecordedEvent
from relay_proto.traces import TraceContext, traceparent_or_new
from tests.support import runs
from tests.support.planrelay import SETUP, A, B
from tests.support.runs import (
    START,
    VERDICT,
    ask,
    cancel,
    claim,
    each,
    fails,
    given,
    given_input,
    loop,
    lose,
    prompt,
    report,
    resume,
    script,
    spends,
    succeeds,
    time_passes,
    writes,
)
from tests.unit.domain.runs.model import INPUT, Model
from tests.unit.domain.runs.random_flows import random_flow
from tests.unit.domain.runs.test_against_the_model import Trial

MADE_UP = traceparent_or_new()


class StepHummed(Event):
    """Of a kind that no rule names."""

    type = "test.step.hummed"
    step: str


def spans_from(kind, stream, log):
    tracker, spans = None, []
    for version, (event, at) in enumerate(log, start=1):
        recorded = RecordedEvent(
            0, stream, version, event.type, 1, at, "", "owner", MADE_UP, False, b""
        )
        tracker = tracker or kind(recorded, event)
        spans += tracker.take(recorded, event)
    return spans


def of_run(simulation, under=MADE_UP):
    (started, at), *rest = simulation.log
    log = [(started.model_copy(update={"traceparent": under}), at), *rest]
    return spans_from(RunTracker, f"run/{runs.RUN_ID}/w", log)


def a_second_apart(*events):
    return [(event, START + timedelta(seconds=n)) for n, event in enumerate(events)]


def paths(spans):
    """Each span below the one root, by the names that lead to it."""
    by_id = {span.context.span_id: span for span in spans}
    assert len(by_id) == len(spans)
    assert [span.parent_id for span in spans].count(None) == 1

    def path(span):
        parent = by_id[span.parent_id]
        return f"{path(parent)} > {span.name}" if parent.parent_id else span.name

    return [path(span) + f" !{span.error}" * bool(span.error) for span in spans if span.parent_id]


def seconds(span):
    return (span.end - span.start).total_seconds()


def costs(spans):
    return [(s.name, cost) for s in spans if (cost := s.attributes.get("gen_ai.usage.cost"))]


def test_a_context_that_relay_made_up_is_told_from_a_callers():
    made_up = TraceContext.parse(MADE_UP)
    assert (made_up.is_placeholder, made_up.child("a").is_placeholder) == (True, False)
    assert made_up.child("a").began_in_relay
    # Some tracers give their root the end of the trace's id, too.
    callers = TraceContext.parse(f"00-{'12' * 16}-{'12' * 8}-01")
    assert (callers.is_placeholder, callers.began_in_relay) == (False, False)
    [*_, root] = of_run(given(a=script()).after(succeeds("a")), under=callers.traceparent)
    assert (root.context.trace_id, root.parent_id) == callers[:2]


def test_a_step_lasts_from_its_queueing_and_an_attempt_from_its_claim():
    run = given(a=script()).after(time_passes(2), claim("a"), time_passes(3), report("a"))
    assert [(span.name, span.service, seconds(span)) for span in of_run(run)] == [
        ("start", "gateway", 0),
        ("attempt a", "spawner", 3),
        ("step a", "orchestrator", 5),
        ("invoke_workflow test", "orchestrator", 5),
    ]
    assert of_run(run) == of_run(run)


def test_an_item_ends_with_its_last_step_while_the_map_goes_on():
    run = given_input([1, 2], m=each({"a": script(), "b": script("a")}))
    run.after(succeeds("m[1].a"), time_passes(1), succeeds("m[1].b"), time_passes(1))
    item = of_run(run)[-1]
    assert (item.name, item.attributes["relay.body.index"], seconds(item)) == ("item m", 1, 1)
    run.after(succeeds("m[0].a"), succeeds("m[0].b"))
    assert paths(of_run(run)).count("step m > item m > step m.b > attempt m.b") == 2


def test_a_resume_inside_a_loop_opens_all_that_holds_the_step_again():
    run = given(fix=loop({"a": script(), "b": script("a", output=VERDICT), "c": script("b")}))
    run.after(succeeds("fix[0].a"), fails("fix[0].b"), resume())
    run.after(writes("fix[0].b", "pass"), succeeds("fix[0].c"))
    assert [path for path in paths(of_run(run)) if "attempt" not in path] == [
        "start",
        "step fix > iteration fix > step fix.a",
        "step fix > iteration fix > step fix.b !STEP_FAILED",
        "step fix > iteration fix",
        "step fix !FAILED",
        "invoke_workflow test > resume",
        "invoke_workflow test > step fix > iteration fix > step fix.b",
        "invoke_workflow test > step fix > iteration fix > step fix.c",
        "invoke_workflow test > step fix > iteration fix",
        "invoke_workflow test > step fix",
        "invoke_workflow test",
    ]


def test_a_cancel_ends_a_pause_and_is_no_error():
    spans = of_run(given(gate=ask()).after(time_passes(60), cancel()))
    assert paths(spans) == ["start", "paused", "cancel", "step gate"]
    assert (seconds(spans[1]), spans[-1].error) == (60, None)


def test_a_step_that_is_still_queued_ends_with_its_run():
    spans = of_run(given(a=script(), b=script()).after(fails("a")))
    assert paths(spans)[-1] == "step b"


def test_a_late_report_adds_its_cost_below_the_lost_attempt():
    run = given(a=prompt()).after(claim("a"), lose(), claim("a", holder="next"))
    spans = of_run(run.after(report("a", attempt=1, cost=1), report("a", cost=2)))
    assert paths(spans)[1:4] == [
        "step a > invoke_agent a !LOST",
        "step a > invoke_agent a > late report !LOST",
        "step a > invoke_agent a",
    ]
    assert costs(spans) == [("late report", 1), ("invoke_agent a", 2)]
    assert spans[-1].attributes["relay.run.cost_usd"] == 3


def test_a_lost_attempt_has_the_cost_that_it_had_reported_and_its_late_report_the_rest():
    run = given(a=prompt()).after(spends("a", 0.25), lose(), claim("a", holder="next"))
    spans = of_run(run.after(report("a", attempt=1, cost=1), report("a", cost=2)))
    assert [cost for _, cost in costs(spans)] == [0.25, 0.75, 2]
    assert spans[-1].attributes["relay.run.cost_usd"] == 3


def test_each_of_several_models_has_a_span_and_no_token_counts_twice():
    spend = [Spend(model="large", cost_usd=1), Spend(model="small", cost_usd=2)]
    spend += [Spend(model="small", usage=Usage(output_tokens=3)), Spend(model="large", cost_usd=3)]
    spans = of_run(given(a=prompt()).after(succeeds("a", spend=spend)))
    assert costs(spans) == [("chat large", 4), ("chat small", 2)]
    assert paths(spans).count("step a > invoke_agent a > chat small") == 2


def test_an_agent_step_leaves_its_spend_to_the_agents_turns():
    spans = of_run(given(a=step.agent(cli="claude", task="Go.")).after(succeeds("a", cost=1)))
    assert (costs(spans), spans[-1].attributes["relay.run.cost_usd"]) == ([], 1)


def test_what_was_written_is_kept_apart_from_the_attributes():
    spans = of_run(given(a=prompt(system_prompt="Be terse.")).after(fails("a")))
    assert set(spans[1].content.values()) == {"Go.", "Be terse.", "It broke."}
    sent = repr([(span.name, span.error, span.attributes) for span in spans])
    assert not any(text in sent for text in spans[1].content.values())


def test_an_event_that_no_rule_names_still_opens_its_step():
    run = given(a=script(), b=script("a"))
    run.log.append((StepHummed(step="b"), START))
    spans = of_run(run.after(time_passes(4), succeeds("a"), succeeds("b")))
    assert [seconds(span) for span in spans if span.name == "step b"] == [4]


def test_whatever_befalls_a_random_flow_its_spans_are_one_tree_with_all_its_cost():
    for rng in map(Random, range(30)):
        flow, spec = random_flow(rng)
        start = runs.start_run(spec, json.dumps(INPUT).encode(), parallelism=2)
        trial = Trial(rng, Model(flow, 2), start)
        assert trial.play(10_000)
        spans = of_run(trial.sim)
        assert len(paths(spans)) == len(spans) - 1
        assert sum(cost for _, cost in costs(spans)) == trial.sim.run.spent_usd
        attempts = [s for s in spans if s.name.startswith(("attempt", "invoke_agent"))]
        assert len(attempts) == sum(map(trial.sim.attempts, trial.sim.run.steps))


@pytest.mark.parametrize(("exit_code", "error"), [(0, None), (3, "FAILED")])
def test_an_agent_has_a_span_for_each_start_dialog_turn_and_crash(exit_code, error):
    spec = AgentSpec(cli="claude")
    log = a_second_apart(
        agent.AgentSpawned(name="Ada", spec=spec, spawned_by="user", nonce="n"),
        agent.AgentStarted(life=1, node="n", holder="h"),
        agent.AgentCrashed(life=1, reason="It crashed.", restart_at=START),
        agent.AgentStarted(life=2, node="n", holder="h"),
        agent.AgentReady(),
        agent.AgentBlocked(reason="It asks.", screen="Allow?"),
        agent.AgentBusy(),
        agent.TurnEnded(status="completed", started_at=START, spend=[Spend(model="m", cost_usd=1)]),
        agent.AgentExited(life=2, reason="It exited.", exit_code=exit_code),
    )
    spans = spans_from(AgentTracker, "agent/a/w", log)
    assert paths(spans) == [
        *("spawn", "create_agent Ada !FAILED", "crash !FAILED"),
        *("create_agent Ada", "blocked", "invoke_agent Ada"),
    ]
    *_, turn, root = spans
    assert (seconds(turn), turn.attributes["gen_ai.provider.name"]) == (7, "anthropic")
    assert (costs(spans), root.error) == ([("invoke_agent Ada", 1)], error)


def test_a_relay_that_is_taken_up_again_goes_on_below_its_root():
    log = a_second_apart(
        relay.RelayCreated(setup=RelaySetup(**SETUP)),
        relay.DiscussionOpened(),
        relay.TurnTaken(turn=1, seat=A, message="One."),
        relay.RelayStalled(seat=B),
        relay.TurnTaken(turn=2, seat=B, message="Two."),
        relay.RelayUnresolved(),
        relay.DiscussionOpened(),
        relay.RelayCancelled(),
    )
    spans = spans_from(RelayTracker, "relay/r/w", log)
    assert paths(spans) == [
        *("setup > create", "setup"),
        *("discussing > turn agent_a", "discussing > stalled", "discussing > turn agent_b"),
        *("discussing", "invoke_workflow planrelay > discussing", "invoke_workflow planrelay"),
    ]
    assert [seconds(span) for span in spans if span.name.startswith("turn")] == [1, 2]
