"""What commands choose when `RELAY_URL` is set, and no workspace is named."""

import pytest


@pytest.fixture
def remote(relay, tmp_path):
    """The variables of a caller who has the stack's own token, and no stack of their own."""
    stack = relay.json("token")
    return {
        "RELAY_URL": stack["url"],
        "RELAY_TOKEN": stack["token"],
        "RELAY_WORKSPACE": "",
        "RELAY_HOME": str(tmp_path / "caller"),
    }


def test_a_nats_user_gets_the_subjects_of_the_tokens_workspace(relay, remote):
    assert relay.json("nats-user", "create", **remote)["publish"] == "relay.in.default"
    made = relay.json("token", "create", "--role", "owner")
    user = relay.json("nats-user", "create", **remote | {"RELAY_TOKEN": made["token"]})
    assert user["config"]["permissions"]["publish"] == [f"relay.in.{made['workspace']}"]


def test_an_import_goes_to_the_named_workspace_else_the_tokens_else_the_exported(relay, remote):
    relay.json("emit", "ci.done")
    source = relay.json("export", "all.gz")["workspace"]
    token = relay.json("token", "create", "--role", "owner", "--workspace", f"{source}-a")["token"]
    for variables, workspace in (
        ({"RELAY_TOKEN": token}, f"{source}-a"),
        ({"RELAY_WORKSPACE": f"{source}-b"}, f"{source}-b"),
    ):
        assert relay.json("import", "all.gz", **remote | variables)["workspace"] == workspace
    assert f"{source!r} is not empty" in relay.refusal("import", "all.gz", exits=2, **remote)


def test_asking_for_the_local_token_starts_no_stack(relay, remote, tmp_path):
    assert "unset RELAY_URL" in relay.refusal("token", exits=2, **remote)
    assert not (tmp_path / "caller").exists()


def test_status_says_that_it_is_not_about_the_remote_stack(relay, remote):
    assert "the one at RELAY_URL" in relay.run("status", **remote).stderr
    assert "RELAY_URL" not in relay.run("status").stderr
