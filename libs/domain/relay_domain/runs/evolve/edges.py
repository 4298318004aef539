"""Works out which nodes of a run are due, as part of `evolve`.

Each waiting node has a count of its unsettled predecessors. When the count reaches zero, the node
is put in a queue, either to run or to be skipped. That depends on the routes that were taken, on
earlier failures, and on the handoffs that the node requires.
"""

from itertools import islice

from relay_domain.runs import blocking, values
from relay_domain.runs.state import Run
from relay_flows import ids
from relay_flows.graph import HandoffWriter, Node, fork_id
from relay_proto.runs.events import StepEnded
from relay_proto.runs.flow import LoopStep, MapStep, ParallelStep, WorkStep


def reschedule_all(run: Run) -> None:
    """Rebuild the run's queues from the steps' endings alone, after a resume."""
    run.unsettled.clear()
    run.enabled.clear()
    run.instant.clear()
    run.ready.clear()
    run.queued.clear()
    run.delayed.clear()
    run.delays.clear()
    run.session_queues.clear()
    for key, scope in run.scopes.items():
        if scope.unended:
            schedule_scope(run, key)


def schedule_scope(run: Run, scope: str) -> None:
    """Count the predecessors of a scope's waiting nodes, and queue the nodes that are due."""
    graph = run.flow.graph_at(scope)
    waiting = [node for node in graph.nodes.values() if not _is_settled(run, scope, node)]
    run.unsettled |= {scope + node.id: len(node.predecessors) for node in waiting}
    for node in waiting:
        if not node.predecessors:
            run.enabled.add(scope + node.id)
            _schedule_node(run, scope, node)
        elif scope + node.id in run.expansions:
            # A loop or a map that has started goes on, even if a predecessor runs again.
            _schedule_node(run, scope, node)
    for id in (scope + name for name in graph.steps):
        if id in run.fanned_out:
            _release_fork(run, id, run.fanned_out[id])
        if ending := run.steps[id].ending:
            _release_step(run, ending)


def settle_fork(run: Run, id: str, taken: bool) -> None:
    """Update the successors of a parallel step that has started or skipped its branches."""
    _record_upstream(run, fork_id(id), ran=taken)
    _release_fork(run, id, taken)


def _release_fork(run: Run, id: str, taken: bool) -> None:
    fork = run.flow.node(fork_id(id))
    assert isinstance(fork.step, ParallelStep)
    _release_successors(run, ids.scope_of(id), fork, set(fork.step.branches) if taken else set())


def settle_step(run: Run, ending: StepEnded) -> None:
    """Update the successors of a step that has just ended, and the step's scope."""
    if ending.halts:
        return
    key = ids.scope_of(ending.step)
    _leave_session_queue(run, ending.step)
    _record_upstream(run, ending.step, ran=ending.status != "skipped")
    if ending.fails_body and not run.scopes[key].failed_by:
        run.scopes[key].failed_by = ending.step
        _skip_unstarted(run, key)
    _release_step(run, ending)
    run.scopes[key].unended -= 1
    if key and not run.scopes[key].unended:
        owner, _ = ids.owner_of(key)
        run.expansions[owner].active -= 1
        schedule_loop_or_map(run, owner)


def schedule_loop_or_map(run: Run, id: str) -> None:
    """Make a loop or a map due if it can start a body, or has no body under way."""
    expansion = run.expansions[id]
    step = run.flow.step(id)
    has_room = isinstance(step, MapStep) and expansion.active < (step.concurrency or run.slots)
    goes_on = not run.enclosing_failure(ids.scope_of(id))
    run.instant.pop(id, None)
    if not expansion.active or (goes_on and has_room and expansion.started < expansion.size):
        run.instant[id] = goes_on


def skip_if_body_failed(run: Run, id: str) -> None:
    """Skip a step that is not running, if its item or iteration has failed."""
    if run.enclosing_failure(ids.scope_of(id)) and not run.kept(id):
        run.instant[id] = False


def _skip_unstarted(run: Run, scope: str) -> None:
    """Skip the due and waiting steps of a failed body. `_schedule_node` skips the later ones."""
    for node in run.flow.graph_at(scope).nodes.values():
        id = scope + node.id
        if _is_settled(run, scope, node) or id in run.unsettled or id in run.running:
            continue
        if id not in run.expansions:
            skip_if_body_failed(run, id)
            continue
        for body in run.body_scopes(id):
            if run.scopes[body].unended:
                _skip_unstarted(run, body)
        schedule_loop_or_map(run, id)


