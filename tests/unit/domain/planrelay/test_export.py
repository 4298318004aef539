"""A contract as Markdown, as JSON, and as a flow."""

import random

import pytest
from markdown_it import MarkdownIt

from relay_domain.planrelay import export, views
from relay_domain.planrelay.build_flow import compile_build
from relay_flows.graph import Graph
from relay_proto.planrelay import commands
from relay_proto.planrelay.values import Pilot
from tests.support.planrelay import (
    MODERATED,
    MODERATOR,
    OWNER,
    SETUP,
    A,
    B,
    agreed,
    contract,
    drafting,
    interface,
    refused,
    task,
)

PILOTS = {A: Pilot(cli="claude", cwd="/api", model="opus"), B: Pilot(cli="codex", cwd="/web")}


def parts(table):
    return table.view, views.contract(table.state, OWNER).contract


def built(draft, pilots=PILOTS, **setup):
    table = agreed(draft, **setup)
    table.authorize(implement=True)
    return compile_build(*parts(table), pilots)


def test_the_markdown_has_all_of_the_contract():
    draft = contract(
        interfaces=[interface({"type": "object"}, {"next_cursor": None})], risks=["Lag."]
    )
    text = export.as_markdown(*parts(agreed(draft)), None)
    assert [line for line in text.split("\n") if line.startswith("#")] == [
        *("# Page the orders", "## Summary", "## Decisions", "## Interfaces", "### I1"),
        *("## Tasks", "## Risks", "## Requirements"),
    ]
    for part in ("Offsets skip rows.", '"next_cursor": null', "after T1", "- [ ] It pages."):
        assert part in text
    assert "Agreed by Backend (shop-api) and Web (shop-web). Authorized: nothing yet." in text


def test_a_draft_is_never_exported_as_agreed():
    table = drafting()
    table.propose()
    assert "**Not agreed.**" in export.as_markdown(*parts(table), None)
    assert export.as_json(*parts(table), None)["status"] == "drafting"


def test_a_repositorys_part_has_its_own_tasks_and_those_that_they_wait_for():
    whole = parts(agreed())
    api, web = (export.as_json(*whole, repo) for repo in ("shop-api", "shop-web"))
    assert [
        [t["id"] for t in one[key]] for one in (api, web) for key in ("tasks", "waits_for")
    ] == [*(["T1"], [], ["T2"], ["T1"])]
    assert "T2" not in export.as_markdown(*whole, "shop-api")
    assert "'shop-web'" in refused("NOT_FOUND", export.as_json, *whole, "shopweb").message


@pytest.mark.parametrize(
    "hostile",
    [
        "<script>x</script> <img src=x> <http://a.example> &amp; \\",
        "![i](http://a.example) [l](x) *a* _b_ ` ~~d~~ snake_case",
        "x\n# Heading\n1. # Heading\n> quote\n---\n===\n[r]: http://a.example\n| a |\n|---|",
    ],
)
def test_what_anyone_wrote_stays_text_in_the_markdown(hostile):
    def rendered(text):
        draft = contract(
            summary=text,
            decisions=[{"id": "D1", "text": text, "rationale": text}],
            interfaces=[interface({}, text) | {"description": text, "provider": text}],
            tasks=[task("T1", title=text, acceptance=[text])],
            risks=[text],
        )
        table = agreed(draft, title=text, agent_b=SETUP[B] | {"name": text[:80]})
        return MarkdownIt("js-default", {"html": True}).parse(
            export.as_markdown(*parts(table), None)
        )

    def markup(tokens):
        flat = [nested for token in tokens for nested in (token, *(token.children or ()))]
        return [token.type for token in flat if token.type not in ("text", "hardbreak")]

    tokens = rendered(hostile)
    assert markup(tokens) == markup(rendered("plain"))
    shown = "".join(child.content for token in tokens for child in token.children or ())
    assert hostile.split("\n")[-1] in shown


