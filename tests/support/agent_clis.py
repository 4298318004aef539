"""The pinned agent CLIs, set up to talk to the scripted model and to nothing else."""

import json
import os
import shlex
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.fake_model import FakeModel, Json
from tests.support.tiers import require_full

PINNED = Path(__file__).parents[1] / "agent_clis"
AGENT_PROGRAMS = {
    "claude": "@anthropic-ai/claude-code-*/claude",
    "codex": ".bin/codex",
    "gemini": ".bin/gemini",
    "opencode": "opencode-*/bin/opencode",
}
DUMMY_KEY = "dummy-key-for-the-scripted-model"

# A test's CLI lives for seconds, too briefly for optimising compilers or a small heap to pay off.
BRIEF_NODE = ["--liftoff-only", "--min-semi-space-size=64", "--initial-old-space-size=512"]
BRIEF_BUN = {"BUN_JSC_useDFGJIT": "0"}

OPENCODE_CATALOGUE = ".cache/opencode/models.json"
"""In the HOME, and empty. Without it OpenCode loads its own, which doubles the cost of a start."""


class RunningModel:
    def __init__(self, url: str, rules: Path, log: Path) -> None:
        self.url, self._rules, self._log = url, rules, log

    def set_rules(self, rules: Sequence[Json]) -> None:
        draft = self._rules.with_suffix(".draft")
        draft.write_text(json.dumps(rules))
        draft.replace(self._rules)

    @property
    def requests(self) -> list[Json]:
        """The model calls so far, each with `texts`, `tools`, `auth`, `rule` and `body`."""
        return [entry for entry in self._entries() if entry["method"] == "POST"]

    @property
    def fetches(self) -> list[str]:
        """What else was asked for, of it or through it as a proxy."""
        return [entry["path"] for entry in self._entries() if entry["method"] != "POST"]

    def _entries(self) -> Iterator[Json]:
        *whole_lines, _ = self._log.read_text().split("\n")
        return map(json.loads, whole_lines)


@contextmanager
def fake_model(rules: Sequence[Json] = ()) -> Iterator[RunningModel]:
    """Serve `rules` (see `fake_model.py`) on loopback, from a thread."""
    with TemporaryDirectory() as folder:
        rules_file, log = Path(folder, "rules.json"), Path(folder, "requests.jsonl")
        log.touch()
        with FakeModel(rules_file, log) as server:
            model = RunningModel(server.url, rules_file, log)
            model.set_rules(rules)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield model
            finally:
                server.shutdown()


def pinned(name: str) -> Path:
    """`make test-full` installs them again whenever their lock file changes."""
    require_full("a pinned agent CLI")
    for program in sorted(PINNED.glob(f"node_modules/{AGENT_PROGRAMS[name]}")):
        return program
    pytest.fail(f"The pinned {name} is not installed: run make test-full", pytrace=False)


def write_launcher(path: Path, argv: Sequence[object], **variables: str) -> None:
    """A program that becomes `argv`, with its own arguments added."""
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    path.write_text(f'#!/bin/sh\n{exports}exec {shlex.join(map(str, argv))} "$@"\n')
    path.chmod(0o755)


def clean_environment(scratch: Path, model_url: str) -> dict[str, str]:
    """A whole environment under `scratch`, in which the only agent CLIs are the pinned ones."""
    env = environment_without_clis(scratch, model_url)
    programs, home = Path(env["PATH"]), Path(env["HOME"])
    write_launcher(programs / "opencode", [pinned("opencode")], **BRIEF_BUN)
    write_launcher(programs / "node", [shutil.which("node"), *BRIEF_NODE])
    for name in AGENT_PROGRAMS.keys() - {"opencode"}:
        (programs / name).symlink_to(pinned(name))
    (home / OPENCODE_CATALOGUE).parent.mkdir(parents=True)
    (home / OPENCODE_CATALOGUE).write_text("{}")
    return env


def environment_without_clis(scratch: Path, model_url: str) -> dict[str, str]:
    """A whole environment, with its HOME, TMPDIR and PATH under `scratch`.

    The PATH holds the system's programs, but no agent CLI. The proxy is the scripted model, which
    refuses to tunnel: a CLI that is not given the base URL, as under subscription billing, still
    reaches only loopback.
    """
    home, temporary, programs = (scratch / name for name in ("home", "tmp", "bin"))
    for folder in (home, temporary, programs):
        folder.mkdir(parents=True)
    system = {
        program.name: program
        for folder in os.defpath.split(os.pathsep)
        for program in Path(folder).iterdir()
    }
    for name in system.keys() - {"node", *AGENT_PROGRAMS}:
        (programs / name).symlink_to(system[name])
    return {
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "PATH": str(programs),
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "HTTPS_PROXY": model_url,
        "HTTP_PROXY": model_url,
        "NO_PROXY": "127.0.0.1,localhost",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_ERROR_REPORTING": "1",
    }