def _record_upstream(run: Run, id: str, ran: bool) -> None:
    """Record which failures a settled node passes on to its successors."""
    scope = ids.scope_of(id)
    node = run.flow.node(id)
    if ran:
        blocking.record_ran(run, scope, node)
    elif failed := run.enclosing_failure(scope):
        blocking.record_skipped(run, scope, node, [failed])
    else:
        lacking = _writers_of_missing_handoffs(run, scope, node)
        causes = [writer for writer in lacking if blocking.skips_its_readers(run, writer)]
        blocking.record_skipped(run, scope, node, causes)


def _is_settled(run: Run, scope: str, node: Node) -> bool:
    id = scope + node.name
    return id in run.fanned_out if node.is_fork else run.steps[id].ending is not None


def _release_step(run: Run, ending: StepEnded) -> None:
    """Work out which successors a step's ending enables, and count the step as settled."""
    scope = ids.scope_of(ending.step)
    source = run.flow.node(ending.step)
    graph = run.flow.graph_at(scope)
    led_to = {ending.route} if ending.route else set()
    if ending.continued:
        for node in source.successors:
            rejoins = ending.status == "succeeded" and graph.rejoins(source.name, node)
            if rejoins or not node.routed_from:
                led_to.add(node.name)
    _release_successors(run, scope, source, led_to)


def _release_successors(run: Run, scope: str, source: Node, led_to: set[str]) -> None:
    """Count `source` as settled for each successor, and enable those named in `led_to`."""
    for node in source.successors:
        id = scope + node.id
        if id not in run.unsettled:
            continue
        if node.name in led_to:
            run.enabled.add(id)
        run.unsettled[id] -= 1
        if not run.unsettled[id]:
            _schedule_node(run, scope, node)


def _schedule_node(run: Run, scope: str, node: Node) -> None:
    """Queue a node whose predecessors have all settled, to run or to be skipped."""
    id = scope + node.id
    runs = run.fanned_out[id] if node.is_join else id in run.enabled
    runs = runs and _may_run(run, scope, node)
    del run.unsettled[id]
    run.enabled.discard(id)
    if id in run.expansions:
        schedule_loop_or_map(run, id)
    elif runs and run.kept(id):
        # Kept results go first, so that all are copied before a terminal step can end the fork.
        run.instant[id] = True
        run.instant.move_to_end(id, last=False)
    elif runs and isinstance(node.step, WorkStep):
        _queue_for_slot(run, id)
    else:
        run.instant[id] = runs


def _queue_for_slot(run: Run, id: str) -> None:
    """Make a step ready, unless it must wait for an earlier step of its conversation to end."""
    conversation = run.flow.conversation(id)
    queue = run.session_queues.setdefault(conversation, []) if conversation else []
    queue.append(id)
    run.steps[id].waiting_since = run.updated_at
    if len(queue) == 1:
        run.ready[id] = None


def _leave_session_queue(run: Run, id: str) -> None:
    """Take an ended step out of its conversation's queue, and make the next step ready.

    The step is not always the first: a lost attempt's late success can end a step that waits.
    """
    conversation = run.flow.conversation(id) if run.session_queues else None
    if not conversation:
        return
    queue = run.session_queues.get(conversation, [])
    if id not in queue:
        return
    was_first = queue[0] == id
    queue.remove(id)
    if not queue:
        del run.session_queues[conversation]
    elif was_first:
        run.ready[queue[0]] = None


def _may_run(run: Run, scope: str, node: Node) -> bool:
    """Return whether no failure and no missing handoff rules out an enabled node."""
    if run.enclosing_failure(scope) and not run.kept(scope + node.id):
        return False
    return not (
        blocking.blocking_failures(run, scope, node)
        or _writers_of_missing_handoffs(run, scope, node)
    )


def _writers_of_missing_handoffs(run: Run, scope: str, node: Node) -> list[str]:
    """Return the writers of each required handoff whose absence makes the node skip."""
    missing = []
    for handoff, writers in run.flow.graph_at(scope).required_handoffs[node.name].items():
        without_handoff = []
        for id in (_writer_id(scope, writer) for writer in writers):
            if values.is_withheld(run, id, handoff):
                missing.append(id)
                break
            if not _left_no_handoff(run, id, handoff):
                break
            without_handoff.append(id)
        else:
            missing += without_handoff
    return missing


def _writer_id(scope: str, writer: HandoffWriter) -> str:
    return next(islice(ids.enclosing_scopes(scope), writer.levels_out, None)) + writer.name


def _left_no_handoff(run: Run, writer: str, handoff: str) -> bool:
    if isinstance(run.flow.step(writer), LoopStep):
        return not values.handoff_written_by(run, writer, handoff)
    return run.steps[writer].status == "skipped" or blocking.skips_its_readers(run, writer)
