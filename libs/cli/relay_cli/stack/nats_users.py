"""The configuration and the users of the private nats-server.

Relay's services share one user. `relay nats-user` adds publishers, with one workspace each.
"""

import json
import secrets
import signal
from typing import Any

from relay_cli.stack import processes
from relay_cli.stack.layout import StackLayout, read_model, write_private
from relay_cli.stack.plan import NATS
from relay_cli.stack.state import SERVER_USER, Stack
from relay_proto import subjects
from relay_proto.limits import MIB
from relay_proto.model import Model


class NatsUser(Model):
    """The credentials of a system that publishes to one workspace, and reads its events."""

    user: str
    password: str
    workspace: str

    @staticmethod
    def new(workspace: str) -> "NatsUser":
        """Return a user with a random name and password."""
        user = f"publisher-{secrets.token_hex(4)}"
        return NatsUser(user=user, password=secrets.token_hex(24), workspace=workspace)

    @property
    def inbox_prefix(self) -> str:
        """The prefix of this user's replies. With the usual one, it could read Relay's own."""
        return f"{subjects.INBOXES}_{self.user}"

    def config_entry(self) -> dict[str, Any]:
        """Return this user's entry for the `users` of a server's configuration."""
        reads = [subjects.events_of(self.workspace), f"{self.inbox_prefix}.>"]
        permissions = {"publish": [subjects.inbound(self.workspace)], "subscribe": reads}
        return {"user": self.user, "password": self.password, "permissions": permissions}


class _UsersFile(Model):
    users: list[NatsUser] = []


def read_users(layout: StackLayout) -> list[NatsUser]:
    """Return the publishers that have been added."""
    return (read_model(layout.nats_users_file, _UsersFile) or _UsersFile()).users


def write_config(stack: Stack) -> None:
    """Write the configuration for a server that is about to start."""
    # JetStream is set here, since a reload would switch it off if it were a flag.
    jetstream = {
        # The path is relative to the home, which is the server's working folder.
        "store_dir": str(stack.layout.nats_store.relative_to(stack.layout.home.path)),
        # The default is a share of the free space, which may be under the stream's own limit.
        "max_file_store": 1024 * MIB,
    }
    _write_with_users(stack, {"jetstream": jetstream})


def set_users(stack: Stack, users: list[NatsUser]) -> None:
    """Replace the publishers, and reload the server. Call this with the layout locked.

    The server drops the connections of the users that are gone.
    """
    write_private(stack.layout.nats_users_file, _UsersFile(users=users).encode())
    if server := processes.find(stack.layout, NATS):
        # A reload fails if JetStream's settings differ from those that the server started with.
        _write_with_users(stack, json.loads(stack.layout.nats_config.read_bytes()))
        server.send_signal(signal.SIGHUP)


def _write_with_users(stack: Stack, config: dict[str, Any]) -> None:
    """Write `config` with all users. Passwords go in a file, since a command line is public."""
    relay_user = {"user": SERVER_USER, "password": stack.identity.nats_password}
    users = [relay_user, *(user.config_entry() for user in read_users(stack.layout))]
    text = json.dumps(config | {"authorization": {"users": users}}, indent=2)
    write_private(stack.layout.nats_config, text.encode())
