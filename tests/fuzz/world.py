"""Real things for requests to name. A property is shared, and a method makes a new one."""

import json
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from itertools import count

from standardwebhooks import Webhook

from tests.support.planrelay import MODERATED, A, contract
from tests.support.relay_http import Hosted, ok
from tests.support.stacks import eventually

WORKSPACE = "fuzz"
QUIET_PROGRAM, READING_PROGRAM = "/bin/echo", "/bin/cat"
QUESTION = {"id": "go", "kind": "confirm", "label": "Go on?"}
FLOW = {
    "name": "sample",
    "version": "1",
    "steps": {
        "a": {"kind": "script", "run": [QUIET_PROGRAM], "output": {"artifact": "a.txt"}},
        "gate": {"kind": "ask", "questions": [QUESTION], "depends_on": ["a"]},
    },
}


class World:
    def __init__(self, http, receiver_url, folder):
        self.http, self.receiver_url, self.folder = http, receiver_url, folder
        self._numbers = count()

    def post(self, path, **body):
        return ok(self.http.post(f"/v1/{path}", json=body))

    def name(self):
        return f"n{next(self._numbers)}"

    def new_run(self):
        """It is paused at its question."""
        return self.post("runs?wait=50", flow=FLOW)["run_id"]

    def new_guest(self):
        return self.post("agents/guests", cli="guest", name=self.name())

    def new_relay(self):
        ok(self.http.put("/v1/workspace", json={"plan": "developer"}))
        return Hosted(self.http, **MODERATED)

    def new_proposal(self):
        """A Relay, and the hash of the contract that waits for its review."""
        relay = self.new_relay().join().converge()
        return relay, ok(relay.call(A, "PUT", "contract", contract()))["hash"]

    def new_dead_letter(self):
        guest = self.new_guest()["agent"]
        sent = self.post("messages", to=guest["name"], text="Hello")
        ok(self.http.delete(f"/v1/agents/{guest['name']}?wait=50"))
        eventually(lambda: guest["id"] in self.http.get("/v1/dead-letters").text)
        self.post("agents/guests", cli="guest", name=guest["name"])
        return {"message_id": sent["id"], "recipient_id": guest["id"]}

    def new_named(self, path, **body):
        self.post(path, name=(name := self.name()), **body)
        return name

    def signature(self, body):
        id, now = self.name(), datetime.now(UTC)
        return {
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(self.hook["secret"]).sign(id, now, body.decode("latin-1")),
        }

    run = cached_property(new_run)
    guest = cached_property(new_guest)

    @cached_property
    def agent(self):
        name = self.new_named("agents", cli=READING_PROGRAM)
        assert ok(self.http.get(f"/v1/agents/{name}?until=ready&wait=50"))["reached"]
        return name

    @cached_property
    def message(self):
        return self.post("messages", to=self.guest["agent"]["name"], text="Hello")["id"]

    @cached_property
    def agreed(self):
        return self.new_relay().join().converge().agree()

    @cached_property
    def flow(self):
        return self.new_named("flows", flow=FLOW)

    @cached_property
    def hook(self):
        return self.post("hooks", name=self.name(), kind="standard")

    @cached_property
    def export(self):
        """Of a small workspace of its own."""
        elsewhere = {"X-Relay-Workspace": self.name()}
        ok(self.http.post("/v1/flows", json={"flow": FLOW}, headers=elsewhere))
        return self.http.get("/v1/export", headers=elsewhere).content

    @cached_property
    def blob(self):
        data = json.dumps(FLOW).encode()
        self.http.put(f"/v1/blobs/{(digest := sha256(data).hexdigest())}", content=data)
        return digest, data