def tokens_with(text):
    """`text` stands in seven places of the contract."""
    draft = contract(
        summary=text,
        decisions=[{"id": "D1", "text": text, "rationale": text}],
        interfaces=[{"id": "I1", "description": text}],
        tasks=[task("T1", title=text, acceptance=[text])],
        risks=[text],
    )
    exported = export.as_markdown(*parts(agreed(draft)), None)
    assert "\x1b" not in exported
    tokens = MarkdownIt("js-default", {"html": True}).parse(exported)
    return [nested for token in tokens for nested in (token, *(token.children or ()))]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("if x:\n    y()", "if x:\n    y()\n"),
        ('Like:\n\n{\n\t"a": 1,\n\n\t"b": 2\n}\n\nSo.', '{\n\t"a": 1,\n\n\t"b": 2\n}\n'),
        ("Run:\n```sh\n# all\nls *\n```\nThen stop.", "# all\nls *\n"),
        ("~~~\n```\n# Heading", "```\n# Heading\n"),
        ("Send `List<a_b> *[0]\\` back.", "List<a_b> *[0]\\"),
        ("`` a`b ``", "a`b"),
    ],
)
def test_code_keeps_its_meaning_wherever_it_stands(text, code):
    found = [token for token in tokens_with(text) if token.type in ("fence", "code_inline")]
    assert [token.content for token in found].count(code) == 7


def test_no_mix_of_code_and_markup_forges_anything():
    def markup(text):
        harmless = ("text", "hardbreak", "fence", "code_inline", "inline", "paragraph")
        return [token.type for token in tokens_with(text) if not token.type.startswith(harmless)]

    pieces = [*"`\\\t |*", *"\n" * 4, "``", "```", "~~~", "    ", "# h", "1. ", "- ", "===", "> "]
    pieces += ["<b>", "[l](x)", "[r]: x", "\x1b[0m", "a", "\u2028", "\u00a0"]
    chance, expected = random.Random(0), markup("plain")
    for _ in range(150):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 14))) + "z"
        assert markup(text) == expected, text


def test_tasks_are_built_in_dependency_order_and_one_at_a_time_in_each_repository():
    tasks = [task("late", depends_on=["w 2"]), task("w1", B), task("w 2", B), task("early")]
    spec = built(contract(tasks=tasks)).flow.spec
    builds = {name: step for name, step in spec.steps.items() if name.startswith("build")}
    assert {name: step.depends_on for name, step in builds.items()} == {
        "build-task1_w_2": ("check-agent_a", "check-agent_b"),
        "build-task2_w1": ("commit-task1_w_2",),
        "build-task3_early": ("check-agent_a", "check-agent_b"),
        "build-task4_late": ("commit-task3_early", "commit-task1_w_2"),
    }
    assert [(s.provider, s.model, s.worktree.repo) for s in builds.values()] == [
        *[("codex", None, "/web")] * 2,
        *[("claude", "opus", "/api")] * 2,
    ]
    assert {step.permission_mode for step in builds.values()} == {"edit"}
    assert len(Graph(spec.steps).order) == 10


def test_what_agents_wrote_is_the_flows_input_and_no_part_of_a_template_or_a_command():
    build = built(contract(tasks=[task("T1", title="{{#each}} $(HOSTILE)")]))
    assert b"HOSTILE" not in build.flow.spec.encode()
    assert build.input["tasks"]["task1_T1"]["title"] == "{{#each}} $(HOSTILE)"


def test_the_builders_get_the_owners_notes_even_those_after_the_agreement():
    table = agreed(**MODERATED)
    for by, text in ((OWNER, "Keep v1."), (MODERATOR, "Hm."), (OWNER, "No new packages.")):
        table.send(commands.PostNote, by, text=text)
    table.authorize(implement=True)
    build = compile_build(*parts(table), PILOTS)
    assert build.input["notes"] == "Keep v1.\n\nNo new packages."
    assert "{{input.notes}}" in build.flow.spec.steps["build-task1_T1"].prompt


def test_the_same_contract_and_agents_name_the_same_run():
    others = PILOTS | {B: Pilot(cli="gemini", cwd="/web")}
    ids = [
        built(contract()),
        built(contract()),
        built(contract(risks=["R."])),
        built(contract(), others),
    ]
    assert [build.run_id == ids[0].run_id for build in ids] == [True, True, False, False]


def test_nothing_is_built_without_the_flag_an_agent_or_a_task():
    assert (
        "--implement" in refused("NOT_AUTHORIZED", compile_build, *parts(agreed()), PILOTS).message
    )
    [fault] = refused("INVALID_REQUEST", built, contract(), {A: PILOTS[A]}).faults
    assert "--agent-b claude:" in fault.message
    assert "no tasks" in refused("INVALID_REQUEST", built, contract(tasks=[])).message
