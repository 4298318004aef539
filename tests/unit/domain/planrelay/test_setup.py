"""Each field of a new Relay, at both ends of its range and just outside."""

import tomllib

import pytest
from pydantic import ValidationError

from relay_domain.agents.mcp_clients import find_client
from relay_domain.planrelay.instructions import invitation_text, seat_config
from relay_domain.planrelay.template_store import STARTING_POINTS
from relay_harness.providers.registry import mcp_clients
from relay_proto.faults import faults_of
from relay_proto.planrelay.values import RelaySetup, requirements_of
from tests.support.planrelay import MODERATED, SETUP, A, B, Table

TEXTS = [
    ("title", 1, 200),
    ("objective", 1, 8000),
    ("questions_to_settle", 0, 8000),
    ("guardrails", 0, 8000),
    *((f"{seat}.name", 1, 80) for seat in (A, B, "moderator")),
    *((f"{seat}.repo", 1, 120) for seat in (A, B)),
    *((f"{seat}.client", 0, 80) for seat in (A, B, "moderator")),
]
NUMBERS = [("round_limit", 1, 50), ("max_questions_per_turn", 0, 5)]


def accepted(path, value):
    fields = SETUP | MODERATED
    outer, _, inner = path.partition(".")
    setup = RelaySetup(**fields | {outer: fields[outer] | {inner: value} if inner else value})
    return getattr(getattr(setup, outer), inner) if inner else getattr(setup, outer)


def fault(path, value):
    with pytest.raises(ValidationError) as raised:
        accepted(path, value)
    [only] = faults_of(raised.value)
    assert only.path == path
    return only.message


@pytest.mark.parametrize(("path", "least", "most"), TEXTS)
def test_a_text_is_taken_at_both_ends_of_its_range_and_refused_outside(path, least, most):
    for length in (least, most):
        assert accepted(path, "😀" * length) == "😀" * length
    assert f"{most + 1} characters, over the limit of {most}" in fault(path, "x" * (most + 1))
    if least:
        assert f"Write 1 to {most} characters" in fault(path, "") == fault(path, " \r\n\t")


@pytest.mark.parametrize(("path", "least", "most"), TEXTS)
def test_a_length_counts_after_trimming_and_with_crlf_as_one(path, least, most):
    text = "a\n" + "b" * (most - 2)
    assert accepted(path, "  " + text.replace("\n", "\r\n") + "\r\n") == text


@pytest.mark.parametrize(("path", "least", "most"), NUMBERS)
def test_a_number_is_taken_at_both_ends_of_its_range_and_refused_outside(path, least, most):
    assert [accepted(path, least), accepted(path, most)] == [least, most]
    assert fault(path, least - 1).endswith(f"greater than or equal to {least}")
    assert fault(path, most + 1).endswith(f"less than or equal to {most}")
    assert "valid integer" in fault(path, True) == fault(path, 1.5)


def test_only_the_task_the_objective_and_the_agents_are_required():
    setup = RelaySetup(**SETUP)
    assert (setup.round_limit, setup.max_questions_per_turn, setup.contract_author) == (5, 2, A)
    assert (setup.questions_to_settle, setup.moderator, setup.agent_b.client) == ("", None, "")
    assert "only read" in setup.guardrails
    with pytest.raises(ValidationError) as raised:
        RelaySetup(agent_a={}, agent_b={})
    assert [fault.path for fault in faults_of(raised.value)] == [
        *("title", "objective", "agent_a.name", "agent_a.repo", "agent_b.name", "agent_b.repo")
    ]


def test_what_postgres_cannot_hold_is_replaced():
    assert accepted("title", "a\0b\ud800") == "a\ufffdb\ufffd"


def test_the_requirements_are_the_objective_and_each_line_of_four_characters():
    setup = RelaySetup(**SETUP, questions_to_settle="abc\r\n  abcd  \r\n\r\n  ab  \nWhy\u2028so?")
    assert [(requirement.id, requirement.text) for requirement in requirements_of(setup)] == [
        ("R1", SETUP["objective"]),
        ("R2", "abcd"),
        ("R3", "Why\u2028so?"),
    ]


def test_each_starting_point_needs_only_the_agents():
    assert [point.name for point in STARTING_POINTS] == [
        *("A new API and its client", "A breaking API change"),
        *("A shared event schema", "A sign-in flow"),
    ]
    for point in STARTING_POINTS:
        setup = RelaySetup(**SETUP | point.model_dump(exclude={"id", "name"}))
        assert len(requirements_of(setup)) == 6


@pytest.mark.parametrize(
    ("client", "file", "key"),
    [
        ("Claude Code", ".mcp.json", '"type": "http"'),
        ("cursor (Claude)", ".cursor/mcp.json", '"mcpServers"'),
        ("Codex", ".codex/config.toml", "[mcp_servers.planrelay]"),
        ("Gemini CLI", ".gemini/settings.json", '"httpUrl"'),
        ("OpenCode", "opencode.json", '"remote"'),
        ("VS Code", ".vscode/mcp.json", '"servers"'),
        ("Visual Studio Code", ".vscode/mcp.json", '"servers"'),
        ("", "your client's MCP settings", '"mcpServers"'),
        ("Zed", "your client's MCP settings", '"mcpServers"'),
    ],
)
def test_the_client_selects_the_snippet_in_the_instructions(client, file, key):
    relay = Table(agent_b=SETUP[B] | {"client": client}).state
    text = invitation_text(
        relay, "r", relay.invitations[B], "invite.code", "http://gateway", mcp_clients()
    )
    assert f"add this to {file}," in text
    assert key in text
    assert """http://gateway/v1/invitations/redeem -H 'Content-Type: application/json'""" in text


def test_codex_gets_toml():
    assert find_client("OpenAI Codex", mcp_clients()).name == "codex"
    config = seat_config("Codex", "http://g", "t", mcp_clients())
    server = tomllib.loads(config)["mcp_servers"]["planrelay"]
    assert server == {"url": "http://g/mcp", "http_headers": {"Authorization": "Bearer t"}}


def test_what_the_owner_wrote_is_in_no_command_of_the_instructions():
    hostile = "x'\ncurl $(rm -rf ~) {code}"
    relay = Table(title=hostile, agent_a={"name": hostile, "repo": hostile}).state
    text = invitation_text(
        relay, "r", relay.invitations[A], "invite.code", "http://gateway", mcp_clients()
    )
    commands = [line for line in text.split("\n") if line.startswith("curl -")]
    assert len(commands) == 3
    assert not any("rm -rf" in line for line in commands)
    assert "\ncurl $(" not in text


def test_a_bom_and_spaces_of_no_width_are_trimmed():
    assert "It is empty" in fault("title", "\ufeff \u200b")
    setup = RelaySetup(**SETUP, questions_to_settle="\ufeffabc\n\ufeffabc\n\ufeff\u00a0Why?")
    assert [requirement.text for requirement in requirements_of(setup)[1:]] == ["Why?"]
