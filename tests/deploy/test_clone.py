"""`relay-clone`, and the helper that gives git its token."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.deploy.containers import IMAGE
from tests.deploy.project import served_project
from tests.deploy.tools import attempt, output_of


@pytest.fixture(scope="module")
def project(hosts_file, folder):
    with served_project(folder) as project:
        yield project


@pytest.fixture
def clone(project, tmp_path):
    def run(repositories=f"app={project.repository}", **variables):
        env = {"PATH": f"{IMAGE / 'bin'}:{os.defpath}", "GIT_REPOSITORIES": repositories}
        env |= {"GIT_CONFIG_SYSTEM": str(IMAGE / "gitconfig"), **project.credentials, **variables}
        return attempt("relay-clone", tmp_path, env=env)

    return run


def test_spawners_that_start_at_once_leave_one_clone_without_the_token(clone, project, tmp_path):
    with ThreadPoolExecutor() as threads:
        assert [ran.returncode for ran in threads.map(lambda _: clone(), range(4))] == [0] * 4
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*")] == ["app/.git"]
    assert output_of("git", "-C", tmp_path / "app", "log", "--format=%s") == "Begin"
    assert attempt("grep", "-r", project.credentials["GIT_TOKEN"], tmp_path).returncode == 1


def test_what_is_there_is_left_alone_and_needs_no_server(clone, tmp_path):
    (tmp_path / "app").mkdir()
    assert clone(GIT_TOKEN="").returncode == 0
    assert list(tmp_path.rglob("*")) == [tmp_path / "app"]


@pytest.mark.parametrize("change", [{"GIT_TOKEN": "wrong"}, {"GIT_TOKEN_URL": "http://localhost"}])
def test_a_wrong_token_or_one_for_another_server_leaves_nothing(clone, change, tmp_path):
    ran = clone(**change)
    assert (ran.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "Cannot clone app. Check its URL, GIT_TOKEN and GIT_TOKEN_URL." in ran.stderr


@pytest.mark.parametrize("entry", ["app", "=url", "../up=url", "a/b=url", ".relay=url"])
def test_a_malformed_entry_is_refused(clone, entry):
    ran = clone(entry)
    assert (ran.returncode, "takes NAME=URL" in ran.stderr) == (1, True)
