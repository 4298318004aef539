"""Publishing events to a stack, and receiving its webhooks."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from relay_proto.events.cloudevents import BATCH_MEDIA_TYPE, STRUCTURED_MEDIA_TYPE
from tests.support.stacks import eventually, write_flow

ECHO = """'echo': step.script(
    run=['sh', '-c', 'printf %s "$REF$SUFFIX"'], env={'REF': {'from': 'input.ref'}},
    output={'handoff': 'ref', 'schema': {'type': 'string'}}),"""
INPUT = "class Input(BaseModel):\n    ref: str"


def event(kind="ci.done", **fields):
    return {"specversion": "1.0", "id": os.urandom(6).hex(), "source": "/ci", "type": kind} | fields


class Publisher:
    """One workspace of a stack."""

    def __init__(self, cli, http, workspace):
        self.cli, self.http, self.workspace = cli, http, workspace
        http.headers["X-Relay-Workspace"] = workspace

    def json(self, *args, **more):
        return self.cli.json(*args, "--workspace", self.workspace, **more)

    def post(self, body):
        headers = {
            "Content-Type": BATCH_MEDIA_TYPE if isinstance(body, list) else STRUCTURED_MEDIA_TYPE
        }
        return self.http.post("/v1/events", content=json.dumps(body), headers=headers)

    def publish(self, body):
        answer = self.post(body)
        assert answer.status_code == 202, answer.text
        return answer.json()

    def push(self, folder, *flags, steps=ECHO):
        flow = write_flow(folder / "flow", steps, fields="input=Input", preamble=INPUT)
        return self.json("push", flow, *flags)

    def add_trigger(self, name="review", **fields):
        action = {} if "send" in fields else {"run": "sample", "input": {"ref": "data.ref"}}
        cause = {} if "cron" in fields else {"on": "ci.done"}
        answer = self.http.post("/v1/triggers", json={"name": name} | action | cause | fields)
        assert answer.status_code == 201, answer.text

    def trigger(self, name="review", **at_least):
        """Once its counts have got that far."""

        def look():
            listed = self.http.get("/v1/triggers").json().get("triggers", ())
            found = [one for one in listed if one["name"] == name]
            return found and all(found[0][k] >= n for k, n in at_least.items()) and found[0]

        return eventually(look)

    def results(self, count, name="review"):
        """Of the trigger's runs, the oldest first."""
        firings = reversed(self.trigger(name, fired=count)["recent"])
        return [self.run(firing["run_id"]) for firing in firings if firing.get("run_id")]

    def run(self, run_id, *statuses):
        def look():
            run = self.http.get(f"/v1/runs/{run_id}").json()
            return run["status"] in (statuses or ("succeeded", "failed")) and run

        return eventually(look)

    def log(self, **filters):
        text = self.http.get("/v1/events", params={"follow": False, **filters}).text
        lines = [
            line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data")
        ]
        return [json.loads(line) for line in lines[:-1]]


@contextmanager
def receiver(answer=lambda count: 204, headers=()):
    """A webhook's target. `answer` gives the status of each request, by how many came before."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.got.append((dict(self.headers), body))
            self.send_response(answer(len(server.got) - 1))
            for header in headers:
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.url = [], f"http://127.0.0.1:{server.server_port}/in"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


def ids_got(server):
    return [json.loads(body)["id"] for _, body in server.got]
