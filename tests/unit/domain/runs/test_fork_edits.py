"""A fork with an edited flow or input, against a fresh run of the same.

Here a step's outcome is a hash of all that it could depend on: its definition, the values that it
is given, and the outcomes of every step before it. So a kept result is right exactly if the fresh
run gets the same one. The trial knows nothing of how the fork chooses.
"""

import json
from collections import Counter
from copy import deepcopy
from hashlib import sha256
from random import Random

from relay_flows import ids, step
from relay_flows.references import resolve_text
from relay_flows.templates import render_prompt
from relay_proto.runs.flow import PromptStep
from tests.support import runs
from tests.support.runs import as_content, each, given_input, loop, prompt, script

RESULTS = ("succeeded", "failed")
READS = ["input.a", "input.b.c", "input.b", "input.list"]
READS_IN_A_MAP = ["item", "item.x", "item.y"]


def random_steps(rng, prefix="", depth=2, in_map=False):
    steps = {}
    names = [prefix + letter for letter in "abcd"[: rng.randint(1, 4)]]
    for at, name in enumerate(names):
        kind = rng.choice(["script", "script", "prompt", *["map", "loop"] * bool(depth)])
        made = {"kind": kind, "depends_on": [other for other in steps if rng.random() < 0.4]}
        made["on_fail"] = rng.choice(["continue", *names[at + 1 :]])
        if kind == "map":
            over = rng.choice(["input.list", *["item.parts"] * in_map])
            made |= {"over": over, "body": random_steps(rng, name, depth - 1, True)}
        elif kind == "loop":
            body = random_steps(rng, name, depth - 1, in_map)
            body[f"{name}z"] = {"kind": "script", "run": "judge", "on_fail": "continue"}
            body[f"{name}z"] |= {"depends_on": [], "output": {"handoff": f"{name}z"}}
            until = {"from": f"handoff.{name}z.pass", "equals": True}
            made |= {"body": body, "until": until, "max_iterations": 2}
        else:
            reads = rng.sample(READS + READS_IN_A_MAP * 2 * in_map, rng.choice([0, 1, 1]))
            made["output"] = {"handoff": name}
            if kind == "prompt":
                made["prompt"] = "Go" + "".join(f" {{{{{path}}}}}" for path in reads)
            else:
                made |= {
                    "run": "go",
                    "env": {f"V{n}": {"from": path} for n, path in enumerate(reads)},
                }
                made["on_exit"] = {1: rng.choice(["continue", *names[at + 1 :]])}
        steps[name] = made
    return steps


def random_input(rng):
    def item(depth):
        return {"x": 0, "y": 0, "parts": [item(0) for _ in range(rng.randint(0, 2) * depth)]}

    return {"a": 0, "b": {"c": 0, "d": 0}, "list": [item(1) for _ in range(rng.randint(0, 3))]}


def edit_input(rng, value):
    match value:
        case list() if not value or rng.random() < 0.3:
            return rng.choice([value[:-1], value[1:], [*value, {"x": 5, "y": 5, "parts": []}]])
        case list():
            at = rng.randrange(len(value))
            return [*value[:at], edit_input(rng, value[at]), *value[at + 1 :]]
        case dict():
            name = rng.choice([*value, *["list"] * 2 * ("list" in value)])
            return value | {name: edit_input(rng, value[name])}
    return value + 1


def edit_steps(rng, steps):
    """Change one step in place, at any depth."""
    made = steps[name := rng.choice(list(steps))]
    earlier = list(steps)[: list(steps).index(name)]
    if rng.random() < 0.2:
        made["depends_on"] = [other for other in earlier if rng.random() < 0.5]
    elif rng.random() < 0.2:
        steps[f"{name}_new"] = {"kind": "script", "run": "new", "depends_on": [name]}
        steps[f"{name}_new"]["on_fail"] = "continue"
    elif "body" in made:
        edit_steps(rng, made["body"])
    else:
        made["prompt" if "prompt" in made else "run"] += " again"


def defined(steps):
    made = {}
    for name, fields in deepcopy(steps).items():
        if "body" in fields:
            fields["body"] = defined(fields["body"])
        made[name] = getattr(step, fields.pop("kind"))(**fields)
    return made


