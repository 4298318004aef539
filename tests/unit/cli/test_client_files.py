"""Adding a seat to a client's file."""

import json
import tomllib
from types import SimpleNamespace

import pytest

from relay_cli.commands.planrelay.join import ClientFile
from relay_proto.errors import InvalidRequest
from tests.support.planrelay import refused
from tests.support.repositories import git, new_repository

ACCESS = SimpleNamespace(mcp_url="http://127.0.0.1:9/mcp", token="t")


def test_an_empty_file_takes_a_seat_and_then_no_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / ".mcp.json").touch()
    assert ClientFile("claude", replace=False).add(ACCESS)
    assert json.loads(file.read_text())["mcpServers"]["planrelay"]["url"] == ACCESS.mcp_url
    refused("INVALID_REQUEST", ClientFile, "claude", replace=False)


@pytest.mark.parametrize(
    "text",
    [
        'model = "m"\nmcp_servers = { docs = { command = "x" } }',
        'mcp_servers.docs.command = "x"\nmodel = "m"',
        'model = "m"\n[mcp_servers.docs]\ncommand = "x"\n[tui]\n[mcp_servers.more]',
    ],
)
def test_each_spelling_of_a_table_of_servers_is_kept(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / ".codex/config.toml").parent.mkdir()
    file.write_text(text)
    assert ClientFile("codex", replace=False).add(ACCESS)
    saved = tomllib.loads(file.read_text())
    assert saved["mcp_servers"].pop("planrelay")["http_headers"] == {"Authorization": "Bearer t"}
    assert saved == tomllib.loads(text)


@pytest.mark.parametrize("client", ["claude", "codex"])
@pytest.mark.parametrize("folder", [".", "web [*]"])
def test_git_never_picks_up_a_seats_token(tmp_path, monkeypatch, client, folder):
    repo = new_repository(tmp_path, {"web [*]/app.js": ""})
    monkeypatch.chdir(repo / folder)
    file = ClientFile(client, replace=False)
    assert file.add(ACCESS)
    assert git(repo, "status", "--porcelain") == ""

    git(file.path.parent, "add", "--force", file.path.name)
    with pytest.raises(InvalidRequest, match="Git tracks"):
        ClientFile(client, replace=True)
