"""Playing every story on a scratch stack, and keeping what it has stored."""

import asyncio
import gzip
import os
import re
import shutil
import subprocess
from unittest.mock import patch

from relay.home import Home
from relay_cli.stack.binaries import POSTGRES_SERVER
from relay_cli.stack.state import Stack
from tests.compat.recording import agents, events, planrelay, runs, tokens
from tests.compat.recording.scene import (
    ENDED,
    IDENTITY,
    UNDER_WAY,
    Scene,
    give_identity,
    in_workspace,
)
from tests.compat.recording.traces import refuse_traces
from tests.support.relay_http import ok
from tests.support.stacks import CleanCli
from tools.contracts.__main__ import format_json

STORIES = (runs, agents, events, planrelay, tokens)
LISTS = {
    "runs": ("run_id", "", "/checkpoints"),
    "agents?ended=true": ("id", "", "/turns"),
    "relays": ("id", "", "/turns"),
}
"""With the key of each item, and what is read of it."""
OTHER_READS = (
    *("messages", "dead-letters", "channels", "costs", "templates", "presets"),
    *("runs/every-kind/artifacts/notes.md", "runs/every-kind/output?step=lint&attempt=1"),
)


def postgres_tool(name):
    return POSTGRES_SERVER.require().path.with_name(name)


def record(scratch):
    """Gives the folder of what was stored."""
    variables = {
        "PATH": os.defpath,
        "HOME": str(scratch),
        "RELAY_MAX_EXCHANGES": str(agents.EXCHANGES),
        "RELAY_SILENCE_SECONDS": "2",
        runs.WHILE_RECORDING: "1",
    }
    cli = CleanCli(Home(scratch / "home"), variables)
    give_identity(cli.home, IDENTITY.encode())
    (stored := scratch / "stored").mkdir()
    try:
        cli.json("up", PATH=f"{scratch / runs.STAND_INS}{os.pathsep}{os.environ['PATH']}")
        endpoint = cli.home.endpoint()
        # The SDK seals its caller's environment into the database.
        caller = {"RELAY_URL": endpoint.url, "RELAY_TOKEN": endpoint.token, "RELAY_HOME": "/none"}
        with (
            patch.dict(os.environ, PATH=os.defpath, **caller, clear=True),
            in_workspace(cli, ENDED) as ended,
            in_workspace(cli, UNDER_WAY) as under_way,
        ):
            _play(Scene(cli, scratch, ended, under_way), stored)
    finally:
        cli.json("down", "--purge", "--yes")
    refuse_traces(stored, scratch)
    return stored


def _play(scene, stored):
    for story in STORIES:
        story.record_ended(scene)
    for story in STORIES:
        story.record_under_way(scene)
    asyncio.run(runs.record_run_dir(scene, stored / "run_dir"))
    for ignore_file in stored.glob("run_dir/**/.gitignore"):  # Or git would not keep the runs.
        ignore_file.unlink()
    for workspace in (ENDED, UNDER_WAY):
        scene.cli.json("export", stored / f"{workspace}.relay.gz", "--workspace", workspace)
    url = Stack.of(scene.cli.home).database_url
    dump = subprocess.check_output([postgres_tool("pg_dump"), "--no-owner", "--no-acl", url])
    # An older psql does not know these lines.
    dump = re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump)
    (stored / "database.sql.gz").write_bytes(gzip.compress(dump, mtime=0))
    shutil.copyfile(Stack.of(scene.cli.home).layout.identity_file, stored / "identity.json")
    for name, content in (("notes", scene.notes), ("answers", _answers(scene.ended))):
        (stored / f"{name}.json").write_text(f"{format_json(content)}\n")


def _answers(http):
    paths = [*LISTS, *OTHER_READS]
    for listing, (key, *parts) in LISTS.items():
        name = listing.partition("?")[0]
        for item in ok(http.get(f"/v1/{listing}"))[name]:
            paths += [f"{name}/{item[key]}{part}" for part in parts]
    return {f"/v1/{path}": read(http, f"/v1/{path}") for path in paths}


def read(http, path):
    answer = http.get(path)
    assert answer.is_success, f"{path}: {answer.text}"
    return answer.json() if "json" in answer.headers["content-type"] else answer.text