def results_before(run, id):
    """Give the outcome of each step that leads to `id`: by edges, holders and iterations."""
    scope, graph = ids.scope_of(id), run.flow.graph_at(ids.scope_of(id))
    earlier = [scope + name for name in graph.steps if graph.precedes(name, ids.name_of(id))]
    found = {}
    if scope:
        holder, index = ids.owner_of(scope)
        found = results_before(run, holder)
        if run.flow.step(holder).kind == "loop":
            earlier += [f"{holder}[{at}]" for at in range(index)]
    for other in run.steps:
        if any(ids.is_within(other, outer) for outer in earlier):
            found[other] = outcome(run, other)
    return found


def outcome(run, id):
    ending = run.steps[id].ending
    text = (ending.handoff and ending.handoff.text) or (ending.error and ending.error.message)
    return ending.status, ending.route, text


def work_of(sim, id):
    """Hash all that the step which was just claimed could depend on."""
    spec, values = sim.run.flow.step(id), {"input": sim.run.started.input.value, **sim.seen}
    if isinstance(spec, PromptStep):
        work = render_prompt(spec, values)
    else:
        work = [spec.run, [resolve_text(name, given, values) for name, given in spec.env.items()]]
    before = sorted(results_before(sim.run, id).items())
    return sha256(json.dumps([id, work, before]).encode()).hexdigest()


def run_to_end(sim):
    while sim.due:
        sim.after(runs.claim(id := sim.due[0]))
        work = work_of(sim, id)
        if work[0] in "01":
            error = runs.Failure(code="STEP_FAILED", message=work)
            sim.after(runs.report(id, "failed", error=error))
            continue
        spec = sim.run.flow.step(id)
        handoff = spec.output.handoff and as_content({"pass": work[1] < "8", "work": work})
        code = int(work[2] < "4" and bool(getattr(spec, "on_exit", None)))
        sim.after(runs.report(id, handoff=handoff, exit_code=code))
    assert sim.facts.status == "succeeded"
    return sim


def outcomes(sim):
    return {id: outcome(sim.run, id) for id in sim.run.steps}


def check(seed):
    """Give counts of what was kept and run, so that the test can tell that it tried both."""
    rng, counts = Random(seed), Counter()
    steps, value = random_steps(rng), random_input(rng)
    steps["start"] = {"kind": "script", "run": "go", "depends_on": [], "on_fail": "continue"}
    parent = run_to_end(given_input(value, **defined(steps)))
    for edits_flow in rng.sample([True, False], 2):
        if edits_flow:
            edit_steps(rng, steps)
        else:
            value = edit_input(rng, value)
        fresh = run_to_end(given_input(value, **defined(steps)))
        fork = parent.fork("start", edits_flow and defined(steps), input=as_content(value))
        if rng.random() < 0.3:  # The next fork is of one that has not come to all that it keeps.
            parent = fork.after(runs.cancel())
            continue
        assert outcomes(run_to_end(fork)) == outcomes(fresh)
        ran = {id for id in fork.run.steps if fork.attempts(id)}
        again = {id for id in ran if parent.statuses.get(id) in RESULTS}
        assert again <= fork.facts.reruns.keys()
        assert fork.kept.isdisjoint(fork.facts.reruns)
        counts.update(kept=len(fork.kept), again=len(again - {"start"}))
        parent = fork
    return counts


def test_a_fork_ends_as_a_fresh_run_of_its_flow_and_input_would():
    total = sum(map(check, range(150)), Counter())
    assert total["kept"] > total["again"] > 100


def finished(sim):
    while sim.due:
        sim.after(runs.writes(sim.due[0], "no"))
    return sim


def reading(reference, *depends_on, **fields):
    return script(*depends_on, env={"VALUE": {"from": reference}}, **fields)


def test_a_step_runs_again_if_the_input_that_it_read_has_changed():
    steps = {
        "plan": prompt(prompt="Plan {{input.goal}}."),
        "lint": reading("input.style"),
        "gate": runs.ask("plan"),
        "ship": script("gate", "lint"),
    }
    parent = finished(given_input({"goal": "a", "style": "s"}, **steps))
    finished(parent.after(runs.answer(ok=True)))
    fork = parent.fork("ship", input=as_content({"goal": "b", "style": "s"}))
    assert (fork.due, fork.kept) == (["plan"], {"lint"})
    assert fork.facts.reruns == {
        "plan": "It reads input.goal, which has changed.",
        "gate": "It follows plan.",
        "ship": "The fork starts from it.",
    }
    assert finished(fork).asking == ["gate"]


