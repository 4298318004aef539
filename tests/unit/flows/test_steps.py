"""What the constructors accept, and how they refuse the rest."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import BaseModel

from relay_flows import step
from relay_flows.compiled import read_flow
from relay_flows.definition import FlowFields, define_flow
from relay_proto.errors import FlowDefinitionError
from tests.support.runs import UNTIL, branch, parallel, prompt, script


class Plan(BaseModel):
    tasks: list[str]


def faults(make, *arguments, **fields):
    with pytest.raises(FlowDefinitionError) as refusal:
        make(*arguments, **fields)
    return [str(fault) for fault in refusal.value.faults]


def test_a_command_is_split_as_a_shell_would_but_not_expanded():
    assert step.script(run="echo 'a b' $HOME").spec.run == ("echo", "a b", "$HOME")


def test_a_path_is_accepted_wherever_one_is_meant():
    path = Path("my dir/x")
    spec = prompt(
        prompt=None, prompt_file=path, cwd=path, env={"P": path}, output={"artifact": path}
    ).spec
    assert {spec.prompt_file, spec.cwd, spec.env["P"], spec.output.artifact} == {"my dir/x"}
    assert step.script(run=["cat", path]).spec.run == ("cat", "my dir/x")
    assert step.script(run=path).spec.run == ("my dir/x",)


def test_a_timeout_is_seconds_or_a_timedelta():
    assert script(timeout=timedelta(minutes=2)).spec.timeout == script(timeout=120).spec.timeout


def test_exit_codes_are_numbers_or_strings():
    spec = branch({0: "a", "01": "b", 255: "c", "default": "d"}).spec
    assert [spec.after_exit(code) for code in (0, 1, 255, 2)] == ["a", "b", "c", "d"]


def test_only_a_prompt_with_a_schema_is_retried_by_default():
    output = {"handoff": "plan", "schema": Plan}
    steps = prompt(output=output), prompt(output=output, max_retries=0), script(output=output)
    assert [made.spec.retries for made in (*steps, prompt())] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("make", "fields", "said"),
    [
        (step.terminal, {"depends_on": "a"}, "depends_on: Give a list, such as ['a']."),
        (step.parallel, {"branches": "a"}, "branches: Give a list, such as ['a']."),
        (prompt, {"context_from": "a"}, "context_from: Give a list, such as ['a']."),
        (prompt, {"tools": "Read, Grep"}, "tools: Give a list, such as ['Read', 'Grep']."),
        (prompt, {"provider": "a/b"}, "provider: Use up to 64 of A-Z"),
        (step.map, {"over": [1], "body": {"a": step.wait(seconds=1)}}, "over: Give a reference"),
        (script, {"dependsOn": []}, "dependsOn: Unknown field. Did you mean 'depends_on'?"),
        (script, {"output": "a"}, "output: Input should be an object with named fields"),
        (script, {"output": {"handof": "a"}}, "Unknown field. Did you mean 'handoff'?"),
        (script, {"output": {"schema": Plan}}, "A schema needs a 'handoff' or an 'artifact'"),
        (script, {"env": {"X": {"from": "plan.a"}}}, "env.X.from: 'plan.a' is not a reference"),
        (script, {"env": {"A=B": "c"}}, "cannot name an environment variable"),
        (script, {"cwd": "../up"}, "cwd: Use a folder below the run's directory"),
        (script, {"on_exit": {256: "a"}}, "256 is not an exit code"),
        (step.script, {"run": ""}, "run: Name the program to run."),
        (step.script, {"run": "echo 'a"}, "run: No closing quotation."),
        (step.script, {"run": {"ls", "-l"}}, "run: A set has no order."),
        (step.script, {"run": ["a\0"]}, "holds NUL"),
        (step.prompt, {}, "Give exactly one of 'prompt' and 'prompt_file'."),
        (prompt, {"prompt_file": "a.md"}, "Give exactly one of 'prompt' and 'prompt_file'."),
        (step.branch, {"run": "ls"}, "on_exit: Field required"),
        (branch, {"on_exit": {0: "a"}, "output": {"handoff": "a"}}, "A branch has no output."),
        (step.parallel, {"branches": ["a"], "on_all_complete": "abort"}, "a terminal step"),
        (step.terminal, {"exit_code": 256}, "less than or equal to 255"),
    ],
)
def test_a_mistake_is_named(make, fields, said):
    [fault] = faults(make, **fields)
    assert said in fault


@pytest.mark.parametrize("path", ["../x", "a/../../x", "/etc/x", "", ".", "a\nb"])
def test_an_artifact_stays_in_the_runs_folder(path):
    [fault] = faults(script, output={"artifact": path})
    assert fault.startswith(f"output.artifact: {path!r} must stay in the run's folder.")


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"type": "text"}, "Not a JSON Schema, at $.type"),
        ({"pattern": "("}, "is not a 'regex'"),
        ({"$ref": "other.json"}, "is not in this schema"),
        ({"$schema": 7}, "'$schema' must be a string"),
        ({"title": "\ud800"}, "Not a JSON Schema"),
        ({"topic": str}, "Not a JSON Schema"),
        ({"topic": "string"}, "it would allow anything"),
        ("str", "is not a schema"),
        (Plan(tasks=[]), "is not a schema"),
        ([Plan], "is not a schema"),
        (lambda plan: plan, "is not a schema"),
    ],
)
def test_a_bad_schema_is_refused(schema, said):
    [fault] = faults(script, output={"handoff": "a", "schema": schema})
    assert fault.startswith("output.schema: ")
    assert said in fault


def test_a_step_lists_every_fault_at_once():
    found = faults(parallel, "a b", "c", on_fail=None, retries=1)
    paths = sorted(fault.partition(":")[0] for fault in found)
    assert paths == ["branches.0", "on_fail", "retries"]


@pytest.mark.parametrize("make", [define_flow, step.script, step.terminal])
def test_arguments_with_no_name_are_refused(make):
    assert any("Give each argument by name" in fault for fault in faults(make, {"run": "ls"}))


ODD_VALUES = [
    *(None, True, -1, 1.5, float("nan"), 10**400, "", "a", "\ud800", "\0", b"\xff", Path("a")),
    *(
        [],
        ["a"],
        [None],
        [["a"]],
        [script()],
        {"a"},
        {},
        {1: 2},
        {"a": None},
        {"a": {}},
        {None: "a"},
    ),
    *({"schema": 1}, {"handoff": ["a"]}, script(), Plan, object(), print, timedelta(0)),
]


@pytest.mark.parametrize(
    ("make", "names", "valid"),
    [
        (step.prompt, step.PromptFields, {"prompt": "Go."}),
        (step.script, step.ScriptFields, {"run": "ls"}),
        (step.branch, step.BranchFields, {"run": "ls", "on_exit": {0: "a"}}),
        (step.parallel, step.ParallelFields, {"branches": ["a"]}),
        (step.terminal, step.TerminalFields, {}),
        (
            step.loop,
            step.LoopFields,
            {"body": {"a": script()}, "until": UNTIL, "max_iterations": 1},
        ),
        (step.map, step.MapFields, {"body": {"a": script()}, "over": "input"}),
        (step.ask, step.AskFields, {"questions": "input"}),
        (step.wait, step.WaitFields, {"seconds": 1}),
        (define_flow, FlowFields, {"name": "f", "version": "1", "steps": {"a": script()}}),
    ],
)
def test_any_value_of_any_argument_is_refused_cleanly_or_can_travel(make, names, valid):
    for name in names.__annotations__:
        for value in ODD_VALUES:
            made = None
            with suppress(FlowDefinitionError):
                made = make(**valid | {name: value})
            if made and make is define_flow:
                assert read_flow(made.spec.encode()).spec == made.spec, (name, value)
            elif made:
                assert made.spec.model_validate_json(made.spec.encode()) == made.spec, (name, value)
