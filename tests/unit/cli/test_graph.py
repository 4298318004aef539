from relay import define_flow, step
from relay_cli.commands.runs.graph import flowchart
from relay_flows.graph import Graph


def drawn(steps):
    flow = define_flow(name="sample", version="1", steps=steps)
    return flowchart(Graph(flow.spec.steps)).splitlines()[1:]


def script(**fields):
    return step.script(run="true", **fields)


def test_routes_are_labelled_and_dependencies_are_not():
    steps = {
        "a": step.branch(run="true", on_exit={0: "continue", 1: "b", "default": "b"}, on_fail="b"),
        "b": step.terminal(),
        "c": script(depends_on=["a"]),
    }
    assert drawn(steps) == [
        '    n1{"a: branch"}',
        '    n2(["b: terminal"])',
        '    n3["c: script"]',
        '    n1 -.->|"exit 1, exit default, fail"| n2',
        "    n1 --> n3",
    ]


def test_a_parallel_step_is_a_fork_and_a_join():
    steps = {"p": step.parallel(branches=["a"], on_all_complete="b"), "a": script(), "b": script()}
    assert drawn(steps) == [
        '    n1{{"p: parallel"}}',
        '    n2{{"p: join"}}',
        '    n3["a: script"]',
        '    n4["b: script"]',
        "    n1 --> n3",
        '    n2 -.->|"all complete"| n4',
        "    n3 --> n2",
    ]


def test_bodies_are_subgraphs_and_no_name_or_value_is_syntax():
    inner = step.map(over="input", body={"end": script(), "__é__": script(depends_on=["end"])})
    body = {"subgraph": inner, "w": script(output={"handoff": "h"})}
    loop = step.loop(body=body, until={"from": "handoff.h", "equals": "<b>]"}, max_iterations=2)
    assert drawn({"end": loop}) == [
        '    subgraph n1 ["end: loop until handoff.h is #34;#60;b#62;#93;#34;, at most 2"]',
        '        subgraph n1_1 ["subgraph: map over input"]',
        '            n1_1_1["end: script"]',
        '            n1_1_2["#95;#95;#233;#95;#95;: script"]',
        "            n1_1_1 --> n1_1_2",
        "        end",
        '        n1_2["w: script"]',
        "    end",
    ]


def test_what_mermaid_looks_for_inside_quotes_is_escaped():
    until = {"from": "handoff.h", "equals": "direction TB style:"}
    loop = step.loop(body={"w": script(output={"handoff": "h"})}, until=until, max_iterations=2)
    assert "#34;direction#32;TB style#58;#34;" in drawn({"l": loop})[0]
