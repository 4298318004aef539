"""What events set going: pushed flows, triggers, schedules and waits."""

import json

import pytest

from relay import create_orchestrator, step
from tests.support.events import ECHO, event
from tests.support.stacks import flow_of, sh, write_flow

GATED = "'gate': step.wait(event='go', match={'subject': {'from': 'input.ref'}}),"


def test_a_pushed_flow_runs_by_name_with_what_was_stored(stack, tmp_path):
    where = ECHO + "'pwd': step.script(run='pwd', output={'artifact': 'pwd'}),"
    pushed = stack.push(tmp_path, "--env", "SUFFIX=-s3cret", "--cwd", tmp_path, steps=where)
    assert pushed["input"]["required"] == ["ref"]

    def run(**body):
        answer = stack.http.post("/v1/runs", json={"flow": "sample", "input": {"ref": "a"}} | body)
        return stack.run(answer.json()["run_id"])

    first = run()
    assert (first["handoffs"]["ref"], first["cwd"]) == ("a-s3cret", str(tmp_path))
    assert run(env={"SUFFIX": "!"}, options={"cwd": "/"})["handoffs"]["ref"] == "a!"
    assert "s3cret" not in json.dumps([stack.log(category="flow"), stack.json("flows")])

    stack.push(tmp_path)
    again = run()
    assert (again["handoffs"]["ref"], again["cwd"]) == ("a", None)
    assert stack.json("flows", "--remove", "sample") == {"flows": []}
    assert stack.http.post("/v1/runs", json={"flow": "sample"}).status_code == 404


def test_a_trigger_fires_on_later_events_that_match_and_records_why_it_could_not(stack, tmp_path):
    stack.push(tmp_path, "--env", "SUFFIX=-pushed")
    stack.publish(event(subject="main", data={"ref": "before"}))
    add = ("trigger", "add", "review", "--on", "ci.*", "--match", "subject=main", "--run", "sample")
    unfit = stack.json(*add, "--input", "rev=id", exits=2)["error"]["errors"]
    assert [fault["path"] for fault in unfit] == ["input.rev", "input.ref"]
    by_http = {"name": "odd", "on": "ci.*", "match": {"Data": "x"}, "run": "sample"}
    [unfit] = stack.http.post("/v1/triggers", json=by_http).json()["errors"]
    assert unfit["path"] == "match.Data"
    stack.json(*add, "--input", "ref=data.ref", "--env", "SUFFIX=-own")

    datas = [{}, {"ref": 5}, {"ref": "ok"}]
    stack.publish([event(data={"ref": "other"}), *(event(subject="main", data=d) for d in datas)])

    [run] = stack.results(1)
    assert (run["handoffs"]["ref"], run["trigger"]) == ("ok-own", "review")
    _, wrong_type, missing = stack.trigger(failed=2)["recent"]
    assert "no data.ref" in missing["error"]
    assert "input.ref: Input should be a valid string" in wrong_type["error"]
    assert "failed: The event has no data.ref" in stack.cli.run("trigger", "list", "review").stdout
    stack.json("trigger", "remove", "review")
    assert stack.json("trigger", "list") == {"triggers": []}


def test_a_resume_and_a_fork_get_the_stored_environment_again(stack, tmp_path):
    stack.push(
        tmp_path,
        "--env",
        "SUFFIX=-pushed",
        steps=GATED + ECHO.replace("run=", "depends_on=['gate'], run="),
    )
    stack.add_trigger()
    stack.publish(event(data={"ref": "a"}))
    run_id = stack.trigger(fired=1)["recent"][0]["run_id"]
    stack.json("cancel", run_id)
    assert stack.http.post(f"/v1/runs/{run_id}/resume").is_success
    stack.publish(event("go", subject="a"))
    assert stack.run(run_id)["handoffs"]["ref"] == "a-pushed"
    for _ in range(2):
        run_id = stack.http.post(f"/v1/runs/{run_id}/fork", json={"from": "echo"}).json()["run_id"]
        assert stack.run(run_id)["handoffs"]["ref"] == "a-pushed"


def test_at_its_cap_a_triggers_firings_wait_in_order(stack, tmp_path):
    stack.push(tmp_path, steps=GATED)
    stack.add_trigger(max_concurrent=2)
    stack.publish([event(data={"ref": ref}) for ref in "abcd"])
    assert stack.trigger(fired=2, waiting=2)["fired"] == 2

    stack.publish(event("go", subject="b"))
    trigger = stack.trigger(fired=3)
    assert (trigger["fired"], trigger["waiting"]) == (3, 1)
    third = stack.run(trigger["recent"][0]["run_id"], "paused")
    assert third["waits"][0]["match"] == {"subject": "c"}