def test_a_fork_from_one_changed_item_keeps_the_others():
    body = {"fetch": reading("item.url"), "build": reading("item.flags", "fetch")}
    items = [{"url": url, "flags": ""} for url in "abc"]
    parent = finished(given_input(items, each=each(body)))
    items[1]["flags"] = "-O2"
    assert parent.fork("each[1].build", input=as_content(items)).due == ["each[1].build"]
    items[1]["url"] = "z"
    fork = parent.fork("each[1].build", input=as_content(items))
    assert (fork.due, len(fork.kept)) == (["each[1].fetch"], 4)
    assert fork.facts.reruns == {
        "each[1].fetch": "It reads item.url, which has changed.",
        "each[1].build": "The fork starts from it.",
        "each": "Its item each[1] is not kept whole.",
    }


def test_an_item_with_another_worktree_starts_again():
    each_key = each({"a": script()}, worktree={"key": {"from": "item.key"}})
    parent = finished(given_input([{"key": "a"}, {"key": "b"}], m=each_key, z=script("m")))
    fork = parent.fork("z", input=as_content([{"key": "a", "note": 1}, {"key": "c"}]))
    assert fork.due == ["m[1].a"]
    assert fork.facts.reruns["m[1].a"] == "The worktree of its item has changed."


def test_each_step_of_a_later_iteration_is_given_a_reason():
    parent = finished(runs.given(fix=loop({"a": script(output=runs.VERDICT)}, max_iterations=2)))
    assert parent.fork("fix[0].a").facts.reruns == {
        "fix[0].a": "The fork starts from it.",
        "fix[1].a": "It follows fix[0].",
        "fix": "Its iteration fix[0] is not kept whole.",
    }


def test_a_new_default_of_the_input_is_a_change_for_a_step_that_looked_for_it():
    steps = {"a": script(env={"N": {"from": "input.n", "required": False}}), "z": script("a")}
    parent = finished(runs.given(**steps))
    edited = runs.flow_of(steps, input={"properties": {"n": {"default": 7}}}).spec
    query = runs.commands.PlanFork(
        run_id=runs.RUN_ID, step="z", flow=runs.Content.of(edited.encode())
    )
    assert parent.query(query).keepsake.reruns["a"] == "It reads input.n, which has changed."


def test_a_failure_runs_again_with_a_longer_timeout_and_a_skip_stands_through_an_edit():
    steps = {
        "slow": script(on_fail="continue", timeout=1),
        "pick": runs.branch({0: "yes", 1: "no"}),
        "yes": script(),
        "no": script(),
        "join": script("yes", "no"),
        "z": script(),
    }
    parent = runs.given(**steps).after(runs.fails("slow"), runs.succeeds("pick", exit_code=0))
    edits = {"slow": script(on_fail="continue", timeout=9), "no": step.script(run="other")}
    assert finished(parent).fork("z", steps | edits).due == ["slow", "z"]


def test_a_fork_from_a_map_that_failed_keeps_its_paid_items():
    body = {"a": prompt(output={"handoff": "x"})}
    strict = each(body, output={"handoff": "all", "schema": list[int]})
    parent = finished(given_input([0, 1], m=strict))
    assert parent.facts.error.step == "m"
    fork = parent.fork("m", {"m": each(body, output={"handoff": "all"})})
    assert (fork.facts.status, fork.handoffs) == ("succeeded", {"all": ["no", "no"]})


def test_a_fork_from_a_map_with_failed_items_runs_only_those_again():
    parent = given_input([0, 1], m=each({"a": script(), "b": script("a")}, on_fail="continue"))
    finished(parent.after(runs.succeeds("m[1].a"), runs.fails("m[1].b")))
    fork = parent.fork("m")
    assert fork.due == ["m[1].b"]
    assert fork.facts.reruns == {"m[1].b": "It failed.", "m": "The fork starts from it."}
