"""The rules of triggers and schedules."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from relay_domain.events import decide
from relay_domain.events.decide import FiringSuperseded, MatchEvent, SettleFiring, TriggerDecider
from relay_domain.events.payloads import listens_to
from relay_proto.content import Content
from relay_proto.decider import Wake
from relay_proto.errors import InvalidRequest, NameTaken
from relay_proto.events.commands import AddTrigger, RemoveTrigger
from relay_proto.events.events import TriggerFired
from relay_proto.events.values import TriggerCause, TriggerSpec
from tests.support.deciders import Driven


def added(at=None, **fields):
    trigger = Driven(TriggerDecider())
    trigger.now = datetime.fromisoformat(at) if at else trigger.now
    action = {} if "send" in fields else {"run": "review"}
    cause = {} if "cron" in fields else {"on": "ci.done"}
    trigger.do(AddTrigger(spec=TriggerSpec(name="t", **action | cause | fields)))
    return trigger


def match(key, data=None, added_version=1):
    cause = TriggerCause(key=key, type="ci.done", source="/ci", id=key)
    event = Content(text=json.dumps({"id": key, "data": data}))
    return MatchEvent(added_version=added_version, cause=cause, event=event)


def fire(trigger, **fields):
    cause = trigger.state.next_firing.cause
    trigger.do(SettleFiring(outcome=TriggerFired(cause=cause, run_id=cause.key, **fields)))


def ticks(trigger, count):
    """When it fires, with a timer that is on time."""
    times = []
    for _ in range(count):
        trigger.now = trigger.schedule.wake_at
        trigger.do(Wake())
        times.append(f"{trigger.now.astimezone(UTC):%d %H:%M}")
        fire(trigger)
    return times


def test_the_input_comes_from_paths_and_from_fixed_values():
    trigger = added(input={"ref": "data.refs.1", "all": "data"}, values={"deep": True})
    [matched] = trigger.do(match("a", {"refs": ["x", "$(y)"]}))
    assert matched.payload.value == {"deep": True, "ref": "$(y)", "all": {"refs": ["x", "$(y)"]}}
    assert trigger.survives_storage()


def test_data_is_never_read_as_a_template():
    trigger = added(send="#ci", text="{{id}}: {{data.title}}")
    [matched] = trigger.do(match("a", {"title": "{{id}} <b>"}))
    assert matched.payload.text == "a: {{id}} <b>"


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"input": {"ref": "data.ref"}}, "The event has no data.ref, for the input 'ref'."),
        ({"send": "a", "text": "{{data.ref}}"}, "The text cannot be rendered."),
        (
            {"send": "a", "text": "{{blank}}"},
            "The text cannot be rendered. {{blank}} has no value: there is no 'blank'. A field of",
        ),
        ({"send": "a", "text": "{{data.blank}}"}, "The text came out empty."),
    ],
)
def test_one_that_cannot_fire_records_why(fields, why):
    trigger = added(**fields)
    trigger.do(match("a", {"blank": " "}))
    view = trigger.state.view()
    assert (view.failed, view.waiting, trigger.schedule.wake_at) == (1, 0, None)
    assert view.recent[0].error.startswith(why)


def test_firings_go_in_order_and_each_is_settled_once():
    trigger = added(max_concurrent=5)
    first, second = match("a"), match("b")
    assert [len(trigger.do(command)) for command in (first, second, first)] == [1, 1, 0]
    with pytest.raises(FiringSuperseded):
        trigger.do(SettleFiring(outcome=TriggerFired(cause=second.cause)))
    fire(trigger)
    with pytest.raises(FiringSuperseded):
        trigger.do(SettleFiring(outcome=TriggerFired(cause=first.cause)))
    assert trigger.schedule.wake_at
    fire(trigger, ended=("a",))
    assert (trigger.state.unended, trigger.schedule.wake_at) == (["b"], None)


def test_its_line_has_a_limit(monkeypatch):
    monkeypatch.setattr(decide, "MAX_WAITING", 1)
    trigger = added()
    trigger.do(match("a"))
    assert "waiting already" in trigger.do(match("b"))[0].error


def test_a_name_is_free_again_after_removal_and_the_old_matches_do_not_carry_over():
    trigger = added()
    again = AddTrigger(spec=trigger.state.spec)
    with pytest.raises(NameTaken):
        trigger.do(again)
    trigger.do(match("a"))
    trigger.do(RemoveTrigger(name="t"))
    assert trigger.schedule.closed
    trigger.do(again)
    assert (trigger.do(match("b")), trigger.state.waiting) == ([], {})


@pytest.mark.parametrize(
    ("pattern", "kind", "listens"),
    [
        ("ci.done", "ci.done.late", False),
        ("ci.*", "ci.done", True),
        ("*", "ci.done", True),
        ("*", "relay.run.ended", False),
        ("re*", "relay.run.ended", False),
        ("relay.run.*", "relay.run.ended", True),
    ],
)
def test_a_pattern_takes_in_relays_own_events_only_if_it_names_them(pattern, kind, listens):
    assert listens_to(TriggerSpec(name="t", on=pattern, run="f"), kind) is listens


def test_a_time_that_the_clocks_skip_is_due_as_they_jump():
    trigger = added("2027-03-27T00:00Z", cron="30 2 * * *", tz="Europe/Paris")
    assert ticks(trigger, 3) == ["27 01:30", "28 01:00", "29 00:30"]


def test_a_time_that_the_clocks_repeat_is_due_once():
    trigger = added("2027-10-30T00:00Z", cron="30 2 * * *", tz="Europe/Paris")
    assert ticks(trigger, 3) == ["30 00:30", "31 00:30", "01 01:30"]
    in_the_repeated_hour = added("2027-10-31T01:10Z", cron="30 2 * * *", tz="Europe/Paris")
    assert ticks(in_the_repeated_hour, 1) == ["01 01:30"]


@pytest.mark.parametrize(
    ("cron", "first"),
    [
        ("30\t9\t*\t*\t*", "15 09:30"),
        (" 30  9 * * *\n", "15 09:30"),
        ("@midnight", "16 00:00"),
        ("@Daily", "16 00:00"),
        ("@annually", "01 00:00"),
    ],
)
def test_a_schedule_may_be_written_as_in_a_crontab(cron, first):
    assert ticks(added("2027-01-15T00:10Z", cron=cron), 1) == [first]


def test_an_hourly_schedule_keeps_its_pace_through_the_repeated_hour():
    trigger = added("2027-10-30T23:10Z", cron="@hourly", tz="Europe/Paris")
    assert ticks(trigger, 3) == ["31 00:00", "31 01:00", "31 02:00"]


def test_after_a_downtime_it_fires_once_and_goes_on_as_scheduled():
    trigger = added("2027-01-01T00:10Z", cron="0 * * * *", input={"at": "time"})
    assert trigger.do(Wake()) == []
    trigger.wait(timedelta(days=3).total_seconds())
    matched, _ = trigger.do(Wake())
    assert matched.payload.value == {"at": "2027-01-01T01:00:00Z"}
    fire(trigger)
    assert (trigger.do(Wake()), ticks(trigger, 1)) == ([], ["04 01:00"])
    assert trigger.survives_storage()


def test_ticks_do_not_pile_up_behind_a_cap():
    trigger = added(cron="* * * * *")
    for _ in range(3):
        trigger.wait(60)
        trigger.do(Wake())
    assert (trigger.state.view().waiting, trigger.state.failed) == (1, 2)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "daily"}, "Give minute, hour"),
        ({"cron": "@reboot"}, "or one of @hourly"),
        ({"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"cron": "@daily", "tz": "Europe/Pariss"}, "Did you mean 'Europe/Paris'"),
        ({"cron": "@daily", "tz": "../../etc/passwd"}, "no time zone"),
        ({"send": "a", "text": "{{#if x}}"}, "Mend the template"),
        ({"send": "a", "text": "{{0}}"}, "for literal braces"),
        ({"send": "a", "text": "{{upper data.ref}}"}, "is no helper"),
        ({"send": "a"}, "goes with 'text'"),
        ({"on": "a", "cron": "@daily"}, "exactly one of 'on' and 'cron'"),
        ({"tz": "UTC"}, "goes with 'cron'"),
        ({"on": "relay.run.endd"}, "Did you mean 'relay.run.ended'"),
        ({"on": "relay.message.sent"}, "bookkeeping"),
    ],
)
def test_one_that_could_never_work_is_refused(fields, said):
    with pytest.raises((InvalidRequest, ValidationError), match=said):
        added(**fields)
