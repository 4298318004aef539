"""What a local stack should consist of, and what `relay up` does about the stack that it finds.

This module does no I/O: `control` observes the stack, calls `decide_up`, and acts.

Each process has a name: a server's or a service's, such as `nats` or `gateway`; `gateway-2` for a
further replica; or `spawner@gpu` for the spawner of an added pool.
"""

import re
from dataclasses import dataclass

from relay_proto import is_newer
from relay_proto.errors import InvalidRequest, StackError
from relay_proto.fields import DEFAULT_POOL
from relay_proto.model import SLUG_PATTERN, Model

SUPERVISOR = "supervisor"
POSTGRES = "postgres"
NATS = "nats"
GATEWAY = "gateway"
PROJECTOR = "projector"
SPAWNER = "spawner"
SERVERS = (POSTGRES, NATS)

MAX_REPLICAS = 8
"""The private Postgres has connections for this many of each service."""
MAX_POOLS = 8
"""How many pools can be added to the default one. Each has a spawner, which needs connections."""


class StackPlan(Model):
    """What a stack runs. It is kept until `relay down`, so a crashed stack comes back as it was."""

    version: str
    services: tuple[str, ...] = ()
    replicas: int = 1
    pools: tuple[str, ...] = ()
    """The pools that are served besides the default one."""
    database_url: str | None = None
    """An existing Postgres, to use in place of a private one. `nats_url` does the same for NATS."""
    nats_url: str | None = None
    nats_ca_file: str | None = None
    nats_replicas: str | None = None
    """RELAY_NATS_REPLICAS as it was typed. The services check it."""

    @property
    def existing_servers(self) -> tuple[str | None, ...]:
        """Every setting for existing servers, so that two plans can be compared."""
        return self.database_url, self.nats_url, self.nats_ca_file, self.nats_replicas

    @property
    def servers(self) -> list[str]:
        """The names of the private servers."""
        existing = {POSTGRES: self.database_url, NATS: self.nats_url}
        return [name for name, url in existing.items() if not url]

    @property
    def names(self) -> list[str]:
        """The name of every process that the supervisor runs."""
        suffixes = ["", *(f"-{number}" for number in range(2, self.replicas + 1))]
        services = [service + suffix for service in self.services for suffix in suffixes]
        return [*self.servers, *services, *(f"{SPAWNER}@{pool}" for pool in self.pools)]


@dataclass(frozen=True)
class UpRequest:
    """What one `relay up` asks for, through its release, its flags and its environment."""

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
    """The stack as `relay up` finds it."""

    plan: StackPlan | None = None
    alive: bool = False
    """Whether any of its processes is running."""
    supervised: bool = False
    """Whether its supervisor is running."""
    idle: bool = False
    """Whether it is known to have no live run or agent. One that does not answer is busy."""


@dataclass(frozen=True)
class UpDecision:
    """What `relay up` will do."""

    plan: StackPlan
    restart: bool = False
    """Stop every process first. Otherwise those that the plan names keep running."""
    note: str | None = None
    """A sentence that tells the user why."""


def decide_up(observed: ObservedStack, request: UpRequest) -> UpDecision:
    """Decide which plan to run, and whether to restart for it.

    A running stack takes new replicas and pools at once. It takes other servers only on a restart,
    and a newer release only on a restart or when it is idle. It is never downgraded.
    """
    current = observed.plan or StackPlan(version=request.version)
    wanted = _wanted_plan(current, request)
    if is_newer(current.version, than=request.version):
        return _keep_newer_stack(current, wanted, observed, request)
    if not observed.alive or not observed.plan:
        return UpDecision(wanted, restart=observed.alive)
    if request.restart:
        return UpDecision(wanted, restart=True)

    kept = current.model_copy(update={"replicas": wanted.replicas, "pools": wanted.pools})
    if wanted.existing_servers != current.existing_servers:
        note = "The stack keeps the servers that it started with. To switch: `relay up --restart`."
        return UpDecision(kept, note=note)
    if not is_newer(request.version, than=current.version):
        return UpDecision(kept)
    if observed.idle:
        note = f"Upgrading the idle stack from {current.version} to {request.version}."
        return UpDecision(wanted, restart=True, note=note)
    note = (
        f"The stack is busy, so it stays on {current.version}. "
        f"To upgrade it to {request.version} now: `relay up --restart`."
    )
    return UpDecision(kept, note=note)


def _wanted_plan(current: StackPlan, request: UpRequest) -> StackPlan:
    """Return the plan that the request asks for. What it leaves out comes from the current plan."""
    wanted = StackPlan(
        version=request.version,
        services=request.services,
        replicas=request.replicas or current.replicas,
        pools=_with_pools(current.pools, request.pools),
        database_url=request.database_url or current.database_url,
        nats_url=request.nats_url or current.nats_url,
    )
    if not wanted.nats_url:
        return wanted
    # The options of one NATS server are not carried over to another.
    fallback = current if request.nats_url in (None, current.nats_url) else request
    options = {
        "nats_ca_file": request.nats_ca_file or fallback.nats_ca_file,
        "nats_replicas": request.nats_replicas or fallback.nats_replicas,
    }
    return wanted.model_copy(update=options)


def _with_pools(served: tuple[str, ...], asked: tuple[str, ...]) -> tuple[str, ...]:
    """Add the `asked` pools. None is removed, so asking for one never ends another's work."""
    pools = tuple(pool for pool in dict.fromkeys(served + asked) if pool != DEFAULT_POOL)
    if len(pools) > MAX_POOLS:
        raise InvalidRequest(
            f"A local stack serves up to {MAX_POOLS} pools besides the default one, not "
            f"{len(pools)}. To drop those that it has, run `relay down`."
        )
    return pools


def _keep_newer_stack(
    current: StackPlan, wanted: StackPlan, observed: ObservedStack, request: UpRequest
) -> UpDecision:
    """Leave a stack of a newer release as it is, and refuse any request that would change it."""
    fact = f"The stack runs {current.version}, which is newer than this relay ({request.version})"
    resized = (wanted.replicas, wanted.pools) != (current.replicas, current.pools)
    if request.restart or not observed.supervised or resized:
        raise StackError(f"{fact}. Use the newer relay, or stop the stack with `relay down` first.")
    return UpDecision(current, note=f"{fact}, and is left as it is.")


def service_of(name: str) -> str:
    """Return the service of a process name, such as `spawner` for `spawner-2` or `spawner@gpu`."""
    return re.sub(r"-\d+$", "", name.partition("@")[0])


def pool_of(spawner: str) -> str:
    """Return the pool that the spawner with this process name serves."""
    return spawner.partition("@")[2] or DEFAULT_POOL


def outdated_processes(running: list[str], plan: StackPlan, moved: set[str]) -> list[str]:
    """Return the processes that must end before `plan` holds, given whose ports have `moved`."""
    server_moved = not moved.isdisjoint(SERVERS)  # Every service has the server's old address.
    return [
        name
        for name in running
        if name not in plan.names or name in moved or (server_moved and name not in SERVERS)
    ]


def stop_order(names: list[str]) -> list[list[str]]:
    """Return groups to stop in turn, so that each still has what it needs to finish its work."""
    ranks = {SPAWNER: 0, NATS: 2, POSTGRES: 3}
    groups: dict[int, list[str]] = {}
    for name in names:
        groups.setdefault(ranks.get(service_of(name), 1), []).append(name)
    return [groups[rank] for rank in sorted(groups)]
