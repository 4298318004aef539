"""A local stack as its files describe it: its plan, its credentials and its addresses."""

import secrets
from dataclasses import dataclass

from relay.home import Home, LocalEndpoint
from relay_cli.stack.layout import StackLayout, read_model, write_private
from relay_cli.stack.plan import GATEWAY, NATS, POSTGRES, StackPlan
from relay_proto.errors import StackError
from relay_proto.model import Model

LOOPBACK = "127.0.0.1"
SERVER_USER = "relay"


class StackIdentity(Model):
    """A stack's id and secrets. They are generated once, and kept until a purge."""

    id: str
    postgres_password: str
    nats_password: str
    secret_key: str
    owner_token: str

    @staticmethod
    def load_or_create(layout: StackLayout) -> "StackIdentity":
        """Return the stack's identity, and generate it if need be. Call with the layout locked."""
        identity = read_model(layout.identity_file, StackIdentity)
        if not identity:
            identity = StackIdentity(
                id=secrets.token_hex(6),
                postgres_password=secrets.token_hex(24),
                nats_password=secrets.token_hex(24),
                secret_key=secrets.token_hex(32),
                owner_token=f"relay_{secrets.token_hex(24)}",
            )
            write_private(layout.identity_file, identity.encode())
        return identity


class SavedPorts(Model):
    """The port of each process. They are kept across `relay down`, so that addresses last."""

    by_name: dict[str, int] = {}

    @staticmethod
    def load(layout: StackLayout) -> dict[str, int]:
        """Return the saved ports, by process name."""
        return (read_model(layout.ports_file, SavedPorts) or SavedPorts()).by_name


@dataclass(frozen=True)
class Stack:
    """All that is needed to start or to reach a stack's processes. They need not be running."""

    layout: StackLayout
    plan: StackPlan
    identity: StackIdentity
    ports: dict[str, int]

    @staticmethod
    def find(home: Home) -> "Stack | None":
        """Return the stack that runs in `home`, or that crashed there, if there is one."""
        layout = StackLayout(home)
        plan = read_model(layout.plan_file, StackPlan)
        identity = read_model(layout.identity_file, StackIdentity)
        ports = SavedPorts.load(layout)
        if plan and identity and ports.keys() >= set(plan.names):
            return Stack(layout, plan, identity, ports)
        return None

    @staticmethod
    def of(home: Home) -> "Stack":
        """Return the stack in `home`, and refuse if there is none."""
        if stack := Stack.find(home):
            return stack
        raise StackError(f"There is no stack in {home.path}. Start one with `relay up`.")

    def save(self) -> None:
        """Write the ports and the plan, for the supervisor and for later commands."""
        write_private(self.layout.ports_file, SavedPorts(by_name=self.ports).encode())
        write_private(self.layout.plan_file, self.plan.encode())

    @property
    def database_url(self) -> str:
        """The URL of the existing Postgres, or else of the private one, with its password."""
        login = f"{SERVER_USER}:{self.identity.postgres_password}"
        return self.plan.database_url or f"postgresql://{login}@{self._address(POSTGRES)}/postgres"

    @property
    def nats_url(self) -> str:
        """The URL of the existing NATS, or else of the private one, with its password."""
        login = f"{SERVER_USER}:{self.identity.nats_password}"
        return self.plan.nats_url or f"nats://{login}@{self._address(NATS)}"

    @property
    def endpoint(self) -> LocalEndpoint:
        """The address and the token with which clients on this machine reach the stack."""
        return LocalEndpoint(
            url=self.service_url(GATEWAY),
            token=self.identity.owner_token,
            version=self.plan.version,
        )

    def service_url(self, name: str) -> str:
        """Return the HTTP address of the service process `name`."""
        return f"http://{self._address(name)}"

    def _address(self, name: str) -> str:
        return f"{LOOPBACK}:{self.ports[name]}"


def without_credentials(urls: str) -> str:
    """Remove the login and the query from a URL, or from several with commas between them."""

    def strip(url: str) -> str:
        scheme, separator, rest = url.rpartition("://")
        return scheme + separator + rest.rpartition("@")[2].partition("?")[0]

    return ",".join(map(strip, urls.split(",") if urls.count("://") > 1 else [urls]))
