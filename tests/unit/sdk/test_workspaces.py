import subprocess

import pytest

from relay import InvalidRequest
from relay.home import Home
from relay.workspaces.selection import choose_workspace, slugify


def test_a_subfolder_and_a_worktree_share_the_repositorys_workspace(tmp_path, monkeypatch):
    root = tmp_path.resolve() / "My Café"
    (root / "sub").mkdir(parents=True)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in ("init", "commit --allow-empty --no-gpg-sign -m Begin", "worktree add ../tree"):
        subprocess.run([*git, *words.split()], cwd=root, capture_output=True, check=True)
    for folder in (root, root / "sub", tmp_path / "tree"):
        monkeypatch.chdir(folder)
        assert choose_workspace(None) == ("my-cafe", str(root))


def test_the_flag_outranks_the_variable_which_outranks_the_folder(tmp_path, monkeypatch):
    (tmp_path / "plain").mkdir()
    monkeypatch.chdir(tmp_path / "plain")
    assert choose_workspace(None).name == "plain"
    monkeypatch.setenv("RELAY_WORKSPACE", "variable")
    assert (choose_workspace(None).name, choose_workspace("flag").name) == ("variable", "flag")


def test_a_bad_name_is_refused_with_a_good_one():
    with pytest.raises(InvalidRequest, match="Try 'my-app'"):
        choose_workspace("My App")


def test_names_with_no_latin_letter_stay_apart():
    assert slugify("日本") != slugify("中国")
    assert choose_workspace(slugify("日本")).name.startswith("workspace-")


def test_two_workspaces_that_use_one_run_id_keep_their_artifacts_apart(tmp_path):
    folders = [Home(tmp_path).artifacts_dir("nightly", name) for name in ("a", "b", "a")]
    assert folders[0] == folders[2] == tmp_path / "runs/nightly/artifacts" != folders[1]
