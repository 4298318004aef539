"""Random flows of every kind of step, as `model.py` takes them and as `define_flow` does.

Each step has a name of its own in the whole flow, and its handoff has that name too.
"""

from relay_flows import step
from relay_proto.errors import FlowDefinitionError
from tests.support import runs
from tests.unit.domain.runs.model import INPUT, WORK

QUESTIONS = [{"id": "pass", "label": "?", "kind": "confirm"}, {"id": "by", "label": "?"}]


def random_flow(rng):
    while True:
        depth = rng.choice([0, 1, 1, 2, 2])
        flow = random_steps(rng, "", rng.randint(2, 5 if depth else 8), depth, outside=[])
        try:
            return flow, runs.flow_of(defined(rng, flow)).spec
        except FlowDefinitionError as error:
            if not any("cycle" in fault.message for fault in error.faults):
                raise


def defined(rng, flow):
    steps = {}
    for name in rng.sample(list(flow), len(flow)):
        fields = dict(flow[name])
        if "body" in fields:
            fields["body"] = defined(rng, fields["body"])
        steps[name] = getattr(step, fields.pop("kind"))(**fields)
    return steps


def random_steps(rng, prefix, count, depth, outside, in_loop=False):
    """Routes lead to later steps and dependencies to earlier ones, so cycles are rare."""
    names, flow = [prefix + letter for letter in "abcdefgh"[:count]], {}
    for at, name in enumerate(names):
        later = names[at + 1 :]
        kinds = [*WORK, *WORK, "prompt", "ask", "wait", *["loop", "map"] * 2 * bool(depth)]
        kinds += ["parallel", "parallel"] * bool(later) + ["terminal"] * (rng.random() < 0.6)
        made = {"kind": rng.choice(kinds), "depends_on": [n for n in flow if rng.random() < 0.3]}
        visible = outside + [h for other in made["depends_on"] for h in handoffs(flow[other])]
        if made["kind"] == "terminal":
            made["exit_code"] = rng.choice([0, 0, 3])
        else:
            ways = ["abort", "abort", "continue", rng.choice(later or ["continue"])]
            made["on_fail"] = rng.choice(ways)
        if made["kind"] in ("prompt", "script", "ask", "map"):
            made["output"] = {"handoff": name}
        if made["kind"] in ("loop", "map"):
            made |= body_fields(rng, made["kind"], name, depth, visible)
        else:
            made |= other_fields(rng, made["kind"], later)
        if made["kind"] == "prompt":
            made["context_from"] = rng.sample(visible, bool(visible)) + [f"{name}?"] * in_loop
        flow[name] = made
    return flow


def handoffs(made):
    if made["kind"] == "loop":
        return [made["until"]["from"].split(".")[1]]
    return [made["output"]["handoff"]] if "output" in made else []


def body_fields(rng, kind, name, depth, visible):
    while True:
        body = random_steps(rng, name, rng.randint(1, 3), depth - 1, visible, kind == "loop")
        if kind == "map":
            over = f"input.{rng.choice([*INPUT, 'two', 'two', 'three'])}"
            return {"body": body, "over": over, "concurrency": rng.choice([None, 1, 1, 2])}
        if judges := [n for n, made in body.items() if made["kind"] in ("prompt", "script", "ask")]:
            until = {"from": f"handoff.{rng.choice(judges)}.pass", "equals": True}
            return {"body": body, "until": until, "max_iterations": rng.randint(1, 3)}


def other_fields(rng, kind, later):
    if kind == "parallel":
        branches = rng.sample(later, rng.randint(1, min(3, len(later))))
        return {"branches": branches, "on_all_complete": rng.choice([None, None, *later])}
    if kind == "ask":
        return {"questions": QUESTIONS, "timeout": rng.choice([None, None, 5])}
    if kind == "wait":
        return {"seconds": rng.choice([0, 2, 6]), "timeout": rng.choice([None, None, 2])}
    if kind == "terminal":
        return {}
    fields = {"max_retries": rng.choice([0, 0, 1, 2])}
    if kind == "prompt":
        return fields | {"prompt": "Go.", "session": rng.choice([None, "s", "s", "t"])}
    codes = rng.sample([0, 1, 2, "default"], rng.randint(kind == "branch", 2))
    ways = ["continue", "continue", "abort", *later, *later]
    return fields | {"run": "true", "on_exit": {code: rng.choice(ways) for code in codes}}
