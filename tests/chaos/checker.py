"""Compares what clients were told, what steps and agents really did, and what the log holds.

It imports nothing of Relay. Each rule yields what is wrong.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from math import isclose


@dataclass
class Evidence:
    told: dict
    ledger: list
    log: list
    """Each event as a dict of `position`, `stream`, `version`, `type`, `time` and `data`."""
    triggers: list
    total_cost: float
    """As the read models give it."""
    processes_left: list
    differences: list
    """Between a replay and the live read models."""
    parked: int

    def events(self, kind):
        """Each with the id of its stream."""
        for event in self.log:
            if event["type"] == kind:
                yield event["stream"].split("/")[1], event

    def noted(self, what):
        return [line for line in self.ledger if line["what"] == what]

    def successes(self):
        """By run and step."""
        ended = self.events("relay.attempt.ended")
        return {
            (run, e["data"]["step"]): e for run, e in ended if e["data"]["status"] == "succeeded"
        }


def nothing_acknowledged_is_missing(evidence):
    told, events = evidence.told, evidence.events
    inbound = [event for event in evidence.log if event["stream"].startswith("inbound/")]
    pairs = {
        "run": (told["runs"], [id for id, _ in events("relay.run.started")]),
        "answer": (told["answers"], [id for id, _ in events("relay.step.answered")]),
        "event": (
            [e["id"] for e in told["events"]],
            [e["data"]["attributes"]["id"] for e in inbound],
        ),
        "message": (
            [m["id"] for m in told["messages"]],
            [id for id, _ in events("relay.message.sent")],
        ),
        "turn": (
            [tuple(turn) for turn in told["turns"]],
            [(id, event["data"]["turn"]) for id, event in events("relay.planrelay.turn_taken")],
        ),
        "agreement": (told["agreed"], [id for id, _ in events("relay.planrelay.agreed")]),
    }
    for kind, (acknowledged, stored) in pairs.items():
        counts = Counter(stored)
        yield from (
            f"The {kind} {id} is stored {counts[id]} times."
            for id in acknowledged
            if counts[id] != 1
        )
    if extra := set(pairs["message"][1]) - set(pairs["message"][0]):
        yield f"Repeats of a request have sent further messages: {extra}"
    successes = evidence.successes()
    for result in told["results"]:
        for step, handoff in result["handoffs"].items():
            stored = successes.get((result["run_id"], step), {}).get("data", {})
            if handoff != {"run": result["run_id"], "step": step, "attempt": stored.get("attempt")}:
                yield f"The handoff {handoff} is not that of the stored success."


def no_sound_request_is_refused(evidence):
    yield from evidence.told["refusals"]


def the_log_has_no_gap(evidence):
    versions = Counter()
    for position, event in enumerate(evidence.log, start=1):
        versions[event["stream"]] += 1
        if (event["position"], event["version"]) != (position, versions[event["stream"]]):
            yield f"Something is missing before position {event['position']}."
            return


def no_finished_step_runs_again(evidence):
    successes, began = evidence.successes(), evidence.noted("began")
    for line in began:
        won = successes.get((line["run"], line["step"]))
        if won and (line["attempt"] > won["data"]["attempt"] or line["time"] > won["time"]):
            yield f"{line} began after its step's success was recorded."
    starts = Counter((line["run"], line["step"], line["attempt"]) for line in began)
    yield from (
        f"The attempt {one} ran {times} times." for one, times in starts.items() if times > 1
    )
    for (run, step), won in successes.items():
        if (run, step, won["data"]["attempt"]) not in starts:
            yield f"{step} of {run} has a success that never ran."


def no_attempts_overlap(evidence):
    yield from (f"{line} found an earlier attempt alive." for line in evidence.noted("overlapped"))


def messages_keep_their_order_and_none_is_typed_twice(evidence):
    sent = {message["id"]: (n, message) for n, message in enumerate(evidence.told["messages"])}
    typed, last = Counter(), defaultdict(lambda: -1)
    for line in evidence.noted("typed"):
        typed[line["agent"], line["message"]] += 1
        if line["message"] in sent:
            number, message = sent[line["message"]]
            if number < last[line["agent"], message["sender"]]:
                yield f"{line} came after a later message of {message['sender']}."
            last[line["agent"], message["sender"]] = number
    yield from (f"{one} was typed {times} times." for one, times in typed.items() if times > 1)
    states = {}
    for _, event in evidence.events("relay.mailbox.moved"):
        data = event["data"]
        states |= {(data["recipient"], id): data["state"] for id in data["message_ids"]}
    for id, (_, message) in sent.items():
        for agent in message["recipients"]:
            state = states.get((agent, id), "queued")
            if state not in ("confirmed", "unconfirmed"):
                yield f"The message {id} to {agent} is still {state}."
            elif state == "confirmed" and not typed[agent, id]:
                yield f"The message {id} is confirmed, and {agent} never read it."


def each_event_fires_each_trigger_once(evidence):
    fired = Counter(
        (started["data"]["triggers"][-1], json.loads(started["data"]["input"]["text"])["event"])
        for _, started in evidence.events("relay.run.started")
        if started["data"].get("triggers")
    )
    pushes = [event["id"] for event in evidence.told["events"] if event["type"] == "chaos.push"]
    wanted = Counter((trigger, id) for trigger in evidence.triggers for id in pushes)
    yield from (
        f"{one} fired {fired[one]} times." for one in wanted | fired if fired[one] != wanted[one]
    )


def costs_add_up(evidence):
    logged, paid = defaultdict(float), defaultdict(float)
    for run, event in evidence.events("relay.attempt.ended"):
        logged[run] += sum(spend.get("cost_usd", 0) for spend in event["data"]["spend"])
    calls = {
        (line["run"], line["step"]): line["paid"] for line in evidence.ledger if "paid" in line
    }
    for line in evidence.ledger:
        paid[line.get("run")] += line.get("paid", 0)
    least = Counter({run: price for (run, _), price in calls.items()})
    for result in evidence.told["results"]:
        run, cost = result["run_id"], result["cost_usd"] or 0
        # A lost attempt's cost may be reported after the result was read, or never.
        if not least[run] <= cost <= logged[run] <= paid[run]:
            yield f"{run} cost {cost} as told, {logged[run]} as logged, and {paid[run]} as paid."
    if not isclose(evidence.total_cost, sum(logged.values())):
        yield f"The report has {evidence.total_cost}, and the log {sum(logged.values())}."


def is_excusable(error):
    return error["code"] == "LOST" or "No space left" in error["message"]


def every_run_ends(evidence):
    endings = {run: event["data"]["status"] for run, event in evidence.events("relay.run.ended")}
    for run, _ in evidence.events("relay.run.started"):
        if endings.get(run) != "succeeded":
            yield f"The run {run} is {endings.get(run, 'unended')}."
    for error in evidence.told["failures"]:
        if not is_excusable(error):
            yield f"A run failed with {error}."


def no_process_is_left(evidence):
    yield from (f"The process {process} is left." for process in evidence.processes_left)


def a_replay_equals_the_read_models(evidence):
    yield from (f"A replay differs: {difference}" for difference in evidence.differences)
    if evidence.parked:
        yield f"{evidence.parked} events are parked."


RULES = (
    nothing_acknowledged_is_missing,
    no_sound_request_is_refused,
    the_log_has_no_gap,
    no_finished_step_runs_again,
    no_attempts_overlap,
    messages_keep_their_order_and_none_is_typed_twice,
    each_event_fires_each_trigger_once,
    costs_add_up,
    every_run_ends,
    no_process_is_left,
    a_replay_equals_the_read_models,
)


def check(evidence):
    """By the name of each rule that is broken."""
    found = {rule.__name__: list(rule(evidence)) for rule in RULES}
    return {name: faults for name, faults in found.items() if faults}
