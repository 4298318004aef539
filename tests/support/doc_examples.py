"""Runs the examples on a page of the docs, in order, in a new git repository.

A block with a title is a file. Any other `python` block is a program. In a `console` block, each
command must exit as its comment says, or else with 0. The lines under a command are what it prints.
"""

import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.agent_clis import write_launcher
from tests.support.scripted_relay import scripted_relay
from tests.support.stacks import forked_relay

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*?)(?: +# (?:exits with (\d+))?.*)?\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
CARRIED_VARIABLES = "URL|ID|CODE|TOKEN"
"""Each command has a shell of its own, so these variables are carried to the next command."""
NEW_REPOSITORY = "git init -q && git commit -q --allow-empty -m 'Begin'"
PAGE_WITH_AGENT_CLIS = "planrelay-walkthrough.md"


@dataclass(frozen=True)
class Example:
    command: str
    shown: str
    """What the page says that the command prints."""
    printed: str


def pages_in(root):
    """Return the README and every page of the docs below `root`."""
    return [root / "README.md", *sorted(root.glob("docs/**/*.md"))]


def has_examples(page):
    return any(kind in ("python", "console") for kind, _, _ in BLOCK.findall(page.read_text()))


def run_examples(page, cli, folder, monkeypatch):
    """Run the page's examples on the stack of `cli`, check their exit codes, and return them.

    The page gets a workspace of its own name, and keeps all its files below `folder`.
    """
    repository = folder / "repository"
    repository.mkdir()
    if "AgentRelay(" in page.read_text():
        cli.json("up")  # Or the example would race its `startup_timeout` on a busy machine.
    with _environment(page, cli, folder, repository, monkeypatch) as env:
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        if page.name != "README.md":  # The README runs the installed command, which is slower.
            (folder / "bin").mkdir()
            write_launcher(folder / "bin" / "relay", forked_relay(env))
            env["PATH"] = f"{folder / 'bin'}:{env['PATH']}"
        shell = _Shell(repository, env, folder / "variables")
        shell.run(NEW_REPOSITORY)
        return list(_run_blocks(page, shell))


@contextmanager
def _environment(page, cli, folder, repository, monkeypatch):
    """The page that runs agents has the pinned CLIs, the scripted model, and nothing else."""
    if page.name != PAGE_WITH_AGENT_CLIS:
        yield cli.environment(NO_PROXY="127.0.0.1", RELAY_WORKSPACE=page.stem)
        return
    monkeypatch.setenv("RELAY_WORKSPACE", page.stem)
    cli.json("up")
    cli.home.settings_file.write_text('{"billing": "api"}')
    (folder / "agents").mkdir()
    try:
        with scripted_relay(folder / "agents", repository):
            yield cli.environment(RELAY_WORKSPACE=page.stem)
    finally:
        cli.home.settings_file.unlink()


def _run_blocks(page, shell):
    for kind, title, text in BLOCK.findall(page.read_text()):
        if title:
            file = shell.cwd / title
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        elif kind == "python":
            (shell.cwd / "example.py").write_text(text)
            yield Example(text, shown="", printed=shell.run("python example.py"))
        elif kind == "console":
            for command, exits, shown in COMMAND.findall(text):
                yield Example(command, shown, printed=shell.run(command, int(exits or 0)))


@dataclass(frozen=True)
class _Shell:
    cwd: Path
    env: dict
    variables_file: Path

    def run(self, command, exits=0):
        """Run the command, check its exit code, and return its stdout and stderr together."""
        self.variables_file.touch()
        save_variables = f'set | grep -E "^({CARRIED_VARIABLES})=" > "$0"'
        script = f'. "$0"\n{command}\ncode=$?; {save_variables}; exit $code'
        result = subprocess.run(
            ["sh", "-c", script, self.variables_file],
            cwd=self.cwd,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == exits, f"$ {command}\n{result.stdout}"
        return result.stdout
