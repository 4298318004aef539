"""Runs that have ended, and runs that a later release must finish."""

import asyncio
import json

from relay import create_orchestrator, define_flow, step
from tests.compat.recording.scene import ENDED, NOWHERE, UNDER_WAY, emit
from tests.support.relay_http import ok
from tests.support.stacks import eventually, frozen, handles, sh
from tests.support.stalling_claude import CALL_USD, stalling_claude

WHILE_RECORDING = "BEING_RECORDED"
"""The recorded stack has this variable, and a later one does not."""
REPLIES = {"plan": [["parser", "docs"]], "review": [{"ok": False}, {"ok": True}], "write": "Done."}
QUESTION = {"id": "colour", "label": "Which colour?"}
STAND_INS = "bin"
"""The folder, in the scratch folder, that comes first on the stack's PATH."""
LARGE = 70_000
"""A handoff of this many characters is kept as a blob."""


def says(value, handoff, **fields):
    output = {"handoff": handoff, "schema": str}
    return sh('printf %s "$VALUE"', env={"VALUE": value}, output=output, **fields)


def flow(name, **steps):
    return define_flow(name=name, version="1", steps=steps)


EVERY_KIND = flow(
    "every-kind",
    plan=step.prompt(prompt="Plan.", output={"handoff": "tasks", "schema": list[str]}),
    build=step.map(
        over="handoff.tasks",
        depends_on=["plan"],
        body={"do": says({"from": "item"}, "done")},
        output={"handoff": "built"},
    ),
    polish=step.loop(
        depends_on=["build"],
        until={"from": "handoff.review.ok", "equals": True},
        max_iterations=3,
        body={"review": step.prompt(prompt="Review.", output={"handoff": "review"})},
    ),
    both=step.parallel(branches=["write", "lint"], depends_on=["polish"]),
    write=step.prompt(prompt="Write.", output={"artifact": "notes.md"}),
    lint=sh("echo Clean."),
    flaky=sh("exit 1", max_retries=1, on_fail="continue"),
    rest=step.wait(seconds=0.1, depends_on=["both", "flaky"]),
    gate=step.ask(questions=[QUESTION], depends_on=["rest"], output={"handoff": "wishes"}),
    tested=step.wait(event="ci.passed", depends_on=["gate"]),
    choose=step.branch(run="true", depends_on=["tested"], on_exit={0: "end", 1: "give_up"}),
    end=step.terminal(message="Shipped."),
    give_up=step.terminal(message="Not shipped.", exit_code=10),
)
ASKING = flow(
    "asking",
    large=sh(f"head -c {LARGE} /dev/zero | tr '\\0' x", output={"handoff": "large", "schema": str}),
    gate=step.ask(questions=[QUESTION], depends_on=["large"], output={"handoff": "wishes"}),
    paint=says({"from": "handoff.wishes.colour"}, "painted", depends_on=["gate"]),
    greet=sh(
        'printf %s "$GREETING"', depends_on=["gate"], output={"handoff": "said", "schema": str}
    ),
    write=step.prompt(
        prompt="Write.", depends_on=["gate"], output={"handoff": "written", "schema": str}
    ),
)
LISTENING = flow(
    "listening",
    built=step.wait(event="ci.built", match={"data.branch": "main"}, output={"handoff": "build"}),
    ship=says({"from": "handoff.build.data.image"}, "shipped", depends_on=["built"]),
)
FAILING = flow(
    "failing",
    first=says("kept", "first"),
    check=sh(f'test -z "${WHILE_RECORDING}"', depends_on=["first"]),
)
WORKING = flow(
    "working",
    first=says("kept", "first"),
    toil=sh(f'test -z "${WHILE_RECORDING}" || exec sleep 3600', depends_on=["first"]),
)


def start(scene, orchestrator, flow, run_id, **options):
    (folder := scene.scratch / "flow").mkdir(exist_ok=True)
    (folder / "replies.json").write_text(json.dumps(REPLIES))
    options |= {"flow_dir": folder, "flag_provider": "scripted", "cwd": NOWHERE, "run_id": run_id}
    return orchestrator.start(flow, **options)


