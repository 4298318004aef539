"""Worktrees, with real git and no server."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from relay import InvalidRequest, ProviderRegistry, create_orchestrator, step
from relay.testing import InvocationResponse, MockProvider
from relay_harness.steps.attempts.worktrees import worktree_name
from tests.support.repositories import git, new_repository
from tests.support.stacks import eventually, flow_of, sh, write_flow

COMMIT = "git add -A && git commit -qm Work"
ODD_KEYS = [
    *("a", "A", "a b", "a/b", "a-b", "a--b", "a.b", "a..b", "a.", ".a", "a.lock", "a+making"),
    *("-f", "--", "..", "../up", "@{", "~^:?*[\\", "a\n", "\0", "é", "日本", "\ud800"),
    *("x" * 64, "x" * 65, "x" * 200, "😀" * 200),
]


@pytest.fixture
def repo(tmp_path):
    return new_repository(tmp_path / "my repo é", {"file": "committed", "pkg/inner": "inner"})


@pytest.fixture
def relay(tmp_path):
    return create_orchestrator(run_dir=tmp_path / "runs")


def folders(run):
    return {branch: Path(path) for path, branch in run.worktrees.items()}


def hook(repo, script):
    """Git runs it inside `git worktree add`, once the files are there."""
    (file := repo / ".git/hooks/post-checkout").write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    return file


def test_any_key_gives_a_valid_name_of_its_own(repo):
    names = [worktree_name("run", key) for key in [None, *ODD_KEYS]]
    assert len({name.lower() for name in names}) == len(names)
    for name in names:
        git(repo, "branch", f"relay/{name}")
        (repo / name).mkdir()
    assert worktree_name("run", "fix-login_2.x") == "run-fix-login_2.x"


async def test_a_run_works_on_its_own_branch_and_leaves_the_callers_files_alone(repo, relay):
    (repo / "file").write_text("not committed")
    flow = flow_of(
        edit=sh(f"test $(cat file) = committed && echo new > file && {COMMIT}"),
        tell=sh("git branch --show-current", depends_on=["edit"], output={"artifact": "branch"}),
    )
    run = await relay.run(flow, cwd=repo, worktree=True, run_id="r")
    assert Path(run.artifacts["branch"]).read_text() == "relay/r\n"
    assert (folders(run)["relay/r"] / "file").read_text() == "new\n"
    assert git(repo, "show", "relay/r:file") == "new"
    assert (repo / "file").read_text() == "not committed"
    assert git(repo, "branch", "--show-current") == "main"


async def test_a_step_with_no_worktree_never_calls_git(repo, relay):
    flow = flow_of(only=step.script(run=[sys.executable, "-c", ""]))
    run = await relay.run(flow, cwd=repo, env={"PATH": "/nowhere"})
    assert (run.status, run.worktrees) == ("succeeded", {})


@pytest.mark.parametrize("subfolder", ["pkg", "not/committed"])
async def test_a_run_from_a_subfolder_runs_in_that_subfolder(repo, tmp_path, subfolder):
    (repo / subfolder).mkdir(parents=True, exist_ok=True)
    providers = ProviderRegistry()
    providers.register(MockProvider({"ask": lambda _, c: InvocationResponse(text=str(c.cwd))}))
    flow = flow_of(
        make=sh("mkdir below"),
        ask=step.prompt(prompt="?", cwd="below", depends_on=["make"], output={"artifact": "cwd"}),
    )
    run = await create_orchestrator(providers=providers, run_dir=tmp_path / "runs").run(
        flow, cwd=repo / subfolder, worktree=True, run_id="r", flag_provider="mock"
    )
    cwd = Path(Path(run.artifacts["cwd"]).read_text())
    assert cwd == folders(run)["relay/r"] / subfolder / "below"
    assert cwd.is_dir()


async def test_items_get_one_each_which_starts_from_the_runs(repo, relay):
    work = sh(f'echo "$KEY" >> file && {COMMIT}', env={"KEY": {"from": "item"}})
    flow = flow_of(
        first=sh(f"echo first > file && {COMMIT}"),
        each=step.map(
            over="input", body={"w": work}, worktree={"key": {"from": "item"}}, depends_on=["first"]
        ),
    )
    keys = ["a", "A", "../a b", "-f"]
    run = await relay.run(flow, keys, cwd=repo, worktree=True, run_id="r")
    assert len(run.worktrees) == 5, run.error
    for key in keys:
        assert git(repo, "show", f"relay/{worktree_name('r', key)}:file") == f"first\n{key}"
    assert git(repo, "show", "relay/r:file") == "first"


async def test_parallel_steps_with_one_key_share_a_worktree_that_is_made_once(repo, relay):
    hook(repo, 'echo made >> "$(git rev-parse --git-common-dir)/count"')
    steps = {name: sh(f"test -e file && touch {name}", worktree={"key": "k"}) for name in "abcd"}
    run = await relay.run(flow_of(**steps, alone=sh("true", worktree={})), cwd=repo, run_id="r")
    assert set(folders(run)) == {"relay/r-k", "relay/r-alone"}
    assert all((folders(run)["relay/r-k"] / name).exists() for name in "abcd")
    assert (repo / ".git/count").read_text() == "made\n" * 2


async def test_one_key_in_two_repositories_is_two_worktrees(repo, relay):
    other = new_repository(repo.parent / "other", {"file": "other"})
    flow = flow_of(
        here=sh(f"echo ' here' >> file && {COMMIT}", worktree={"key": "k"}),
        there=sh(f"echo ' there' >> file && {COMMIT}", worktree={"key": "k", "repo": "../other"}),
    )
    await relay.run(flow, cwd=repo, worktree=True, run_id="r")
    assert git(repo, "show", "relay/r-k:file") == "committed here"
    assert git(other, "show", "relay/r-k:file") == "other there"


async def test_a_fork_goes_on_in_its_parents_worktree(repo, relay):
    flow = flow_of(a=sh("echo a >> notes"), b=sh("echo b >> notes", depends_on=["a"]))
    parent = await relay.run(flow, cwd=repo, worktree=True, run_id="r")
    fork = await relay.fork("r", "b")
    assert fork.worktrees == parent.worktrees
    assert (folders(fork)["relay/r"] / "notes").read_text() == "a\nb\nb\n"


@pytest.mark.parametrize("levels_up", [0, 2])
async def test_a_deleted_folder_comes_back_with_its_commits(repo, relay, levels_up):
    unplugged = repo.parent / "unplugged"
    git(repo, "worktree", "add", unplugged)
    shutil.rmtree(unplugged)
    flow = flow_of(
        a=sh(f"touch kept && {COMMIT}"), b=sh('test -e kept -a -n "$GO"', depends_on=["a"])
    )
    folder = folders(await relay.run(flow, cwd=repo, worktree=True, run_id="r"))["relay/r"]
    shutil.rmtree([folder, *folder.parents][levels_up])
    assert (await relay.resume("r", env={"GO": "1"})).status == "succeeded"
    assert str(unplugged) in git(repo, "worktree", "list")


async def test_a_folder_that_lost_its_git_file_is_not_deleted(repo, relay):
    run = await relay.run(flow_of(a=sh("rm .git; touch work; false")), cwd=repo, worktree=True)
    assert "Move the folder away" in (await relay.resume(run.run_id)).error.message
    assert [(folder / "work").exists() for folder in folders(run).values()] == [True]


async def test_one_that_a_kill_left_half_made_is_made_again(repo, relay, tmp_path):
    stuck = tmp_path / "stuck"
    stalling = hook(
        repo,
        'rm file; touch "$(git rev-parse --git-dir)/index.lock" "$(git rev-parse --git-dir)/locked"'
        f' "$(git rev-parse --git-common-dir)/refs/heads/relay/r.lock" "{stuck}"; sleep 600',
    )
    work = f"'a': step.script(run=['sh', '-c', 'echo ! >> file && {COMMIT}'])"
    program = (
        "import asyncio, sys, relay; runs, flow, repo = sys.argv[1:]; asyncio.run("
        "relay.create_orchestrator(run_dir=runs).run(flow, cwd=repo, worktree=True, run_id='r'))"
    )
    arguments = [tmp_path / "runs", write_flow(tmp_path / "flow", work), repo]
    with subprocess.Popen([sys.executable, "-c", program, *arguments]) as process:
        try:
            eventually(stuck.exists)
        finally:
            process.kill()
    stalling.unlink()
    run = await relay.resume("r")
    assert (run.status, run.error) == ("succeeded", None)
    assert git(repo, "show", "relay/r:file") == "committed!"


async def test_a_repository_makes_one_at_a_time_and_the_wait_can_time_out(repo, relay, tmp_path):
    stuck = tmp_path / "stuck"
    stalling = hook(repo, f'touch "{stuck}"; sleep 600')
    holder = asyncio.create_task(
        relay.run(flow_of(a=sh("true")), cwd=repo, worktree=True, run_id="holder")
    )
    await asyncio.to_thread(eventually, stuck.exists)
    stalling.unlink()
    waiter = await relay.run(flow_of(a=sh("true", timeout=1)), cwd=repo, worktree=True)
    assert waiter.error.code == "TIMEOUT"
    await relay.cancel("holder")
    assert (await holder).status == "cancelled"
    assert (await relay.resume("holder")).status == "succeeded"


async def test_a_branch_that_another_run_made_is_left_alone(repo, relay, tmp_path):
    flow = flow_of(a=sh(f"echo ! >> file && {COMMIT}"))
    await relay.run(flow, cwd=repo, worktree=True, run_id="r")
    elsewhere = create_orchestrator(run_dir=tmp_path / "elsewhere")
    run = await elsewhere.run(flow, cwd=repo, worktree=True, run_id="r")
    assert "The branch relay/r exists, and this run did not make it" in run.error.message
    assert git(repo, "show", "relay/r:file") == "committed!"


async def test_what_git_refuses_is_quoted(repo, relay):
    hook(repo, "echo Not today. >&2; exit 1")
    run = await relay.run(flow_of(a=sh("true")), cwd=repo, worktree=True)
    assert "Not today." in run.error.message


async def test_a_run_from_a_git_hook_still_commits_in_its_worktree(repo, relay):
    env = {"GIT_DIR": str(repo / ".git"), "GIT_INDEX_FILE": str(repo / ".git/index")}
    flow = flow_of(a=sh(f"echo new > file && {COMMIT}"))
    await relay.run(flow, cwd=repo, worktree=True, run_id="r", env=env)
    assert [git(repo, "show", f"{b}:file") for b in ("main", "relay/r")] == ["committed", "new"]
    assert git(repo, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("initialised", "said"), [(False, "needs a git repository"), (True, "has none yet")]
)
async def test_a_folder_with_no_commit_is_refused(repo, relay, tmp_path, initialised, said):
    (folder := tmp_path / "plain").mkdir()
    if initialised:
        git(folder, "init")
    with pytest.raises(InvalidRequest, match=said):
        await relay.run(flow_of(a=sh("true")), cwd=folder, worktree=True)
    assert said in (await relay.run(flow_of(a=sh("true", worktree={})), cwd=folder)).error.message


async def test_a_missing_git_is_named(repo, relay):
    with pytest.raises(InvalidRequest, match="needs git, which cannot be run"):
        await relay.run(flow_of(a=sh("true")), cwd=repo, worktree=True, env={"PATH": "/nowhere"})
