"""Which parts of the input and the item a template reads. The renderer is the judge."""

import pytest

from relay_flows.references import paths_read
from relay_flows.templates import render_template
from tests.support.runs import flow_of, prompt

VALUES = {"input": {"a": "1", "b-c": "2", "list": ["3"], "no": []}, "item": {"x": "4", "y": "5"}}
EDITS = {"a": "9", "b-c": "9", "list": ["9", "9"], "no": ["9"], "x": "9", "y": "9"}
ALL = set(EDITS)


def fields_said_to_be_read(template):
    step = flow_of({"a": prompt()}).spec.steps["a"].model_copy(update={"prompt": template})
    read = set()
    for name, path in paths_read(step):
        read |= set(path[:1] or VALUES[name])
    return read


def fields_that_change_the_text(template):
    def text(edit):
        edited = {n: {k: edit.get(k, v) for k, v in value.items()} for n, value in VALUES.items()}
        return render_template(template, edited)

    return {name for name, value in EDITS.items() if text({name: value}) != text({})}


@pytest.mark.parametrize(
    ("template", "read"),
    [
        ("The input and the item are words here. {{! input.a }}", set()),
        ("{{input.a}} {{{ item.x }}} {{~input/b-c~}}", {"a", "x", "b-c"}),
        ("{{item}}", {"x", "y"}),
        ("{{input.list.[0]}}", {"list"}),
        ("{{this.input.a}} {{@root.item.y}} {{./item.x}}", {"a", "x", "y"}),
        ("{{#each input.list}}{{@index}} {{this}} {{.}} {{../item.x}}{{/each}}", {"list", "x"}),
        ("{{#each input.list}}{{#if this}}{{this}}{{/if}}{{/each}}", {"list"}),
        ("{{#with item as |it|}}{{it.x}}{{/with}}", {"x", "y"}),
        ('{{#if (lookup item "x")}}{{input.a}}{{else}}{{input.b-c}}{{/if}}', ALL - {"list", "no"}),
        ("{{[item].[x]}}", {"x", "y"}),
        ("{{this}}", ALL),
        ("{{#if input.a}}{{.}}{{/if}}", ALL),
        ("{{#each input.list}}{{@root}}{{/each}}", ALL),
        ("{{#each input.list}}{{../this}}{{/each}}", ALL),
        ("{{#each input.no}}{{else}}{{this}}{{/each}}", ALL),
        ("{{#each input.list}}{{/each}}{{this}}", ALL),
    ],
)
def test_every_field_that_changes_a_prompt_counts_as_read(template, read):
    assert fields_that_change_the_text(template) <= fields_said_to_be_read(template) == read
