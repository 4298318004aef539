"""What a provider is given for a step's `agents`, or why it is never called."""

import pytest

from relay import FailureCode, ProviderRegistry, create_orchestrator, define_flow, step
from relay.testing import InvocationResponse, MockProvider
from relay_harness.providers.base import Subagent
from relay_harness.steps.attempts.subagents import resolve_subagents
from relay_proto.runs.step_options import AgentDefinition
from tests.support.repositories import git, new_repository

BASE = """\
---
name: other
description: Reviews: strictly.
model: sonnet
tools: Read, Grep
skills: style, tests
---
Be strict,
and brief.
"""
INHERITED = Subagent(
    name="a",
    description="Reviews: strictly.",
    model="sonnet",
    tools=("Read", "Grep"),
    skills=("style", "tests"),
    system_prompt="Be strict,\nand brief.",
)
EXTENDS = {"name": "a", "extends": "base"}


class Team:
    def __init__(self, folder):
        self.folder, self.requests = folder, []
        for name in ("flow", "project/part"):
            (folder / name).mkdir(parents=True)

    def write(self, where, content=BASE, name="base"):
        path = self.folder / where / f".claude/agents/{name}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    async def run(self, agents, input=None, plan="echo {}", **fields):
        def answer(request, _):
            self.requests.append(request)
            return InvocationResponse(text="done")

        steps = {
            "plan": step.script(run=plan, output={"handoff": "plan"}, on_fail="continue"),
            "work": step.prompt(
                prompt="Go.", agents=agents, depends_on=["plan"], max_retries=2, **fields
            ),
        }
        providers = ProviderRegistry()
        providers.register(MockProvider({"work": answer}))
        return await create_orchestrator(providers=providers, run_dir=self.folder / "runs").run(
            define_flow(name="team", version="1", input={"type": "object"}, steps=steps),
            input,
            flow_dir=self.folder / "flow",
            cwd=self.folder / "project",
            flag_provider="mock",
        )

    async def agents(self, *args, **options):
        assert (await self.run(*args, **options)).error is None
        return self.requests.pop().agents

    async def refusal(self, reason, *args, **options):
        result = await self.run(*args, **options)
        error = result.error
        assert (error.code, error.reason) == (FailureCode.AGENTS_RESOLUTION, reason)
        assert (error.step, result.steps["work"].attempts) == ("work", 1)
        assert (self.requests, result.cost_usd, result.models) == ([], 0, {})
        return error.message


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


async def test_inline_agents_reach_the_provider_in_order(team):
    given = [INHERITED.model_dump(exclude_unset=True), {"name": "b"}]
    assert await team.agents(given) == (INHERITED, Subagent(name="b"))


@pytest.mark.parametrize("source", ["handoff.plan.team", {"from": "input.teams.0"}])
async def test_agents_come_from_a_handoff_or_the_input_and_may_extend_a_file(team, source):
    team.write("flow")
    plan = ["echo", '{"team": [{"name": "a", "extends": "base", "skills_merge": null}]}']
    assert await team.agents(source, {"teams": [[EXTENDS]]}, plan) == (INHERITED,)


@pytest.mark.parametrize(
    ("reference", "plan"),
    [("handoff.plan", "false"), ("handoff.plan.team", "echo {}"), ("input.team", "echo {}")],
)
async def test_an_absent_handoff_or_path_fails_only_if_it_is_required(team, reference, plan):
    assert await team.agents({"from": reference, "required": False}, plan=plan) == ()
    message = await team.refusal("handoff-missing", {"from": reference}, plan=plan)
    assert f"agents needs {reference}." in message


async def test_null_is_no_agents_if_they_are_optional(team):
    assert await team.agents({"from": "input.team", "required": False}, {"team": None}) == ()


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (None, "must be a list of agent definitions, and is null."),
        ({"members": []}, "Did you mean input.team.members?"),
        (["a"], "input.team.0: Give an object"),
        ([{"name": "a"}, {}], "input.team.1.name: Field required"),
        ([{"name": "a", "systemPrompt": ""}], "Did you mean 'system_prompt'?"),
        ([{"name": "a", "permissionMode": "bypassPermissions"}], "permissionMode: Unknown field."),
    ],
)
async def test_a_value_of_the_wrong_shape_is_refused_with_its_place(team, value, said):
    assert said in await team.refusal("handoff-shape-invalid", "input.team", {"team": value})


async def test_two_agents_cannot_share_a_name(team):
    twins = [{"name": "a"}, {"name": "b"}, {"name": "a"}]
    assert "'a'" in await team.refusal("duplicate-name", twins)
    assert "'a'" in await team.refusal("duplicate-name", "input.team", {"team": twins})


