"""Which commit a worktree starts from, and which branch it comes back on. Real git, no server."""

import shutil
from pathlib import Path

import pytest

from relay import create_orchestrator, step
from tests.support.repositories import git, new_repository
from tests.support.stacks import flow_of, sh

COMMIT = "git add -A && git commit -qm Work"
GATE = step.ask(questions=[{"id": "go", "label": "Go?", "kind": "confirm"}])


@pytest.fixture
def repo(tmp_path):
    return new_repository(tmp_path / "my repo é", {"file": "main"})


@pytest.fixture
def relay(tmp_path):
    return create_orchestrator(run_dir=tmp_path / "runs")


def switch_branch(repo):
    git(repo, "switch", "--create", "other")
    (repo / "file").write_text("other")
    git(repo, "commit", "--all", "--message=Other")


async def test_every_worktree_starts_from_the_commit_at_which_the_run_started(repo, relay):
    second = new_repository(repo.parent / "second", {"file": "main"})
    each = step.map(
        over="input",
        body={"look": sh("true")},
        worktree={"repo": {"from": "item"}},
        depends_on=["gate"],
    )
    paused = await relay.run(flow_of(gate=GATE, each=each), [".", "../second"], cwd=repo)
    switch_branch(repo)
    switch_branch(second)
    run = await relay.answer(paused.run_id, {"go": True})
    assert [Path(path, "file").read_text() for path in run.worktrees] == ["main", "main"]


async def test_a_repository_that_a_handoff_names_keeps_the_base_of_its_first_worktree(repo, relay):
    switch = 'git -C "$REPO" commit -q --allow-empty -m Later'
    flow = flow_of(
        find=sh("""echo '["my repo é", "my repo é"]'""", output={"handoff": "repos"}),
        each=step.map(
            over="handoff.repos",
            body={"move": sh(switch, env={"REPO": str(repo)})},
            worktree={"repo": {"from": "item"}},
            concurrency=1,
            depends_on=["find"],
        ),
    )
    base = git(repo, "rev-parse", "HEAD")
    run = await relay.run(flow, cwd=repo.parent)
    assert [git(repo, "rev-parse", branch) for branch in run.worktrees.values()] == [base, base]


async def failed_with_a_removed_worktree(relay, repo, script="true"):
    """Its first step commits `work`, and its second, which needs that, passes only on a resume."""
    flow = flow_of(
        a=sh(f"touch work && {COMMIT} && {script}"),
        b=sh('test -n "$GO" && ls > seen && ' + COMMIT, depends_on=["a"]),
    )
    run = await relay.run(flow, cwd=repo, worktree=True, run_id="r")
    assert run.error.step == "b"
    git(repo, "worktree", "remove", *run.worktrees)
    return run


@pytest.mark.parametrize("script", ["git branch -m feature", "git switch -c feature"])
async def test_the_run_follows_a_branch_that_a_step_renamed(repo, relay, script):
    failed = await failed_with_a_removed_worktree(relay, repo, script)
    run = await relay.resume("r", env={"GO": "1"})
    assert (run.status, list(run.worktrees.values())) == ("succeeded", ["feature"])
    assert "work" in git(repo, "show", "feature:seen")
    assert failed.worktrees == run.worktrees


async def test_it_follows_renames_that_came_after_its_last_step(repo, relay):
    await failed_with_a_removed_worktree(relay, repo)
    git(repo, "branch", "--move", "relay/r", "first")
    git(repo, "branch", "--move", "first", "second")
    git(repo, "branch", "relay/r", "main")
    assert list((await relay.resume("r", env={"GO": "1"})).worktrees.values()) == ["second"]
    assert "work" in git(repo, "show", "second:seen")


@pytest.mark.parametrize("loss", [("--delete", "relay/r"), ("relay/r", "main")])
async def test_it_fails_if_its_work_is_gone_and_says_how_to_restore_that(repo, relay, loss):
    await failed_with_a_removed_worktree(relay, repo)
    git(repo, "branch", "--force", *loss)
    message = (await relay.resume("r", env={"GO": "1"})).error.message
    assert "this run's work" in message
    git(repo, *message.split("`")[1].split()[1:])
    assert (await relay.resume("r", env={"GO": "1"})).status == "succeeded"
    assert "work" in git(repo, "show", "relay/r:seen")


async def test_a_branch_that_was_merged_and_deleted_comes_back_with_its_work(repo, relay):
    await failed_with_a_removed_worktree(relay, repo)
    git(repo, "merge", "relay/r")
    git(repo, "branch", "--delete", "relay/r")
    assert (await relay.resume("r", env={"GO": "1"})).status == "succeeded"
    assert "work" in git(repo, "show", "relay/r:seen")


async def test_a_new_run_with_an_old_id_does_not_take_up_the_old_work(repo, relay, tmp_path):
    await failed_with_a_removed_worktree(relay, repo, "git branch -m feature")
    shutil.rmtree(tmp_path / "runs")
    again = create_orchestrator(run_dir=tmp_path / "runs")
    run = await again.run(flow_of(a=sh("test ! -e work")), cwd=repo, worktree=True, run_id="r")
    assert (run.status, list(run.worktrees.values())) == ("succeeded", ["relay/r"])


async def test_a_branch_that_release_0_1_0_made_is_taken_up(repo, relay):
    [path] = (await failed_with_a_removed_worktree(relay, repo)).worktrees
    shutil.rmtree(repo / ".git/relay")
    (repo / ".git/relay/branches").mkdir(parents=True)
    (repo / ".git/relay/branches/r").write_text(path)
    assert (await relay.resume("r", env={"GO": "1"})).status == "succeeded"
    assert "work" in git(repo, "show", "relay/r:seen")


@pytest.mark.parametrize("in_the_way", ["relay", "relay/r/old"])
async def test_a_branch_that_rules_out_the_usual_name_is_no_obstacle(repo, relay, in_the_way):
    git(repo, "branch", in_the_way)
    await failed_with_a_removed_worktree(relay, repo)
    assert list((await relay.resume("r", env={"GO": "1"})).worktrees.values()) == ["relay-r"]
    assert "work" in git(repo, "show", "relay-r:seen")


async def test_a_filter_finds_the_key_that_it_keeps_in_the_git_dir(repo, relay):
    """As git-crypt does, it looks in the git dir of the checkout that it runs in."""
    (repo / ".git/cipher").mkdir()
    (repo / ".git/cipher/key").write_text("n-za-m")
    cipher = 'key=$(cat "$(git rev-parse --git-dir)/cipher/key") && tr a-z "$key"'
    for name, value in {"smudge": cipher, "clean": cipher, "required": "true"}.items():
        git(repo, "config", f"filter.cipher.{name}", value)
    (repo / ".gitattributes").write_text("secret filter=cipher\n")
    (repo / "secret").write_text("abc")
    git(repo, "add", "--all")
    git(repo, "commit", "--message=Add a secret")
    hook = repo / ".git/hooks/post-checkout"
    hook.write_text(f'#!/bin/sh\necho "$1 $3 $(cat secret)" >> "{repo}/told"\n')
    hook.chmod(0o755)
    flow = flow_of(a=sh(f"test $(cat secret) = abc && printf d >> secret && {COMMIT}"))
    run = await relay.run(flow, cwd=repo, worktree=True, run_id="r")
    assert (run.status, run.error) == ("succeeded", None)
    assert git(repo, "show", "relay/r:secret") == "nopq"
    assert (repo / "told").read_text() == f"{'0' * 40} 1 abc\n"
    git(repo, "worktree", "remove", *run.worktrees)
    assert (repo / ".git/cipher/key").exists()
