"""Which nodes run: the counting of settled predecessors, and the rules of routes and skips."""

from collections.abc import Collection
from itertools import islice

from relay_flows import ids
from relay_flows.graph import Node, Writer, fork_id
from relay_flows.run import values
from relay_flows.run.state import Run
from relay_proto.flow import LoopStep, MapStep, ParallelStep, WorkStep
from relay_proto.runs.events import StepEnded


def recount(run: Run) -> None:
    """Work out what is due from the steps' endings alone, at a resume."""
    lines = (run.unsettled, run.enabled, run.instant, run.ready, run.queued, run.delayed)
    for waiting in (*lines, run.delays, run.speakers):
        waiting.clear()
    for key, scope in run.scopes.items():
        if scope.unended:
            count(run, key)


def count(run: Run, scope: str) -> None:
    graph = run.flow.graph_at(scope)
    waiting = [node for node in graph.nodes.values() if not _settled(run, scope, node)]
    run.unsettled |= {scope + node.id: len(node.predecessors) for node in waiting}
    for node in waiting:
        if not node.predecessors:
            run.enabled.add(scope + node.id)
            _arrive(run, scope, node)
        elif scope + node.id in run.expansions:
            # Once under way it goes on, as a taken fork does, even if a predecessor runs again.
            _arrive(run, scope, node)
    for id in (scope + name for name in graph.steps):
        if id in run.forks:
            release_fork(run, id, run.forks[id])
        if ending := run.steps[id].ending:
            _release_step(run, ending)


def release_fork(run: Run, id: str, taken: bool) -> None:
    fork = run.flow.node(fork_id(id))
    assert isinstance(fork.step, ParallelStep)
    _release(run, ids.scope_of(id), fork, taken, set(fork.step.branches) if taken else ())


def settle(run: Run, ending: StepEnded) -> None:
    """A step has just ended."""
    if ending.halts:
        return
    _pass_the_word(run, ending.step)
    _release_step(run, ending)
    key = ids.scope_of(ending.step)
    run.scopes[key].unended -= 1
    if key and not run.scopes[key].unended:
        owner, _ = ids.owner_of(key)
        run.expansions[owner].active -= 1
        attend_to_body(run, owner)


def attend_to_body(run: Run, id: str) -> None:
    """A loop or a map is due whenever it can start a body, or has none under way."""
    expansion, step = run.expansions[id], run.flow.step(id)
    has_room = isinstance(step, MapStep) and expansion.active < (step.concurrency or run.slots)
    run.instant.pop(id, None)
    if not expansion.active or (has_room and expansion.started < expansion.size):
        run.instant[id] = True


def _settled(run: Run, scope: str, node: Node) -> bool:
    id = scope + node.name
    return id in run.forks if node.is_fork else run.steps[id].ending is not None


def _release_step(run: Run, ending: StepEnded) -> None:
    source = run.flow.node(ending.step)
    _release(run, ids.scope_of(ending.step), source, ending.continued, routes=(ending.route,))


def _release(
    run: Run, scope: str, source: Node, continued: bool, routes: Collection[str | None]
) -> None:
    for node in source.successors:
        if (id := scope + node.id) not in run.unsettled:
            continue
        if node.name in routes if node.routed_from else continued:
            run.enabled.add(id)
        run.unsettled[id] -= 1
        if not run.unsettled[id]:
            _arrive(run, scope, node)


def _arrive(run: Run, scope: str, node: Node) -> None:
    id = scope + node.id
    runs = run.forks[id] if node.is_join else id in run.enabled
    runs = runs and not _lacks_a_handoff(run, scope, node)
    del run.unsettled[id]
    run.enabled.discard(id)
    if id in run.expansions:
        attend_to_body(run, id)
    elif runs and run.kept(id):
        # All that a fork keeps is copied before a terminal step can end it.
        run.instant[id] = True
        run.instant.move_to_end(id, last=False)
    elif runs and isinstance(node.step, WorkStep):
        _line_up(run, id)
    else:
        run.instant[id] = runs


def _line_up(run: Run, id: str) -> None:
    """The steps of one conversation take turns, each until it has ended."""
    conversation = run.flow.conversation(id)
    speakers = run.speakers.setdefault(conversation, []) if conversation else []
    speakers.append(id)
    if len(speakers) == 1:
        run.ready[id] = None


def _pass_the_word(run: Run, id: str) -> None:
    """A lost attempt's late success can end a step that is not first in line."""
    conversation = run.flow.conversation(id) if run.speakers else None
    if not conversation or id not in (speakers := run.speakers.get(conversation, [])):
        return
    had_the_word = speakers[0] == id
    speakers.remove(id)
    if not speakers:
        del run.speakers[conversation]
    elif had_the_word:
        run.ready[speakers[0]] = None


def _lacks_a_handoff(run: Run, scope: str, node: Node) -> bool:
    return any(
        all(_passed_over(run, scope, writer, handoff) for writer in writers)
        for handoff, writers in run.flow.graph_at(scope).needs[node.name].items()
    )


def _passed_over(run: Run, scope: str, writer: Writer, handoff: str) -> bool:
    home = next(islice(ids.outwards(scope), writer.levels_out, None))
    if isinstance(run.flow.step(home + writer.name), LoopStep):
        return not values.made_by(run, home + writer.name, handoff)
    return run.steps[home + writer.name].status == "skipped"
