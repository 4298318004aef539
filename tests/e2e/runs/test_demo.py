"""`relay demo`, wherever it is typed."""

import subprocess
from pathlib import Path


def git(*words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_in_a_repository_it_reports_on_the_files_and_their_history(relay):
    git("init")
    Path("café.py").write_text("x = 1\n#\tTODO: mend \x1b[2J this\n")
    Path("logo.png").write_bytes(b"\x89PNG\xff")
    git("add", ".")
    git("commit", "-m", "Begin")
    shown = relay.run("demo", "--yes")
    assert shown.returncode == 0
    assert "Model replies are scripted" in shown.stderr
    for part in ("Hotspots", "`café.py:2`", "TODO: mend", "This part is scripted"):
        assert part in shown.stdout
    assert "\x1b" not in shown.stdout
    assert git("status", "--porcelain") == ""


def test_in_a_plain_folder_it_skips_the_history(relay):
    Path("README.md").write_text("one\ntwo\n")
    run = relay.json("demo", "--yes")
    assert run["steps"]["hotspots"]["status"] == "skipped"
    assert run["handoffs"]["sizes"]["largest"] == [["README.md", 2]]
    kinds = {step["kind"] for step in run["steps"].values()}
    assert kinds == {"prompt", "script", "branch", "parallel", "terminal"}


def test_in_an_empty_folder_it_still_reports(relay):
    assert "Text files: 0." in Path(relay.json("demo")["artifacts"]["report.md"]).read_text()
