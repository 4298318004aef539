"""Clients that keep the stack busy over plain HTTP, and write down all that they are told."""

import asyncio
import json
import time
from collections import defaultdict
from itertools import count

import httpx2

from tests.chaos import programs
from tests.chaos.checker import is_excusable
from tests.support.planrelay import SETUP, A, B, contract

PATIENCE_SECONDS = 60
AGENTS, SENDERS, BATCH_SENDERS = ("Ada", "Bo", "Cy"), ("one", "two"), ("three", "four")
CLOUD_EVENT = {"Content-Type": "application/cloudevents+json"}


class Load:
    def __init__(self, arena, chance):
        self._chance, self._numbers, self._ledger = chance, count(), arena.ledger
        self._urls = [arena.stack.service_url(name) for name in ("gateway", "gateway-2")]
        self._token = arena.stack.identity.owner_token
        self.http = httpx2.AsyncClient(trust_env=False, timeout=10)
        self.told = defaultdict(list)
        self.answers, self.stopping = 0, False

    async def call(self, method, path, body=None, token=None, headers=None):
        """Until it is answered, at either gateway. Now and then it loses the answer."""
        headers = {
            "Authorization": f"Bearer {token or self._token}",
            "Idempotency-Key": f"key-{next(self._numbers)}",
            "Content-Type": "application/json",
        } | (headers or {})
        content, last = None if body is None else json.dumps(body), None
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            url = self._chance.choice(self._urls) + path
            try:
                answer = await self.http.request(method, url, content=content, headers=headers)
            except httpx2.TransportError as error:
                last = repr(error)
            else:
                last = answer.text
                if answer.is_success and (method == "GET" or self._chance.random() > 0.05):
                    self.answers += 1
                    return answer.json()
                if not answer.is_success and answer.status_code != 503:
                    self.told["refusals"].append(f"{method} {path}: {answer.text}")
                    if answer.status_code < 500:
                        raise Refused
            await asyncio.sleep(0.2)
        raise AssertionError(f"{method} {path} got no answer in {PATIENCE_SECONDS} s: {last}")

    async def prepare(self):
        await self.call("POST", "/v1/flows", {"flow": self._flow("triggered", a=self._script())})
        trigger = {"on": "chaos.push", "run": "triggered", "input": {"event": "id"}}
        await self.call("POST", "/v1/triggers", trigger | {"name": "free"})
        await self.call("POST", "/v1/triggers", trigger | {"name": "capped", "max_concurrent": 2})
        harnesses = {"witness": programs.agent_harness(self._ledger)}
        for name in AGENTS:
            spawn = {"cli": "witness", "name": name, "harnesses": harnesses}
            await self.call("POST", "/v1/agents", spawn | {"restart": {"max": 1000, "backoff": 0}})

    async def run(self):
        async def repeat(client, pause, *arguments):
            while not self.stopping:
                try:
                    await client(*arguments)
                except Refused:
                    await asyncio.sleep(1)
                await asyncio.sleep(pause)

        async with asyncio.TaskGroup() as clients:
            for _ in range(3):
                clients.create_task(repeat(self._run_a_flow, 0.2))
            for sender in SENDERS:
                clients.create_task(repeat(self._send_a_message, 0.2, sender))
            clients.create_task(repeat(self._send_a_batch, 0.5))
            clients.create_task(repeat(self._hold_a_relay, 0.5))
            clients.create_task(repeat(self._push_an_event, 1))

    def _script(self, *after):
        return {
            "kind": "script",
            "run": programs.step_command(self._ledger),
            "env": {"SECONDS_TO_WORK": str(self._chance.choice([0, 0, 0.1, 0.5, 1.5]))},
            "depends_on": after,
        }

    def _flow(self, name, **steps):
        return {"name": name, "version": "1", "steps": steps}

    async def _run_a_flow(self):
        run_id = f"run-{next(self._numbers)}"
        question = {"id": "go", "label": "Go?", "kind": "confirm"}
        flow = self._flow(
            "mixed",
            first=self._script() | {"output": {"handoff": "first"}},
            paid={"kind": "prompt", "prompt": "Go.", "provider": "paid", "depends_on": ["first"]},
            each={"kind": "map", "over": "input", "body": {"item": self._script()}},
            gate={"kind": "ask", "questions": [question], "depends_on": ["paid"]},
            signal={"kind": "wait", "event": "chaos.go", "match": {"subject": run_id}},
            last=self._script("each", "gate", "signal") | {"output": {"handoff": "last"}},
        )
        await self.call("POST", "/v1/runs", {"id": run_id, "flow": flow, "input": [1, 2]})
        self.told["runs"].append(run_id)
        await self._publish("chaos.go", subject=run_id)
        self.told["results"].append(await self.see_through(run_id))

    async def see_through(self, run_id):
        """A step may be lost too often, or meet a full disk. Then a user resumes the run."""
        path, deadline = f"/v1/runs/{run_id}", time.monotonic() + 2 * PATIENCE_SECONDS
        while (run := await self.call("GET", f"{path}?wait=5"))["status"] != "succeeded":
            assert time.monotonic() < deadline, f"The run does not end: {json.dumps(run)}"
            if run["status"] == "failed":
                self.told["failures"].append(run["error"])
                if not is_excusable(run["error"]):
                    raise Refused
                await self.call("POST", f"{path}/resume", {})
            elif run["status"] == "paused" and run["asks"]:
                await self.call("POST", f"{path}/answers", {"answers": {"go": True}})
                self.told["answers"].append(run_id)
            else:
                await asyncio.sleep(0.2)
        return {name: run[name] for name in ("run_id", "cost_usd", "handoffs")}

    async def _publish(self, kind, **attributes):
        event = {"specversion": "1.0", "source": "/chaos", "type": kind, **attributes}
        event["id"] = f"event-{next(self._numbers)}"
        copies = range(self._chance.choice([1, 1, 3]))
        await asyncio.gather(
            *(self.call("POST", "/v1/events", event, None, CLOUD_EVENT) for _ in copies)
        )
        self.told["events"].append({"id": event["id"], "type": kind})

    async def _push_an_event(self):
        await self._publish("chaos.push")

    def _a_message(self, sender):
        return {"to": self._chance.choice([*AGENTS, "#general"]), "text": "Hi.", "sender": sender}

    async def _send_a_message(self, sender):
        sent = await self.call("POST", "/v1/messages", self._a_message(sender))
        self.told["messages"].append(sent | {"sender": sender})

    async def _send_a_batch(self):
        """One from each of its senders, since a batch has no order."""
        batch = {"messages": [self._a_message(sender) for sender in BATCH_SENDERS]}
        results = (await self.call("POST", "/v1/messages/batch", batch))["results"]
        for sender, sent in zip(BATCH_SENDERS, results, strict=True):
            kind = "messages" if "id" in sent else "refusals"
            self.told[kind].append(sent | {"sender": sender})

    async def _hold_a_relay(self):
        relay = await self.call("POST", "/v1/relays", SETUP)
        path, tokens = f"/v1/relays/{relay['id']}", {}
        for seat in (A, B):
            code = {"code": relay["invitations"][seat]["code"]}
            tokens[seat] = (await self.call("POST", "/v1/invitations/redeem", code))["token"]
        for number, seat in enumerate([A, B, A, B], start=1):
            turn = {"turn": number, "message": f"Turn {number}.", "converged": number > 2}
            await self.call("POST", f"{path}/turns", turn, tokens[seat])
            self.told["turns"].append([relay["id"], number])
        hash = (await self.call("PUT", f"{path}/contract", contract(), tokens[A]))["hash"]
        await self.call(
            "POST", f"{path}/contract/review", {"hash": hash, "accept": True}, tokens[B]
        )
        self.told["agreed"].append(relay["id"])


class Refused(Exception):
    """It has been written down, and the checker will object to it."""
