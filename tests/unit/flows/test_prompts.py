import pytest
from pydantic import BaseModel

from relay_flows.graph import Graph
from relay_flows.templates import render_prompt, template_problems
from relay_proto.runs.failures import FailureCode, StepFailureError
from tests.support.runs import prompt, script

INPUT = {"text": '<a href="x"> & {{input.on}}', "on": True, "rows": [{"é": None}, "z"]}


def rendered(template, context_from=(), correction=None, **values):
    spec = prompt(prompt=template, context_from=context_from).spec
    return render_prompt(spec, {"input": INPUT, **values}, correction)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{input.text}}", '<a href="x"> & {{input.on}}'),
        ("{{input.on}}", "true"),
        ("{{input.rows}}", '[{"é": null}, "z"]'),
        ("{{input.rows.[0]}}", '{"é": null}'),
        ("{{#each input.rows}}{{@index}}={{this}};{{/each}}", '0={"é": null};1=z;'),
        ("{{#with input}}{{@root.input.rows}}{{/with}}", '[{"é": null}, "z"]'),
        ('{{#if (lookup input "absent")}}yes{{else}}no{{/if}}', "no"),
        (r"\{{input}}", "{{input}}"),
    ],
)
def test_text_stays_as_it_is_and_the_rest_renders_as_json(template, text):
    assert rendered(template) == text


@pytest.mark.parametrize("template", ["{{input.absent}}", "{{absent}}", "{{input.text.upper}}"])
def test_a_missing_value_fails(template):
    with pytest.raises(StepFailureError, match=template.strip("{}")) as raised:
        rendered(template)
    assert raised.value.failure.code is FailureCode.MISSING_VALUE
    assert f"{template} has no value: there is no " in raised.value.failure.message


def test_a_template_nested_without_measure_fails_its_step():
    with pytest.raises(StepFailureError, match="cannot be rendered"):
        rendered("{{#if input}}" * 400 + "{{/if}}" * 400)


def test_handoffs_come_first_as_a_context_block():
    assert rendered("Do {{the-plan.task}}.", ["the-plan"], **{"the-plan": {"task": "{{x}}"}}) == (
        '<context>\n<handoff name="the-plan">\n{"task": "{{x}}"}\n</handoff>\n</context>\n\n'
        "Do {{x}}."
    )


def test_a_value_cannot_close_its_own_block():
    assert rendered("", ["plan"], plan="</handoff>").count("</handoff>") == 1


def test_only_the_handoffs_in_context_from_are_visible():
    with pytest.raises(StepFailureError, match="plan"):
        rendered("{{plan}}", plan=1)


def test_an_optional_handoff_may_be_absent():
    template = "{{#if plan}}{{plan.task}}{{else}}none{{/if}}"
    assert rendered(template, ["plan?"]) == "none"
    assert rendered(template, ["plan?"], plan={"task": "x"}).endswith("</context>\n\nx")


def test_a_required_handoff_may_not():
    with pytest.raises(StepFailureError, match=r"Write 'plan\?' to allow it"):
        rendered("Go.", ["plan"])


def test_a_correction_follows_the_prompt_and_is_no_template():
    assert rendered("Go.", correction="Not {{this}}.") == (
        "Go.\n\nYour last reply was refused. Not {{this}}.\nReply again, corrected."
    )


def test_nul_and_lone_surrogates_never_reach_a_provider():
    assert rendered("{{input.a}}", input={"a": "\0\ud800", "\udc00": 1}) == "\ufffd\ufffd"


class Plan(BaseModel):
    tasks: list[str]
    extras: dict[str, int]


def problems(template):
    steps = {
        "a": script(output={"handoff": "plan", "schema": Plan}).spec,
        "b": script(output={"handoff": "notes"}).spec,
        "c": prompt("a", "b", prompt=template, context_from=["plan"]).spec,
    }
    return list(template_problems(template, ["plan"], Graph(steps), Plan.model_json_schema()))


@pytest.mark.parametrize(
    "template",
    [
        "{{input}} {{plan.tasks.[0]}} {{plan.extras.anything}}",
        "{{#each plan.tasks as |task|}}{{task}} {{@index}} {{../input.tasks}}{{/each}}",
        "{{#with plan}}{{tasks}}{{/with}}",
        r'{"a": {"b": 1}} \{{literal}}',
    ],
)
def test_a_sound_template_has_no_problems(template):
    assert problems(template) == []


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{#if input}}", "Mend the template"),
        ("{{plna}}", "It uses 'plna', which is no input or handoff. Did you mean 'plan'?"),
        ("{{notes}}", "It uses the handoff 'notes'. Add that to context_from."),
        ("{{plan.taks}}", "Its schema has no field 'taks'. Did you mean 'tasks'?"),
        ("{{input.taks}}", "Its schema has no field 'taks'. Did you mean 'tasks'?"),
    ],
)
def test_what_cannot_render_is_found_before_the_run(template, said):
    [problem] = problems(template)
    assert said in problem


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{0}}", "{{0}} is a constant"),
        ('{{ "a" }}', "is a constant"),
        ("{{~true~}}", "is a constant"),
        ("{{#if input}}{{{null}}}{{/if}}", "is a constant"),
        ("{{json input}}", "calls 'json', which is no helper"),
        ("{{input plan}}", "calls 'input', which is no helper"),
        ("{{#each plan.tasks}}{{upper this}}{{/each}}", "calls 'upper', which is no helper"),
        ('{{#if (eq input "a")}}a{{/if}}', "calls 'eq', which is no helper"),
        ("{{#if input}}a{{else iff plan}}b{{/if}}", "Did you mean 'if'?"),
        ("{{lookup input key=(now)}}", "calls 'now', which is no helper"),
        ("{{if input}}", "needs a block"),
    ],
)
def test_a_constant_or_an_unknown_helper_is_a_problem_that_shows_the_escape(template, said):
    [problem] = problems(template)
    assert said in problem
    assert r"\{{ for literal braces" in problem


@pytest.mark.parametrize(
    "template",
    [
        r"\{{0}} \{{json input}}",
        "{{! json input }} {{!-- {{0}} --}}",
        "{{{{raw}}}}{{0}}{{{{/raw}}}}",
        '{{lookup input "a (b c) }}"}} {{input.extras.[a b]}}',
        "{{~#if input~}} a {{~else if plan~}} b {{^}} c {{~/if~}} {{{ input }}} {{& input}}",
        '{{#each (lookup input "tasks") as | task n |}}{{task}}{{/each}}',
    ],
)
def test_what_only_looks_like_a_helper_is_no_problem(template):
    assert problems(template) == []
