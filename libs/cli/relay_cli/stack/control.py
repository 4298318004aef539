"""Starts and stops the local stack, for `relay up` and `relay down`.

Both hold the home's lock, so one runs at a time. Both may be killed at any point, and the next one
picks up from the files and the processes that it finds.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import entry_points

from relay.home import Home
from relay_cli.stack import health, ports, postgres, processes, programs
from relay_cli.stack.drain import Drain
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
"""Tells the user of progress."""


def up(
    home: Home,
    notify: Notify,
    replicas: int | None = None,
    restart: bool = False,
    pools: Sequence[str] = (),
    drain: Drain | None = None,
) -> Stack:
    """Bring the stack to where it is ready, and end no process that can be kept.

    `replicas`, `restart` and `pools` are the flags of `relay up`. `drain` says how to wait for the
    work of spawners that must stop.
    """
    request = UpRequest(
        version=__version__,
        services=tuple(sorted(entry_points(group="relay.services").names)),
        replicas=replicas,
        pools=tuple(pools),
        restart=restart,
        **health.existing_servers(),
    )
    layout = StackLayout(home)
    drain = drain or Drain(notify)
    with layout.explaining_os_errors():
        layout.create()
        with layout.locked():
            layout.create()  # A purge that held the lock before may have deleted the folders.
            observed = _observe(layout)
            decision = decide_up(observed, request)
            if decision.note:
                notify(decision.note)
            if decision.restart or not observed.alive:
                asyncio.run(health.check_existing_servers(decision.plan))
            if decision.restart:
                notify("Stopping the stack.")
                with drain.stopping_spawners(layout):
                    _stop(layout)
            elif observed.plan and observed.plan.replicas > decision.plan.replicas:
                with drain.stopping_spawners(layout, keep=decision.plan.names):
                    _stop(layout, partial(outdated_processes, plan=decision.plan, moved=set()))
            if is_newer(decision.plan.version, than=__version__):
                stack = _wait_for_stack(Stack.of(home))
            else:
                stack = _start_or_undo(layout, decision.plan, observed.plan, notify)
            write_private(home.endpoint_file, stack.endpoint.encode())
            return stack


def down(home: Home, purge: bool = False, drain: Drain | None = None) -> list[str]:
    """Stop every process, and return the names of those that were running.

    With `purge`, also delete the stack's data. With no `drain`, do not wait for running work.
    """
    layout = StackLayout(home)
    drain = drain or Drain(lambda _: None, now=True)
    with layout.explaining_os_errors():
        if not home.path.exists():
            if purge:
                postgres.kill_orphaned_backends(layout)
                layout.purge(drain.notify)  # Root keeps its cluster outside the home.
            return []
        if drain.now:
            drain.end_other_drains(layout)
        with layout.locked():
            running = list(processes.find_all(layout))
            with drain.stopping_spawners(layout):
                home.endpoint_file.unlink(missing_ok=True)
                _stop(layout)
            layout.plan_file.unlink(missing_ok=True)
            if purge:
                layout.purge(drain.notify)
            return running


def _observe(layout: StackLayout) -> ObservedStack:
    """Look at the stack as it is. Whether it is idle is asked only if it could be upgraded."""
    stack = Stack.find(layout.home)
    running = processes.find_all(layout)
    if not stack:
        return ObservedStack(alive=bool(running))
    upgradable = bool(running) and is_newer(__version__, than=stack.plan.version)
    idle = upgradable and asyncio.run(_is_idle(stack))
    return ObservedStack(
        stack.plan, alive=bool(running), supervised=SUPERVISOR in running, idle=idle
    )


async def _is_idle(stack: Stack) -> bool:
    async with health.http_client() as http:
        status = await health.fetch_gateway_status(http, stack)
    return status is not None and status.live_runs == status.live_agents == 0


def _start_or_undo(
    layout: StackLayout, plan: StackPlan, previous_plan: StackPlan | None, notify: Notify
) -> Stack:
    """Start the plan, and on failure stop what was started, so the next try takes new settings."""
    kept = processes.find_all(layout)
    try:
        return _start(layout, plan, notify)
    except StackError:
        if processes.find(layout, SUPERVISOR) != kept.get(SUPERVISOR):
            _stop(layout, lambda running: [name for name in running if name not in kept])
            if previous_plan:
                write_private(layout.plan_file, previous_plan.encode())
            else:
                layout.plan_file.unlink(missing_ok=True)
        raise


def _start(layout: StackLayout, plan: StackPlan, notify: Notify, retries: int = 2) -> Stack:
    """Start the plan, and wait until it is ready."""
    stack = _ensure_supervisor(layout, plan, notify)
    try:
        return _wait_for_stack(stack)
    except StackError:
        # Another stack can take a chosen port before it is bound. If so, choose again.
        if retries and any(ports.is_taken(layout, name, stack.ports[name]) for name in plan.names):
            return _start(layout, plan, notify, retries - 1)
        raise


def _wait_for_stack(stack: Stack) -> Stack:
    asyncio.run(health.wait_until_ready(stack, [SUPERVISOR, *stack.plan.names]))
    return stack


def _ensure_supervisor(layout: StackLayout, plan: StackPlan, notify: Notify) -> Stack:
    """See that a supervisor is running `plan`.

    A supervisor reads its plan only once. To change the plan, it is replaced, and the new one
    adopts the processes that still run.
    """
    known = SavedPorts.load(layout)
    identity = StackIdentity.load_or_create(layout)
    stack = Stack(layout, plan, identity, ports.assign(layout, plan.names, known))
    if processes.find(layout, SUPERVISOR) and stack == Stack.find(layout.home):
        return stack

    notify(f"Starting the stack in {layout.home.path}.")
    try:
        trace_settings()
    except InvalidSettings as error:
        notify(f"Tracing is off. {error}")
    programs.initialise(stack)
    moved = {name for name, port in known.items() if stack.ports[name] != port}
    if GATEWAY in moved:
        # With the old address, clients would send the token to the program that has that port.
        layout.home.endpoint_file.unlink(missing_ok=True)
        notify(
            f"Another program holds port {known[GATEWAY]}, "
            f"so the gateway moves to {stack.ports[GATEWAY]}."
        )
    _stop(layout, lambda running: outdated_processes(running, plan, moved))
    stack.save()
    processes.launch(layout, SUPERVISOR, programs.prepare(stack, SUPERVISOR))
    return stack


def _stop(layout: StackLayout, choose: Callable[[list[str]], list[str]] = list) -> None:
    """Stop the supervisor, and then the other processes that `choose` picks: by default, all."""
    # The supervisor may start more processes until it has ended, so list them only afterwards.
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
