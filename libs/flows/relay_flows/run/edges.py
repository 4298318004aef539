"""Which nodes run: the counting of settled predecessors, and the rules of routes and skips."""

from collections.abc import Collection

from relay_flows.graph import Node, fork_id
from relay_flows.run.state import Run
from relay_proto.flow import ParallelStep, WorkStep
from relay_proto.runs.events import StepEnded


def recount(run: Run) -> None:
    """Work out what is due from the steps' endings alone: at the start, and at a resume."""
    nodes = run.flow.graph.nodes.values()
    for waiting in (run.enabled, run.instant, run.ready, run.queued, run.delayed):
        waiting.clear()
    run.unsettled = {node.id: len(node.predecessors) for node in nodes if not _settled(run, node)}
    for node in nodes:
        if node.id in run.unsettled and not node.predecessors:
            run.enabled.add(node.id)
            _arrive(run, node)
    for name, taken in run.forks.items():
        release_fork(run, name, taken)
    for step in run.steps.values():
        if step.ending:
            release_step(run, step.ending)


def release_fork(run: Run, name: str, taken: bool) -> None:
    fork = run.flow.graph.nodes[fork_id(name)]
    assert isinstance(fork.step, ParallelStep)
    _release(run, fork, continued=taken, routes=set(fork.step.branches) if taken else ())


def release_step(run: Run, ending: StepEnded) -> None:
    if not ending.halts:
        node = run.flow.graph.nodes[ending.step]
        _release(run, node, ending.continued, routes=(ending.route,))


def _settled(run: Run, node: Node) -> bool:
    return node.name in run.forks if node.is_fork else run.steps[node.name].ending is not None


def _release(run: Run, source: Node, continued: bool, routes: Collection[str | None]) -> None:
    for node in source.successors:
        if node.id not in run.unsettled:
            continue
        if node.name in routes if node.routed_from else continued:
            run.enabled.add(node.id)
        run.unsettled[node.id] -= 1
        if not run.unsettled[node.id]:
            _arrive(run, node)


def _arrive(run: Run, node: Node) -> None:
    runs = run.forks[node.name] if node.is_join else node.id in run.enabled
    runs = runs and not _lacks_a_handoff(run, node)
    del run.unsettled[node.id]
    run.enabled.discard(node.id)
    if runs and isinstance(node.step, WorkStep):
        run.ready[node.id] = None
    else:
        run.instant[node.id] = runs


def _lacks_a_handoff(run: Run, node: Node) -> bool:
    return any(
        all(run.steps[writer].status == "skipped" for writer in writers)
        for writers in run.flow.graph.needs[node.name]
    )