def start_over_http(http, flow, run_id):
    """Its steps get the spawner's environment, and not that of whoever records."""
    request = {"flow": json.loads(flow.spec.encode()), "id": run_id, "options": {"cwd": NOWHERE}}
    ok(http.post("/v1/runs", json=request | {"project": "/shop"}))


def reaches(http, run_id, status):
    def check():
        run = ok(http.get(f"/v1/runs/{run_id}"))
        assert run["status"] in (status, "running", "paused"), run["error"]
        return run["status"] == status and run

    return eventually(check)


def toils(http, run_id):
    eventually(lambda: ok(http.get(f"/v1/runs/{run_id}"))["steps"]["toil"]["status"] == "running")


def record_ended(scene):
    http = scene.ended
    start_over_http(http, FAILING, "pruned")
    reaches(http, "pruned", "failed")
    assert ok(http.post("/v1/prune", json={"older_than_seconds": 0}))["runs"] == 1

    asyncio.run(start(scene, create_orchestrator(workspace=ENDED), EVERY_KIND, "every-kind"))
    reaches(http, "every-kind", "paused")
    ok(http.post("/v1/runs/every-kind/answers", json={"answers": {"colour": "teal"}}))
    scene.wait_for("relay.step.listening")
    emit(http, "ci.passed", "build-41", branch="main")
    reaches(http, "every-kind", "succeeded")
    ok(http.post("/v1/runs/every-kind/fork", json={"from": "choose", "id": "forked"}))
    reaches(http, "forked", "succeeded")

    start_over_http(http, FAILING, "failed-twice")
    reaches(http, "failed-twice", "failed")
    ok(http.post("/v1/runs/failed-twice/resume", json={}))
    reaches(http, "failed-twice", "failed")

    record_overspent(scene)

    start_over_http(http, WORKING, "cancelled")
    toils(http, "cancelled")
    with frozen(handles(scene.cli.json("status"), "spawner")):
        scene.wait_for("relay.attempt.lost")
    ok(http.post("/v1/runs/cancelled/cancel"))
    reaches(http, "cancelled", "cancelled")


def record_overspent(scene):
    """An attempt reports its spend while it runs, and is stopped when that passes the budget."""
    spending = flow("overspent", first=step.prompt(prompt="Go."), second=step.prompt(prompt="Go."))
    started = create_orchestrator(workspace=ENDED).start(
        spending,
        run_id="overspent",
        flag_provider="claude",
        billing="api",
        cwd=NOWHERE,
        max_budget_usd=1.5 * CALL_USD,
        env={"ANTHROPIC_API_KEY": "dummy"},
    )
    stalling_claude(scene.scratch / STAND_INS)
    asyncio.run(started)
    stopped = reaches(scene.ended, "overspent", "failed")["steps"]["first"]["error"]
    assert stopped["code"] == "BUDGET", stopped


def record_under_way(scene):
    http, orchestrator = scene.under_way, create_orchestrator(workspace=UNDER_WAY)
    asyncio.run(start(scene, orchestrator, ASKING, "asking", env={"GREETING": "Sealed."}))
    reaches(http, "asking", "paused")
    start_over_http(http, LISTENING, "listening")
    reaches(http, "listening", "paused")
    start_over_http(http, FAILING, "failed")
    reaches(http, "failed", "failed")
    start_over_http(http, WORKING, "working")
    toils(http, "working")


async def record_run_dir(scene, run_dir):
    orchestrator = create_orchestrator(run_dir=run_dir)
    for flow in (ASKING, LISTENING):
        handle = await start(scene, orchestrator, flow, flow.spec.name)
        assert (await handle.result()).status == "paused"
    # It lies in the folder until a later release resumes the run.
    await orchestrator.emit("ci.built", {"branch": "main", "image": "shop:7"})