def test_a_run_that_is_resumed_counts_towards_the_cap_again(stack, tmp_path):
    def start(ref, fired):
        stack.publish(event(data={"ref": ref}))
        return stack.run(stack.trigger(fired=fired)["recent"][0]["run_id"], "paused")["run_id"]

    def tell(run_id, what, status):
        assert stack.http.post(f"/v1/runs/{run_id}/{what}", json={}).is_success
        stack.run(run_id, status)

    stack.push(tmp_path, steps=GATED)
    stack.add_trigger(max_concurrent=2)
    tell(first := start("a", fired=1), "cancel", "cancelled")
    start("b", fired=2)
    tell(first, "resume", "paused")

    stack.publish([event(data={"ref": ref}) for ref in "cd"])
    assert stack.trigger(waiting=2)["fired"] == 2
    tell(first, "cancel", "cancelled")
    assert stack.trigger(fired=3)["waiting"] == 1


def test_triggers_on_runs_do_not_feed_on_themselves(stack, tmp_path):
    stack.push(tmp_path)
    for name in ("ping", "pong"):
        stack.add_trigger(name, on="relay.run.ended", input={"ref": "subject"})
    stack.add_trigger(
        "tell",
        on="relay.run.ended",
        send="user",
        text="{{subject}} {{data.status}}",
        match={"data.flow_name": "sample"},
    )
    stack.add_trigger("last", on="bye", send="nobody", text="Bye")

    first = stack.http.post("/v1/runs", json={"flow": "sample", "input": {"ref": "a"}}).json()

    stack.trigger("tell", fired=5)  # The first run, one of each trigger, and one for each of those.
    stack.publish(event("bye"))
    assert "nobody" in stack.trigger("last", failed=1)["recent"][0]["error"]
    assert [stack.trigger(name)["fired"] for name in ("ping", "pong", "tell")] == [2, 2, 5]
    message = stack.json("messages")["messages"][0]
    assert (message["sender"], message["text"]) == ("trigger-tell", f"{first['run_id']} succeeded")


def test_a_schedule_starts_runs(stack, tmp_path):
    stack.push(tmp_path)
    every_second = ("--cron", "* * * * * *", "--tz", "Asia/Kolkata", "--input", "ref=time")
    stack.json("trigger", "add", "review", "--run", "sample", *every_second)
    first, second, *_ = (run["handoffs"]["ref"] for run in stack.results(2))
    stack.json("trigger", "remove", "review")
    assert first < second


@pytest.fixture(params=["services", "process"])
def orchestrator(request, tmp_path):
    if request.param == "process":
        return create_orchestrator(run_dir=tmp_path / "runs")
    request.getfixturevalue("relay")
    return create_orchestrator()


async def settled(run):
    async for _ in run.events():
        pass
    return await run.get()


async def test_a_wait_takes_each_event_since_the_run_began_once(orchestrator):
    def wait(**fields):
        return step.wait(event="ci.done", output={"handoff": "event"}, **fields)

    flow = flow_of(
        gate=step.ask(questions=[{"id": "go", "label": "Go?", "kind": "confirm"}]),
        all=step.map(
            over="input",
            body={"ci": wait(match={"data.n": {"from": "item"}})},
            output={"handoff": "events"},
            depends_on=["gate"],
        ),
    )
    await orchestrator.emit("ci.done", {"n": 1}, id="before")
    run = await orchestrator.start(flow, [1, 2, 1])
    await orchestrator.emit("ci.done", {"n": 1}, id="early")
    await run.answer({"go": True})
    for id, n in [("early", 1), ("unwanted", 3), ("second", 2), ("third", 1)]:
        await orchestrator.emit("ci.done", {"n": n}, id=id)

    ended = await settled(run)
    assert [one["id"] for one in ended.handoffs["events"]] == ["early", "second", "third"]


async def test_the_shortest_timeout_misses_no_early_event(orchestrator, tmp_path):
    waits = {
        name: step.wait(event=name, timeout=0.001, on_fail="continue", depends_on=["busy"])
        for name in ("came", "never")
    }
    flow = flow_of(busy=sh("until [ -e go ]; do sleep 0.02; done"), **waits)
    run = await orchestrator.start(flow, cwd=tmp_path)
    await orchestrator.emit("came")
    (tmp_path / "go").touch()

    steps = (await settled(run)).steps
    assert (steps["came"].status, steps["never"].error.code) == ("succeeded", "TIMEOUT")


async def test_an_event_passes_over_any_number_of_waits_that_have_timed_out(orchestrator):
    body = {"brief": step.wait(event="go", timeout=0.001, on_fail="continue")}
    flow = flow_of(
        all=step.map(over="input", body=body, concurrency=25),
        last=step.wait(event="go", depends_on=["all"]),
    )
    run = await orchestrator.start(flow, list(range(25)))
    async for one in run.events():
        if one.type == "relay.step.listening" and one.data["step"] == "last":
            await orchestrator.emit("go")
    assert (await run.get()).steps["last"].status == "succeeded"


def test_a_script_is_told_what_its_run_waits_for(stack, tmp_path):
    flow = write_flow(tmp_path / "f", "'gate': step.wait(event='go', match={'subject': 'a'})")
    paused = stack.cli.run("run", flow, "--id", f"w{stack.workspace}")
    assert paused.returncode == 75
    assert "gate waits for the event go, with subject=a" in paused.stdout
    stack.json("emit", "go", "--subject", "a")
    assert stack.run(f"w{stack.workspace}")["status"] == "succeeded"
