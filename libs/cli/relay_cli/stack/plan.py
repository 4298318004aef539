"""What a stack should consist of, and what `relay up` does about the one that it finds. Pure."""

import re
from dataclasses import dataclass

from relay_proto import is_newer
from relay_proto.errors import InvalidRequest, StackError
from relay_proto.fields import DEFAULT_POOL
from relay_proto.model import SLUG_PATTERN, Model

SUPERVISOR, POSTGRES, NATS = "supervisor", "postgres", "nats"
GATEWAY, PROJECTOR, SPAWNER = "gateway", "projector", "spawner"
SERVERS = (POSTGRES, NATS)

MAX_REPLICAS = 8
"""The private Postgres has connections for this many of each service."""
MAX_POOLS = 8
"""Besides the default one. Each has a spawner, with connections of its own."""


class StackPlan(Model):
    """Kept from `relay up` until `relay down`, so a crashed stack comes back as it was."""

    version: str
    services: tuple[str, ...] = ()
    replicas: int = 1
    pools: tuple[str, ...] = ()
    """Those that are served besides the default one."""
    database_url: str | None = None
    """Of an existing server, to use instead of a private one. Likewise `nats_url`."""
    nats_url: str | None = None
    nats_ca_file: str | None = None
    nats_replicas: str | None = None
    """As it was typed. The services check it."""

    @property
    def existing_servers(self) -> tuple[str | None, ...]:
        return self.database_url, self.nats_url, self.nats_ca_file, self.nats_replicas

    @property
    def servers(self) -> list[str]:
        existing = {POSTGRES: self.database_url, NATS: self.nats_url}
        return [name for name, url in existing.items() if not url]

    @property
    def names(self) -> list[str]:
        """Every process that the supervisor runs."""
        suffixes = ["", *(f"-{number}" for number in range(2, self.replicas + 1))]
        services = [service + suffix for service in self.services for suffix in suffixes]
        return [*self.servers, *services, *(f"{SPAWNER}@{pool}" for pool in self.pools)]


@dataclass(frozen=True)
class UpRequest:
    version: str
    services: tuple[str, ...]
    replicas: int | None = None
    pools: tuple[str, ...] = ()
    database_url: str | None = None
    nats_url: str | None = None
    nats_ca_file: str | None = None
    nats_replicas: str | None = None
    restart: bool = False

    def __post_init__(self) -> None:
        if self.replicas is not None and not 1 <= self.replicas <= MAX_REPLICAS:
            raise InvalidRequest(f"--replicas takes 1 to {MAX_REPLICAS}, not {self.replicas}.")
        for pool in self.pools:
            if not re.fullmatch(SLUG_PATTERN, pool):
                raise InvalidRequest(
                    f"--pool takes one name, not {pool!r}. Use up to 64 of a-z, 0-9, '_' and '-', "
                    "starting with a letter or a digit, and repeat the flag for more."
                )


@dataclass(frozen=True)
class ObservedStack:
    plan: StackPlan | None = None
    alive: bool = False
    """Whether any of its processes is."""
    supervised: bool = False
    idle: bool = False
    """Known to have no live run or agent. A stack that does not say counts as busy."""


@dataclass(frozen=True)
class UpDecision:
    plan: StackPlan
    restart: bool = False
    """Stop every process first. Otherwise those that the plan names keep running."""
    note: str | None = None


def decide_up(found: ObservedStack, request: UpRequest) -> UpDecision:
    before = found.plan or StackPlan(version=request.version)
    same_nats = before if request.nats_url in (None, before.nats_url) else request
    wanted = StackPlan(
        version=request.version,
        services=request.services,
        replicas=request.replicas or before.replicas,
        pools=_with_pools(before.pools, request.pools),
        database_url=request.database_url or before.database_url,
        nats_url=request.nats_url or before.nats_url,
    )
    if wanted.nats_url:
        options = {
            "nats_ca_file": request.nats_ca_file or same_nats.nats_ca_file,
            "nats_replicas": request.nats_replicas or same_nats.nats_replicas,
        }
        wanted = wanted.model_copy(update=options)
    if is_newer(before.version, than=request.version):
        return _keep_newer_stack(before, wanted, found, request)
    if not found.alive or not found.plan:
        return UpDecision(wanted, restart=found.alive)
    if request.restart:
        return UpDecision(wanted, restart=True)

    kept = before.model_copy(update={"replicas": wanted.replicas, "pools": wanted.pools})
    if wanted.existing_servers != before.existing_servers:
        note = "The stack keeps the servers that it started with. To switch: `relay up --restart`."
        return UpDecision(kept, note=note)
    if not is_newer(request.version, than=before.version):
        return UpDecision(kept)
    if found.idle:
        note = f"Upgrading the idle stack from {before.version} to {request.version}."
        return UpDecision(wanted, restart=True, note=note)
    note = (
        f"The stack is busy, so it stays on {before.version}. "
        f"To upgrade it to {request.version} now: `relay up --restart`."
    )
    return UpDecision(kept, note=note)


def _with_pools(served: tuple[str, ...], asked: tuple[str, ...]) -> tuple[str, ...]:
    """Only adds, so that asking for one pool never ends the work of another."""
    pools = tuple(pool for pool in dict.fromkeys(served + asked) if pool != DEFAULT_POOL)
    if len(pools) > MAX_POOLS:
        raise InvalidRequest(
            f"A local stack serves up to {MAX_POOLS} pools besides the default one, not "
            f"{len(pools)}. To drop those that it has, run `relay down`."
        )
    return pools


def _keep_newer_stack(
    before: StackPlan, wanted: StackPlan, found: ObservedStack, request: UpRequest
) -> UpDecision:
    fact = f"The stack runs {before.version}, which is newer than this relay ({request.version})"
    resized = (wanted.replicas, wanted.pools) != (before.replicas, before.pools)
    if request.restart or not found.supervised or resized:
        raise StackError(f"{fact}. Use the newer relay, or stop the stack with `relay down` first.")
    return UpDecision(before, note=f"{fact}, and is left as it is.")


def service_of(name: str) -> str:
    return re.sub(r"-\d+$", "", name.partition("@")[0])


def pool_of(spawner: str) -> str:
    return spawner.partition("@")[2] or DEFAULT_POOL


def outdated_processes(running: list[str], plan: StackPlan, moved: set[str]) -> list[str]:
    """Which processes must end before `plan` holds, given whose ports have `moved`."""
    server_moved = not moved.isdisjoint(SERVERS)  # Every service was told its old address.
    return [
        name
        for name in running
        if name not in plan.names or name in moved or (server_moved and name not in SERVERS)
    ]


def stop_order(names: list[str]) -> list[list[str]]:
    """Groups to stop in turn: each still has what it needs in order to finish its work."""
    ranks = {SPAWNER: 0, NATS: 2, POSTGRES: 3}
    groups: dict[int, list[str]] = {}
    for name in names:
        groups.setdefault(ranks.get(service_of(name), 1), []).append(name)
    return [groups[rank] for rank in sorted(groups)]
