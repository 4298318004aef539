"""For each operation that needs one, a request that it accepts."""

from dataclasses import dataclass, field
from typing import Any

from relay_proto.events.cloudevents import STRUCTURED_MEDIA_TYPE
from tests.fuzz.pins import UNSERVED_POOL
from tests.fuzz.world import FLOW, QUESTION, QUIET_PROGRAM, READING_PROGRAM
from tests.support.planrelay import MODERATED, MODERATOR, SETUP, A, B, contract
from tests.support.relay_http import ok

NO_BODY = object()


@dataclass(frozen=True)
class Request:
    path: dict = field(default_factory=dict)
    body: Any = NO_BODY
    query: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    media_type: str = "application/json"


SCHEMA = {"properties": {"n": {"description": "A number", "maximum": 9}, "items": {}}}
# An example with a schema would start a process for each check.
DRAFT = contract(interfaces=[{"id": "I1", "example": {"n": 1, "note": "x"}}], risks=["None"])
ENV = {"env": {"A": "1"}}
EVERY_STEP = {
    "script": {"run": [QUIET_PROGRAM], "max_retries": 0, "timeout": 60, **ENV},
    "prompt": {"prompt": "Hi", "model": "m", "output": {"handoff": "h", "schema": SCHEMA}},
    "ask": {
        "questions": [QUESTION, {"id": "why", "label": "Why?", "default": "x"}],
        "message": "Well?",
    },
    "wait": {"event": "ci.done", "match": {"data.ref": "main"}},
    "loop": {
        "body": {"say": {"kind": "script", "run": [QUIET_PROGRAM], "output": {"handoff": "said"}}},
        "until": {"from": "handoff.said", "equals": "x"},
        "max_iterations": 1,
    },
    "map": {"over": "input.items", "body": {"rest": {"kind": "wait", "seconds": 0}}},
    "terminal": {"message": "Done", "depends_on": ["ask"]},
}
RICH_FLOW = FLOW | {
    "description": "Many kinds of step",
    "input": SCHEMA,
    "steps": {kind: {"kind": kind, **fields} for kind, fields in EVERY_STEP.items()},
}
INPUT = {"n": 1, "note": "x", "items": ["x"]}
EVENT = {"specversion": "1.0", "source": "/ci", "type": "ci.done", "subject": "s", "extra": "x"}


def of_run(world, **more):
    return Request({"run_id": world.run}, **more)


def of_agent(world, **more):
    return Request({"agent": world.agent}, **more)


def of_relay(relay, body=NO_BODY, seat="owner", **path):
    return Request({"relay_id": relay.id, **path}, body, headers=relay.headers(seat))


def review(world):
    relay, hash = world.new_proposal()
    return of_relay(relay, {"hash": hash, "accept": False, "objections": ["No."]}, B)


def concern(world):
    relay = world.new_relay().join()
    raised = ok(relay.call(MODERATOR, "POST", "concerns", {"text": "Slow."}))
    return of_relay(relay, seat=MODERATOR, concern_id=raised["id"])


def pilots(world):
    return {seat: {"cli": "claude", "cwd": world.folder, "model": "m"} for seat in (A, B)} | ENV


def piloted(world):
    relay = world.new_relay()
    ok(relay.call("owner", "POST", "autopilot", pilots(world) | {"pool": UNSERVED_POOL}))
    return of_relay(relay)


def trigger(world):
    action = {"run": world.flow, "input": {"ref": "data.ref"}, "values": {"n": 1, "note": "x"}}
    return {"on": "ci.done", "match": {"data.ref": "main"}, **action, **ENV}


def webhook(world):
    return {"url": world.receiver_url, "types": ["ci.*"]}


def membership(world):
    return Request({"channel": "general", "member": world.guest["agent"]["name"]})


def spawn(world):
    more = {"task": "Read", "model": "m", "sender": "ci", "result_schema": SCHEMA, "project": "p"}
    return Request(body={"cli": READING_PROGRAM, "name": world.name(), **more, **ENV})


def result(world):
    body = {"data": INPUT, "metadata": {"a": "b"}, "final": False}
    return Request(body=body, headers={"Authorization": f"Bearer {world.guest['token']}"})