@pytest.mark.parametrize(
    ("own", "changed"),
    [
        ({"system_prompt": "Mine", "model": "haiku"}, None),
        ({"tools": (), "skills": ()}, None),
        ({"skills": ("docs",)}, None),
        ({"skills_merge": "append"}, {}),
        (
            {"skills": ["docs", "style"], "skills_merge": "append"},
            {"skills": ("style", "tests", "docs")},
        ),
    ],
)
async def test_an_agents_own_fields_replace_the_files_and_skills_can_be_added(team, own, changed):
    team.write("flow")
    expected = INHERITED.model_copy(update=own if changed is None else changed)
    assert await team.agents([EXTENDS | own]) == (expected,)


async def test_the_flows_folder_comes_first_then_the_steps_directory_then_the_runs(team):
    (team.folder / "flow/.gitignore").write_text(".claude/")
    for where in ("project", "project/part", "flow"):
        team.write(where, where, "review/base")
        [agent] = await team.agents([{"name": "a", "extends": "review/base"}], cwd="part")
        assert agent.system_prompt == where


async def test_a_bom_and_crlf_change_nothing(team):
    team.write("project", "\ufeff" + BASE.replace("\n", "\r\n"))
    assert await team.agents([EXTENDS]) == (INHERITED,)


@pytest.mark.parametrize("name", ["bass", "base.md"])
async def test_a_base_that_is_not_there_is_named_with_the_nearest(team, name):
    team.write("project")
    message = await team.refusal("extends-not-found", [{"name": "a", "extends": name}])
    assert f".claude/agents/{name}.md is not in the flow's folder or in {team.folder}" in message
    assert message.endswith("Did you mean 'base'?")


async def test_extends_reads_no_file_outside_the_agents_folder(team):
    team.write("project")
    (team.folder / "project/notes.md").write_text("Private")
    for name in ("../../notes", str(team.folder / "project/notes")[-128:], "𝔞" * 128):
        await team.refusal("extends-not-found", [{"name": "a", "extends": name}])


async def test_a_file_that_cannot_be_read_is_named_where_its_author_keeps_it(team):
    path = team.write("project", "---\r\nname: a\r\ntools: [Read\r\n---\r\n")
    assert f"{path}, line 3:" in await team.refusal("frontmatter-parse-error", [EXTENDS])
    team.write("flow", BASE.encode("utf-16"))
    message = await team.refusal("frontmatter-parse-error", [EXTENDS])
    assert message.startswith(".claude/agents/base.md in the flow's folder is not UTF-8")


def test_a_files_disallowed_tools_hold_unless_the_definition_lists_its_own(team):
    team.write("flow", "---\ndisallowedTools: Write, Bash\n---")
    given = [AgentDefinition(name="a", extends="base")]
    given += [AgentDefinition(name="b", extends="base", tools=["Bash"])]
    agents = resolve_subagents(given, {}, team.folder / "flow", [])
    assert [agent.disallowed_tools for agent in agents] == [("Write", "Bash"), ()]


async def test_a_mended_file_counts_on_resume_or_in_a_fork_by_where_it_lies(tmp_path):
    team, providers = Team(tmp_path), ProviderRegistry()
    providers.register(MockProvider({"work": InvocationResponse(text="done")}))
    orchestrator = create_orchestrator(providers=providers, run_dir=tmp_path / "runs")
    steps = {"work": step.prompt(prompt="Go.", agents=[EXTENDS])}
    flow, folder = define_flow(name="team", version="1", steps=steps), tmp_path / "flow"
    run = await orchestrator.run(
        flow, flow_dir=folder, cwd=tmp_path / "project", flag_provider="mock"
    )
    team.write("flow")
    assert (await orchestrator.resume(run.run_id)).error.reason == "extends-not-found"
    fork = await orchestrator.fork(run.run_id, "work", flow=flow, flow_dir=folder)
    team.write("project")
    assert (fork.status, (await orchestrator.resume(run.run_id)).status) == ("succeeded",) * 2


async def test_a_step_is_skipped_with_the_writer_of_its_agents(tmp_path):
    steps = {
        "choose": step.branch(run="true", on_exit={0: "continue", 1: "plan"}),
        "plan": step.script(run="echo []", output={"handoff": "plan"}),
        "work": step.prompt(prompt="Go.", agents="handoff.plan", depends_on=["choose", "plan"]),
    }
    flow = define_flow(name="team", version="1", steps=steps)
    run = await create_orchestrator(run_dir=tmp_path).run(flow, flag_provider="scripted")
    assert (run.status, run.steps["work"].status) == ("succeeded", "skipped")


@pytest.mark.parametrize("place", ["repo/web", "worktree/web"])
def test_an_agent_file_is_found_at_the_repositorys_root(tmp_path, place):
    repo = new_repository(tmp_path / "repo", {"web/a": ""})
    git(repo, "worktree", "add", tmp_path / "worktree")
    Team(tmp_path).write("repo")
    definitions = [AgentDefinition(**EXTENDS)]
    found = resolve_subagents(definitions, {}, tmp_path / "flow", [tmp_path / place])
    assert found == (INHERITED,)
