"""Works out which steps a failure blocks.

A failure that is routed to a handler blocks every step that depends on the failed one. A step that
is skipped passes the block on. The block is lifted for the handler itself, and for the steps that
follow a handler that succeeded. If the handler's own failure is routed, its handler takes over.

A failure with "continue" blocks nothing, until a step is skipped for want of its handoff. What
depends on that step is then blocked, unless it also follows the failed step by another way.

Each node records what it passes on when it settles, so a decision reads only direct predecessors.
"""

from collections.abc import Iterable, Iterator

from relay_domain.runs.state import Run, Upstream
from relay_flows import ids
from relay_flows.graph import Node
from relay_proto.runs.flow import ABORT, CONTINUE, LoopStep, ParallelStep, ScriptStep


def blocking_failures(run: Run, scope: str, node: Node) -> frozenset[str]:
    """Return the failed steps that keep this node from running."""
    if not run.upstream or node.is_join:
        return frozenset()
    routers = [name for name in node.routed_from if _route_of(run, scope + name) == node.name]
    return _unhandled_failures(run, scope, node, [*node.step.depends_on, *routers])


def record_skipped(run: Run, scope: str, node: Node, causes: Iterable[str]) -> None:
    """Pass on the failures that reached a skipped node by any edge, with further `causes`."""
    failures = _unhandled_failures(run, scope, node, node.predecessors).union(causes)
    if failures:
        run.upstream[scope + node.id] = Upstream(failures=failures)


def record_ran(run: Run, scope: str, node: Node) -> None:
    """Pass on the node's own failure, if it has one, and the handlers that it follows."""
    id = scope + node.id
    failures = frozenset[str]()
    followed = _followed_handlers(run, scope, node)
    if not node.is_fork:
        if _blocks_dependents(run, id):
            failures = frozenset([id])
        elif node.is_join and run.steps[id].status == "succeeded":
            failures = _unhandled_failures(run, scope, node, node.predecessors)
        if _is_handler(run, scope, node) or skips_its_readers(run, id):
            followed |= {id}
    if failures or followed:
        run.upstream[id] = Upstream(failures, followed)


def skips_its_readers(run: Run, id: str) -> bool:
    """Return whether the step continued without its handoff, so that its readers are skipped.

    That holds in a body, so that one item does not stop the others, and for a loop's handoffs.
    Elsewhere a reader runs, and fails for the missing value.
    """
    ending = run.steps[id].ending
    if not (ending and ending.continued) or ending.handoff:
        return False
    went_wrong = ending.status == "failed" or bool(ending.exit_code or ending.absent)
    return went_wrong and (bool(ids.scope_of(id)) or isinstance(run.flow.step(id), LoopStep))


def catching_parallels(run: Run, id: str) -> list[ParallelStep]:
    """Return the innermost parallel steps around this step that have an `on_fail`."""
    catching = []
    for join in _joins_of(run, id):
        step = run.flow.step(join)
        assert isinstance(step, ParallelStep)
        catching += [step] if step.on_fail != ABORT else catching_parallels(run, join)
    return catching


def _joins_of(run: Run, id: str) -> list[str]:
    """Return the parallel steps that started this step as a branch."""
    joins = (ids.scope_of(id) + join.name for join in run.flow.node(id).branch_of)
    return [join for join in joins if run.fanned_out.get(join)]


def _with_joins(run: Run, id: str) -> Iterator[str]:
    """Yield the step, and every parallel step of which it is a branch at any depth."""
    yield id
    for join in _joins_of(run, id):
        yield from _with_joins(run, join)


def _route_of(run: Run, id: str) -> str | None:
    ending = run.steps[id].ending if id in run.steps else None  # Fork nodes have no state.
    return ending.route if ending else None


def _blocks_dependents(run: Run, id: str) -> bool:
    """Return whether the step ended in a failure that no "continue" covers."""
    ending = run.steps[id].ending
    step = run.flow.step(id)
    if not ending or ending.continued:
        return False
    if ending.status == "failed":
        on_fails = [parallel.on_fail for parallel in catching_parallels(run, id)]
        return bool(ending.route) or CONTINUE not in on_fails
    if ending.route and isinstance(step, ScriptStep):
        # The endings that 0.1.0 stored have no exit code, so there only the route can tell.
        return bool(ending.exit_code) or ending.route != step.after_exit(0)
    return False


def _handlers_of(run: Run, failed: str) -> list[str]:
    """Return the steps to which a failure was routed."""
    route = _route_of(run, failed)
    names = [route] if route else [step.on_fail for step in catching_parallels(run, failed)]
    return [ids.scope_of(failed) + name for name in names]


def _is_handler(run: Run, scope: str, node: Node) -> bool:
    """Return whether a failure was routed to this node."""
    routers = (scope + name for name in run.flow.graph_at(scope).entry(node.name).routed_from)
    return any(_route_of(run, id) == node.name and _blocks_dependents(run, id) for id in routers)


def _upstream_of(run: Run, scope: str, sources: Iterable[str]) -> Iterator[Upstream]:
    return (run.upstream[scope + id] for id in sources if scope + id in run.upstream)


def _followed_handlers(run: Run, scope: str, node: Node) -> frozenset[str]:
    passed = _upstream_of(run, scope, node.predecessors)
    return frozenset[str]().union(*(upstream.followed for upstream in passed))


def _unhandled_failures(run: Run, scope: str, node: Node, sources: Iterable[str]) -> frozenset[str]:
    """Return the failures that `sources` pass on, less those that are lifted for this node."""
    failures = {id for upstream in _upstream_of(run, scope, sources) for id in upstream.failures}
    if not failures:
        return frozenset()
    followed = _followed_handlers(run, scope, node)
    node_and_joins = set(_with_joins(run, scope + node.name))
    return frozenset(id for id in failures if not _is_lifted(run, id, node_and_joins, followed))


def _is_lifted(run: Run, failed: str, node_and_joins: set[str], followed: frozenset[str]) -> bool:
    """Return whether a failure no longer blocks a node.

    `node_and_joins` holds the node's step and the parallel steps of which it is a branch.
    """
    if skips_its_readers(run, failed):
        return failed in followed
    handlers = _handlers_of(run, failed)
    while handlers:
        handler = handlers.pop()
        if handler in node_and_joins:
            return True
        if _blocks_dependents(run, handler):
            handlers += _handlers_of(run, handler)
        elif handler in followed and run.steps[handler].status == "succeeded":
            return True
    return False
