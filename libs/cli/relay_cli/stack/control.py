"""`relay up` and `relay down`. Each holds the home's lock, and may be killed at any point."""

import asyncio
from collections.abc import Callable, Sequence
from importlib.metadata import entry_points

from relay.home import Home
from relay_cli.stack import health as probes
from relay_cli.stack import ports, postgres, processes, programs
from relay_cli.stack.drain import Drain
from relay_cli.stack.existing import existing_servers
from relay_cli.stack.health import wait_until_ready
from relay_cli.stack.layout import StackLayout, write_private
from relay_cli.stack.plan import (
    GATEWAY,
    POSTGRES,
    SUPERVISOR,
    ObservedStack,
    StackPlan,
    UpRequest,
    decide_up,
    outdated_processes,
)
from relay_cli.stack.state import SavedPorts, Stack, StackIdentity
from relay_platform.service.settings import trace_settings
from relay_proto import __version__, is_newer
from relay_proto.errors import InvalidSettings, StackError

Notify = Callable[[str], None]


def up(
    home: Home,
    say: Notify,
    replicas: int | None = None,
    restart: bool = False,
    pools: Sequence[str] = (),
    drain: Drain | None = None,
) -> Stack:
    """Bring the stack to where it is ready, ending no process that it can keep."""
    request = UpRequest(
        version=__version__,
        services=tuple(sorted(entry_points(group="relay.services").names)),
        replicas=replicas,
        pools=tuple(pools),
        restart=restart,
        **existing_servers(),
    )
    layout, drain = StackLayout(home), drain or Drain(say)
    with layout.explaining():
        layout.create()
        with layout.locked():
            layout.create()  # Again, in case a purge held the lock before us.
            found = _observe(layout)
            decision = decide_up(found, request)
            if decision.note:
                say(decision.note)
            if decision.restart or not found.alive:
                asyncio.run(probes.check_existing_servers(decision.plan))
            if decision.restart:
                say("Stopping the stack.")
                with drain.before_stopping(layout):
                    _stop(layout)
            elif found.plan and found.plan.replicas > decision.plan.replicas:
                with drain.before_stopping(layout, keep=decision.plan.names):
                    _stop(
                        layout,
                        lambda running: outdated_processes(running, decision.plan, moved=set()),
                    )
            if is_newer(decision.plan.version, than=__version__):
                stack = _wait_for_stack(Stack.of(home))
            else:
                stack = _start_or_undo(layout, decision.plan, found.plan, say)
            write_private(home.endpoint_file, stack.endpoint.encode())
            return stack


def down(home: Home, purge: bool = False, drain: Drain | None = None) -> list[str]:
    """Stop everything, and give the names of what was running. With no `drain`, do not wait."""
    layout, drain = StackLayout(home), drain or Drain(lambda _: None, now=True)
    with layout.explaining():
        if not home.path.exists():
            if purge:
                postgres.kill_orphaned_backends(layout)
                layout.purge(drain.say)  # Root's cluster outlives a deleted home.
            return []
        if drain.now:
            drain.end_other_drains(layout)
        with layout.locked():
            running = list(processes.find_all(layout))
            with drain.before_stopping(layout):
                home.endpoint_file.unlink(missing_ok=True)
                _stop(layout)
            layout.plan_file.unlink(missing_ok=True)
            if purge:
                layout.purge(drain.say)
            return running


def _observe(layout: StackLayout) -> ObservedStack:
    stack, running = Stack.find(layout.home), processes.find_all(layout)
    if not stack:
        return ObservedStack(alive=bool(running))
    upgradable = bool(running) and is_newer(__version__, than=stack.plan.version)
    idle = upgradable and asyncio.run(_is_idle(stack))
    return ObservedStack(stack.plan, bool(running), SUPERVISOR in running, idle)


async def _is_idle(stack: Stack) -> bool:
    async with probes.http_client() as http:
        status = await probes.fetch_gateway_status(http, stack)
    return status is not None and status.live_runs == status.live_agents == 0


def _start_or_undo(
    layout: StackLayout, plan: StackPlan, before: StackPlan | None, say: Notify
) -> Stack:
    """A failed start leaves only what was running before, so the next one takes new settings."""
    kept = processes.find_all(layout)
    try:
        return _start(layout, plan, say)
    except StackError:
        if processes.find(layout, SUPERVISOR) != kept.get(SUPERVISOR):
            _stop(layout, lambda running: [name for name in running if name not in kept])
            if before:
                write_private(layout.plan_file, before.encode())
            else:
                layout.plan_file.unlink(missing_ok=True)
        raise


def _start(layout: StackLayout, plan: StackPlan, say: Notify, retries: int = 2) -> Stack:
    stack = _ensure_supervisor(layout, plan, say)
    try:
        return _wait_for_stack(stack)
    except StackError:
        # Another stack can take one of our ports before it is bound. Then we choose again.
        if retries and any(ports.is_taken(layout, name, stack.ports[name]) for name in plan.names):
            return _start(layout, plan, say, retries - 1)
        raise


def _wait_for_stack(stack: Stack) -> Stack:
    asyncio.run(wait_until_ready(stack, [SUPERVISOR, *stack.plan.names]))
    return stack


def _ensure_supervisor(layout: StackLayout, plan: StackPlan, say: Notify) -> Stack:
    """See that a supervisor runs `plan`. To change the plan, replace it: the next one adopts."""
    known = SavedPorts.of(layout)
    stack = Stack(layout, plan, StackIdentity.of(layout), ports.assign(layout, plan.names, known))
    if processes.find(layout, SUPERVISOR) and stack == Stack.find(layout.home):
        return stack

    say(f"Starting the stack in {layout.home.path}.")
    try:
        trace_settings()
    except InvalidSettings as error:
        say(f"Tracing is off. {error}")
    programs.initialise(stack)
    moved = {name for name, port in known.items() if stack.ports[name] != port}
    if GATEWAY in moved:
        layout.home.endpoint_file.unlink(missing_ok=True)  # It would send the token to a stranger.
        say(
            f"Another program holds port {known[GATEWAY]}, "
            f"so the gateway moves to {stack.ports[GATEWAY]}."
        )
    _stop(layout, lambda running: outdated_processes(running, plan, moved))
    stack.save()
    processes.launch(layout, SUPERVISOR, programs.prepare(stack, SUPERVISOR))
    return stack


def _stop(layout: StackLayout, choose: Callable[[list[str]], list[str]] = list) -> None:
    """Stop the supervisor, and then those of the others that `choose` picks."""
    # Until it has ended it may start more, so the rest are listed only afterwards.
    if supervisor := processes.find(layout, SUPERVISOR):
        processes.kill([supervisor])
    running = processes.find_all(layout)
    stopping = {name: running.pop(name) for name in choose(list(running))}
    processes.stop(stopping)
    if POSTGRES not in running:
        postgres.kill_orphaned_backends(layout)
    for record in layout.records.glob("*.json"):
        if record.stem not in running:
            record.unlink()