EXAMPLES = {
    "start_run": lambda w: Request(body={"flow": RICH_FLOW, "input": INPUT, "project": "p", **ENV}),
    **dict.fromkeys(("get_run", "follow_run_events", "list_checkpoints"), of_run),
    "cancel_run": lambda w: Request({"run_id": w.new_run()}),
    "resume_run": lambda w: of_run(w, body={"max_budget_usd": 1, **ENV}),
    "fork_run": lambda w: of_run(w, body={"from": "gate", "id": w.name()}),
    "answer_run": lambda w: Request(
        {"run_id": w.new_run()}, {"step": "gate", "answers": {"go": True}}
    ),
    "read_attempt_output": lambda w: of_run(w, query={"step": "a", "attempt": 1, "offset": 0}),
    "get_artifact": lambda w: Request({"run_id": w.run, "name": "a.txt"}),
    "get_costs": lambda w: Request(query={"run": w.run}),
    "list_ids": lambda w: Request(query={"kind": "run", "prefix": w.run[:4]}),
    "publish_events": lambda w: Request(
        body=EVENT | {"id": w.name(), "data": INPUT}, media_type=STRUCTURED_MEDIA_TYPE
    ),
    "send_message": lambda w: Request(
        body={"to": w.guest["agent"]["name"], "text": "Hi", "thread": "t", "sender": "ci"}
    ),
    "send_messages": lambda w: Request(body={"messages": [{"to": "#general", "text": "Hello."}]}),
    "confirm_messages": lambda w: Request(body={"message_ids": [w.message], "reader": "ci"}),
    "get_message": lambda w: Request({"message_id": w.message}),
    "resend_dead_letter": lambda w: Request(body=w.new_dead_letter()),
    "add_person": lambda w: Request({"name": w.name()}),
    "create_channel": lambda w: Request(body={"name": w.name()}),
    **dict.fromkeys(("join_channel", "leave_channel"), membership),
    "spawn_agent": spawn,
    "admit_guest": lambda w: Request(body={"cli": "guest", "name": w.name(), "channels": ["c"]}),
    **dict.fromkeys(("get_agent", "list_turns", "read_screen", "read_agent_output"), of_agent),
    **dict.fromkeys(("follow_terminal", "interrupt_agent"), of_agent),
    "review_results": lambda w: of_agent(
        w, body={"verdict": {"id": "a", "faults": [{"path": "data", "message": "No."}]}}
    ),
    "write_keys": lambda w: of_agent(w, body={"text": "a", "base64": "YQ=="}),
    "resize_terminal": lambda w: of_agent(w, body={"rows": 30, "columns": 90}),
    "release_agent": lambda w: Request({"agent": w.new_guest()["agent"]["name"]}),
    "submit_result": result,
    **dict.fromkeys(("renew_keeper", "end_keeper"), lambda w: Request({"keeper": "k"})),
    "create_relay": lambda w: Request(body=SETUP | MODERATED | {"questions_to_settle": "How big?"}),
    "redeem_invitation": lambda w: Request(
        body={"code": w.new_relay().created["invitations"][A]["code"], "client": "c"}
    ),
    **dict.fromkeys(
        ("get_relay", "get_task", "wait_for_turn", "get_contract", "export_contract"),
        lambda w: of_relay(w.agreed),
    ),
    "submit_turn": lambda w: of_relay(
        w.new_relay().join(), {"turn": 1, "message": "Hi", "questions": ["Why?"]}, A
    ),
    **dict.fromkeys(
        ("preflight_contract", "submit_contract"),
        lambda w: of_relay(w.new_relay().join().converge(), DRAFT, A),
    ),
    "review_contract": review,
    **dict.fromkeys(
        ("post_note", "raise_concern"),
        lambda w: of_relay(w.new_relay().join(), {"text": "Hm."}, MODERATOR),
    ),
    "clear_concern": concern,
    "invite": lambda w: of_relay(w.new_relay(), {"seat": A}),
    "add_rounds": lambda w: of_relay(w.new_relay().join(), {"rounds": 1}),
    "authorize": lambda w: of_relay(w.agreed, {"implement": True}),
    "cancel_relay": lambda w: of_relay(w.new_relay()),
    "stop_autopilot": piloted,
    "start_autopilot": lambda w: of_relay(w.new_relay(), pilots(w)),
    "set_plan": lambda w: Request(body={"plan": "developer", "allowance": 5}),
    "save_template": lambda w: Request(body=SETUP | {"name": "t"}),
    "delete_template": lambda w: Request({"name": w.new_named("templates", **SETUP)}),
    "save_preset": lambda w: Request(body={"name": "p", "agent": SETUP[A]}),
    "delete_preset": lambda w: Request({"name": w.new_named("presets", agent=SETUP[A])}),
    "add_hook": lambda w: Request(body={"name": w.name(), "kind": "github"}),
    "remove_hook": lambda w: Request({"name": w.new_named("hooks", kind="github")}),
    "receive_webhook": lambda w: Request(
        {"name": w.hook["name"]}, {"type": "ci.done", "data": INPUT}
    ),
    "push_flow": lambda w: Request(body={"flow": RICH_FLOW, "name": w.name(), **ENV}),
    "get_flow": lambda w: Request({"name": w.flow}),
    "remove_flow": lambda w: Request({"name": w.new_named("flows", flow=FLOW)}),
    "add_trigger": lambda w: Request(body=trigger(w) | {"name": w.name()}),
    "remove_trigger": lambda w: Request({"name": w.new_named("triggers", **trigger(w))}),
    "add_webhook": lambda w: Request(body=webhook(w)),
    "remove_webhook": lambda w: Request({"webhook_id": w.post("webhooks", **webhook(w))["id"]}),
    "put_blob": lambda w: Request(
        {"sha256": w.blob[0]}, w.blob[1], media_type="application/octet-stream"
    ),
    "get_blob": lambda w: Request({"sha256": w.blob[0]}),
    "import_workspace": lambda w: Request(
        body=w.export,
        headers={"X-Relay-Workspace": w.name()},
        media_type="application/octet-stream",
    ),
    "prune_workspace": lambda w: Request(body={"older_than_seconds": 86_400}),
    "create_token": lambda w: Request(body={"role": "viewer", "name": "ci"}),
    "revoke_token": lambda w: Request({"token_id": w.post("tokens", role="viewer")["id"]}),
    "replay_log": lambda w: Request(body={"check": True}),
}
