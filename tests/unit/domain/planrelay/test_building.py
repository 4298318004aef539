"""A contract's flow, run in this process on real repositories."""

import json

import pytest

from relay import create_orchestrator
from relay.testing import InvocationResponse, MockProvider
from relay_domain.planrelay import views
from relay_domain.planrelay.build_flow import compile_build
from relay_harness.providers.registry import ProviderRegistry
from relay_proto.planrelay.values import Pilot
from tests.support.planrelay import OWNER, A, agreed, contract, task
from tests.support.repositories import git, new_repository


def agent(done=True, writes=None, commits=False):
    def respond(request, context):
        if writes:
            (context.cwd / writes).write_text("code")
        if commits:
            git(context.cwd, "add", "--all")
            git(context.cwd, "commit", "-m", "Its own")
        return InvocationResponse(text=json.dumps({"done": done, "report": "The $(report)."}))

    return respond


@pytest.fixture
def repo(tmp_path):
    return new_repository(tmp_path / "api", {"app.py": ""})


async def build(repo, second):
    """Two tasks in one repository, of which the first is built. Gives the run and its commits."""
    table = agreed(contract(tasks=[task("T1"), task("T2", depends_on=["T1"])]))
    table.authorize(implement=True)
    pilots = {A: Pilot(cli="claude", cwd=str(repo))}
    built = compile_build(table.view, views.contract(table.state, OWNER).contract, pilots)
    responses = {"build-task1_T1": agent(writes="one.py"), "build-task2_T2": second}
    providers = ProviderRegistry()
    providers.register(MockProvider(responses, name="claude"))
    orchestrator = create_orchestrator(providers=providers, run_dir=repo.parent / "runs")
    run = await orchestrator.run(built.flow, built.input, cwd=repo)
    return run, git(repo, "log", "--format=%s", "--branches=relay/*", "^main").split("\n")


@pytest.mark.parametrize(
    ("second", "said"),
    [
        (agent(), "changed no file"),
        (agent(done=False), "could not build"),
        (agent(done=False, writes="half.py"), "could not build"),
    ],
)
async def test_a_task_that_was_not_built_fails_and_is_not_committed(repo, second, said):
    run, commits = await build(repo, second)
    assert (run.status, commits) == ("failed", ["Do T1"])
    for words in (said, "The $(report).", f"relay fork {run.run_id} --from build-task2_T2"):
        assert words in run.error.message


async def test_work_that_the_agent_committed_itself_counts(repo):
    run, commits = await build(repo, agent(writes="two.py", commits=True))
    assert (run.status, commits) == ("succeeded", ["Do T2", "Its own", "Do T1"])
