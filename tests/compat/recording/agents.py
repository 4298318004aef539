"""Agents and their mail. The agents are shell scripts."""

from tests.compat.recording.scene import NOWHERE, done
from tests.support.bots import HARNESSES, SCRIPT
from tests.support.relay_http import ok
from tests.support.stacks import eventually, frozen, handles

EXCHANGES = 2
"""The brake's limit in the recorded stack."""


def spawn(scene, name, **fields):
    """Gives the headers with which it acts. It leaves its files in the scratch folder."""
    bot = HARNESSES["bot"] | {"command": ["sh", "-c", f'cd "$SCRATCH"\n{SCRIPT}']}
    around = {"harnesses": {"bot": bot}, "env": {"SCRATCH": str(scene.scratch)}}
    request = {"cli": "bot", "name": name, "cwd": NOWHERE, **around, **fields}
    ok(scene.ended.post("/v1/agents", json=request))
    becomes(scene, name, "idle")
    _, token = (scene.scratch / f"{name}.login").read_text().split()
    return {"Authorization": f"Bearer {token}"}


def becomes(scene, name, status):
    eventually(lambda: ok(scene.ended.get(f"/v1/agents/{name}"))["status"] == status)


def send(http, to, text, headers=None):
    return ok(http.post("/v1/messages", json={"to": to, "text": text}, headers=headers))["id"]


def deliver(http, to, text, headers=None):
    path = f"/v1/messages/{send(http, to, text, headers)}"
    eventually(lambda: {one["state"] for one in ok(http.get(path))["deliveries"]} == {"confirmed"})


def record_ended(scene):
    http = scene.ended
    done(http.put("/v1/people/operator"))
    ok(http.post("/v1/channels", json={"name": "review"}))
    planner = spawn(scene, "Planner", task="Plan it.", result_schema={"type": "object"})
    scene.wait_for("relay.agent.reminded")
    ok(http.post("/v1/agents/me/results", json={"data": {"steps": 2}}, headers=planner))
    builder = spawn(scene, "Builder", restart={"max": 1, "backoff": 0.1})
    done(http.put("/v1/channels/review/members/Builder"))
    deliver(http, "#review", "Leave the café's tables alone.")

    deliver(http, "Builder", "Is it done?", planner)
    deliver(http, "Planner", "Is what done?", builder)
    send(http, "Builder", "The plan.", planner)
    scene.wait_for("relay.mailbox.brake_applied")
    deliver(http, "Builder", "Go on.")

    # The spawner outlasts its lease, and keeps its agents under a new one.
    with frozen(handles(scene.cli.json("status"), "spawner")):
        eventually(lambda: not scene.cli.sql("select count(*) from leases"))
    scene.wait_for("relay.agent.kept")

    send(http, "Builder", "Now crash.")
    scene.wait_for("relay.agent.crashed")
    becomes(scene, "Builder", "idle")
    send(http, "Builder", "And crash again.")
    becomes(scene, "Builder", "exited")

    send(http, "Planner", "Show a dialog.")
    becomes(scene, "Planner", "blocked")
    send(http, "Planner", "This will be a dead letter.")
    ok(http.delete("/v1/agents/Planner"))
    eventually(lambda: "This will be" in http.get("/v1/dead-letters").text)


def record_under_way(scene):
    guest = ok(scene.under_way.post("/v1/agents/guests", json={"cli": "sh", "name": "Guest"}))
    send(scene.under_way, "Guest", "Read this after the upgrade.")
    scene.notes["guest_token"] = guest["token"]
