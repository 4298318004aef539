"""Who may connect to a stack's NATS: Relay itself, and publishers with one workspace each."""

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
    user: str
    password: str
    workspace: str

    @staticmethod
    def new(workspace: str) -> "NatsUser":
        user = f"publisher-{secrets.token_hex(4)}"
        return NatsUser(user=user, password=secrets.token_hex(24), workspace=workspace)

    @property
    def inbox_prefix(self) -> str:
        """With the usual one, it could read the replies to Relay's own requests."""
        return f"{subjects.INBOXES}_{self.user}"

    def entry(self) -> dict[str, Any]:
        """For the `users` of a server's configuration."""
        reads = [subjects.events_of(self.workspace), f"{self.inbox_prefix}.>"]
        permissions = {"publish": [subjects.inbound(self.workspace)], "subscribe": reads}
        return {"user": self.user, "password": self.password, "permissions": permissions}


class _UsersFile(Model):
    users: list[NatsUser] = []


def read_users(layout: StackLayout) -> list[NatsUser]:
    return (read_model(layout.nats_users_file, _UsersFile) or _UsersFile()).users


def write_config(stack: Stack) -> None:
    """Write the configuration for a server that is about to start."""
    # As a flag, JetStream would be switched off by a reload. The server runs in the home.
    jetstream = {
        "store_dir": str(stack.layout.nats_store.relative_to(stack.layout.home.path)),
        # By default it is a share of the free space, which may be under the stream's own limit.
        "max_file_store": 1024 * MIB,
    }
    _write_with_users(stack, {"jetstream": jetstream})


def set_users(stack: Stack, users: list[NatsUser]) -> None:
    """Call it with the layout locked. The server drops the connections of those that are gone."""
    write_private(stack.layout.nats_users_file, _UsersFile(users=users).encode())
    if server := processes.find(stack.layout, NATS):
        # A reload fails if JetStream's settings differ from those that the server started with.
        _write_with_users(stack, json.loads(stack.layout.nats_config.read_bytes()))
        server.send_signal(signal.SIGHUP)


def _write_with_users(stack: Stack, config: dict[str, Any]) -> None:
    """Passwords go in a file, since every user can read a command line."""
    ours = {"user": SERVER_USER, "password": stack.identity.nats_password}
    users = [ours, *(user.entry() for user in read_users(stack.layout))]
    text = json.dumps(config | {"authorization": {"users": users}}, indent=2)
    write_private(stack.layout.nats_config, text.encode())
