"""The stack that is recorded, and what a later release is told about it."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx2

from relay_cli.stack.layout import StackLayout, write_private
from relay_cli.stack.state import StackIdentity
from tests.support.relay_http import ok
from tests.support.stacks import CleanCli, eventually

ENDED, UNDER_WAY = "ended", "under-way"
"""The workspaces. Nothing in the first changes any more, so its answers can be compared."""
NOWHERE = "/"
"""A folder that every machine has. Nothing is written there."""
IDENTITY = StackIdentity(
    id="stored",
    postgres_password="not-a-secret",
    nats_password="not-a-secret",
    secret_key="not-a-secret-but-long-enough-to-be-a-key",
    owner_token="relay_not-a-secret-but-long-enough",
)


def give_identity(home, content):
    layout = StackLayout(home)
    layout.folder.mkdir(mode=0o700, parents=True)
    write_private(layout.identity_file, content)


@contextmanager
def in_workspace(cli, workspace):
    with cli.http() as http:
        http.headers.update({"X-Relay-Workspace": workspace, "Relay-Position": "latest"})
        yield http


@dataclass
class Scene:
    cli: CleanCli
    scratch: Path
    ended: httpx2.Client
    under_way: httpx2.Client
    notes: dict = field(default_factory=dict)
    """Ids and tokens, as a user would have kept them."""

    def wait_for(self, event_type):
        query = f"select count(*) from events where type = '{event_type}'"
        try:
            eventually(lambda: self.cli.sql(query))
        except AssertionError:
            raise TimeoutError(f"The log did not get {event_type}.") from None


def emit(http, event_type, id, **data):
    event = {"specversion": "1.0", "id": id, "source": "/ci", "type": event_type, "data": data}
    headers = {"Content-Type": "application/cloudevents+json"}
    return ok(http.post("/v1/events", json=event, headers=headers))


def done(answer):
    """For an answer that may have no body."""
    assert answer.is_success, answer.text
