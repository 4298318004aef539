"""Real git repositories, which take nothing from the settings of whoever runs the tests."""

import os
import subprocess


def isolate_git(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "relay")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "relay@example.com")


def git(folder, *words):
    ran = subprocess.run(["git", "-C", folder, *words], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.strip()


def new_repository(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=Begin")
    return folder
