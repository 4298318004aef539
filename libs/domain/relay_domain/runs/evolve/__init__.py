"""Applies each event to a run's state, and keeps the run's queues up to date.

`edges` works out which nodes become due when a step ends.
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from datetime import datetime
from typing import Any

from relay_domain.runs.evolve import edges
from relay_domain.runs.state import Attempt, Expansion, Run, Scope, StepState
from relay_flows import ids
from relay_flows.graph import artifact_of, fork_id, handoff_of
from relay_proto.runs.events import (
    AttemptEnded,
    AttemptLost,
    AttemptProgressed,
    AttemptStarted,
    BodyStarted,
    RunEnded,
    RunPaused,
    RunResumed,
    RunStarted,
    RunStopping,
    RunUnpaused,
    StepAsked,
    StepAwaitingEvent,
    StepDelayed,
    StepEnded,
    StepEventMatched,
    StepFannedOut,
    StepOpened,
    StepQueued,
    StepWaiting,
)
from relay_proto.runs.failures import FailureCode
from relay_proto.runs.flow import LoopStep
from relay_proto.runs.values import StepStatus
from relay_proto.spend import OVER_BUDGET, Spend, known_usd
from relay_proto.streams import Event


def evolve(run: Run | None, event: Event, at: datetime) -> Run:
    """Apply an event to the run in place, and return the run."""
    if isinstance(event, RunStarted):
        run = _new_run(event, at)
    assert run is not None, "a run's first event is RunStarted"
    run.version += 1
    run.updated_at = at
    if handler := _EVENT_HANDLERS.get(type(event)):
        handler(run, event)
    return run


def _new_run(event: RunStarted, at: datetime) -> Run:
    run = Run(event, started_at=at, updated_at=at, env_source=event.env_source, depth=event.depth)
    run.env_names = event.env_names
    run.budget_usd = event.options.max_budget_usd or run.flow.spec.max_budget_usd
    _open_scope(run, "", Scope())
    return run


def _open_scope(run: Run, key: str, scope: Scope) -> None:
    names = run.flow.graph_at(key).steps
    run.scopes[key] = scope
    scope.unended = len(names)
    run.steps |= {key + name: StepState() for name in names}
    edges.schedule_scope(run, key)


def _on_run_paused(run: Run, event: RunPaused) -> None:
    run.status = "paused"


def _on_run_unpaused(run: Run, event: RunUnpaused) -> None:
    run.status = "running"


def _on_run_stopping(run: Run, event: RunStopping) -> None:
    run.stop = event


def _on_run_ended(run: Run, event: RunEnded) -> None:
    run.stop = RunStopping(**dict(event))
    run.status = event.status
    run.ended_at = run.updated_at
    run.queued.clear()


def _on_run_resumed(run: Run, event: RunResumed) -> None:
    run.stop = None
    run.status = "running"
    run.ended_at = None
    run.epoch += 1
    run.env_source = event.env_source
    run.env_names = event.env_names or run.env_names
    run.depth = event.depth
    run.budget_usd = event.max_budget_usd or run.budget_usd
    reopened = set(event.reopened)
    run.reopened |= reopened
    run.fanned_out = {
        id: taken for id, taken in run.fanned_out.items() if taken or id not in reopened
    }
    for id, step in run.steps.items():
        if step.ending and (step.ending.halts or id in reopened):
            _reopen(run, id, step.ending)
    edges.reschedule_all(run)


def _reopen(run: Run, id: str, ending: StepEnded) -> None:
    """Clear a step's ending, so that a resume runs the step again. Its attempts are kept."""
    before = run.steps[id]
    spec = run.flow.step(id)
    is_under_way = run.fanned_out.get(id) or id in run.expansions
    status: StepStatus = "running" if is_under_way else "pending"
    run.steps[id] = StepState(status, before.attempts, call=before.call)
    run.upstream.pop(id, None)
    if id not in run.fanned_out:
        run.upstream.pop(fork_id(id), None)
    if not ending.halts:
        _reopen_in_scope(run, id)
    # A loop that ran out of iterations gets as many again.
    ran_out = ending.error and ending.error.step == id and id in run.expansions
    if isinstance(spec, LoopStep) and ran_out:
        run.expansions[id].size += spec.max_iterations


def _reopen_in_scope(run: Run, id: str) -> None:
    key = ids.scope_of(id)
    scope = run.scopes[key]
    if key and not scope.unended:
        run.expansions[ids.owner_of(key)[0]].active += 1
    scope.unended += 1
    if scope.failed_by == id:
        scope.failed_by = None


def _on_step_queued(run: Run, event: StepQueued) -> None:
    _remove_from_queues(run, event.step)
    run.queued[event.step] = event.pool
    run.steps[event.step].status = "pending"
    run.steps[event.step].waiting_since = run.updated_at
    _number_call(run, event.step)


def _number_call(run: Run, id: str) -> None:
    """Give the step its call number. Doing so before the claim keeps a map's items in order."""
    step = run.steps[id]
    if step.call is None:
        name = ids.name_of(id)
        step.call = run.calls.get(name, 0)
        run.calls[name] = step.call + 1


def _on_step_delayed(run: Run, event: StepDelayed) -> None:
    _remove_from_queues(run, event.step)
    run.delayed[event.step] = event.until
    insort(run.delays, (event.until, event.step))
    run.steps[event.step].status = "waiting"
    edges.skip_if_body_failed(run, event.step)


def _on_step_fanned_out(run: Run, event: StepFannedOut) -> None:
    del run.instant[fork_id(event.step)]
    run.fanned_out[event.step] = event.taken
    if event.taken:
        run.steps[event.step].status = "running"
    edges.settle_fork(run, event.step, event.taken)


def _on_step_opened(run: Run, event: StepOpened) -> None:
    run.expansions[event.step] = Expansion(event.size, event.items, event.worktrees)
    run.steps[event.step].status = "running"
    edges.schedule_loop_or_map(run, event.step)


def _on_body_started(run: Run, event: BodyStarted) -> None:
    expansion = run.expansions[event.step]
    expansion.started += 1
    expansion.active += 1
    if expansion.started == expansion.size:
        # Every item has its scope now, so the lists are no longer needed.
        expansion.items = None
        expansion.worktrees = None
    around = run.scopes[ids.scope_of(event.step)]
    scope = Scope(item=event.item, worktree=event.worktree or around.worktree)
    if event.index and not event.item:  # An iteration starts with the previous one's handoffs.
        scope.write(run.scopes[ids.body_scope(event.step, event.index - 1)].handoffs)
    _open_scope(run, ids.body_scope(event.step, event.index), scope)
    edges.schedule_loop_or_map(run, event.step)


def _on_step_asked(run: Run, event: StepAsked) -> None:
    _begin_wait(run, event.step, event.until)
    run.asking[event.step] = event


def _on_step_waiting(run: Run, event: StepWaiting) -> None:
    _begin_wait(run, event.step, event.until)
    run.sleeping.add(event.step)


def _on_step_awaiting_event(run: Run, event: StepAwaitingEvent) -> None:
    _begin_wait(run, event.step, None)
    run.listening[event.step] = event
    if event.until:
        insort(run.listening_until, (event.until, event.step))


def _on_step_event_matched(run: Run, event: StepEventMatched) -> None:
    run.heard.add(event.key)
    if event.unchecked:
        _stop_listening(run, event.step)
        run.unchecked_events[event.step] = event.unchecked
        run.instant[event.step] = True


def _stop_listening(run: Run, id: str) -> None:
    wait = run.listening.pop(id, None)
    if wait and wait.until:
        del run.listening_until[bisect_left(run.listening_until, (wait.until, id))]


def _begin_wait(run: Run, id: str, until: datetime | None) -> None:
    _remove_from_queues(run, id)
    run.steps[id].status = "waiting"
    run.steps[id].deadline = until
    run.steps[id].waiting_since = run.updated_at
    if until:
        insort(run.deadlines, (until, id))


def _on_step_ended(run: Run, event: StepEnded) -> None:
    id = event.step
    step = run.steps[event.step]
    _remove_from_queues(run, id)
    run.asking.pop(id, None)
    _stop_listening(run, id)
    if event.status != "cancelled":  # After a resume, the step goes on with the event that it took.
        run.unchecked_events.pop(id, None)
    run.sleeping.discard(id)
    if step.deadline:
        del run.deadlines[bisect_left(run.deadlines, (step.deadline, id))]
    if event.kept_from:
        _number_call(run, id)
        step.call = None
    step.status = event.status
    step.ending = event
    step.deadline = None
    _store_results(run, event)
    edges.settle_step(run, event)


def _store_results(run: Run, event: StepEnded) -> None:
    key = ids.scope_of(event.step)
    spec = run.flow.step(event.step)
    if event.handoff and (handoff := handoff_of(spec)):
        run.scopes[key].write({handoff: event.handoff})
    if event.artifact and (artifact := artifact_of(spec)):
        run.artifacts[ids.artifact_folder(key) + artifact] = event.artifact
    if isinstance(spec, LoopStep) and (iterations := list(run.body_scopes(event.step))):
        run.scopes[key].write(run.scopes[iterations[-1]].handoffs)
    for name in event.absent:
        run.scopes[key].withhold(name)


def _on_attempt_started(run: Run, event: AttemptStarted) -> None:
    _remove_from_queues(run, event.step)
    _number_call(run, event.step)
    run.running[event.step] = event.holder
    step = run.steps[event.step]
    step.status = "running"
    step.attempts.append(Attempt(event.attempt, event.node, event.holder, run.updated_at))


def _on_attempt_progressed(run: Run, event: AttemptProgressed) -> None:
    attempt = run.steps[event.step].attempts[event.attempt - 1]
    _replace_spend(run, attempt, event.spend)
    attempt.session_id = event.session_id
    if event.session_id and (conversation := run.flow.conversation(event.step)):
        run.sessions[conversation] = event.session_id


def _replace_spend(run: Run, attempt: Attempt, spend: tuple[Spend, ...]) -> None:
    """Replace what an attempt was known to have spent, in the run's total too."""
    run.spent_usd += known_usd(spend) - known_usd(attempt.spend)
    attempt.spend = spend


def _on_attempt_lost(run: Run, event: AttemptLost) -> None:
    step = run.steps[event.step]
    attempt = step.attempts[event.attempt - 1]
    attempt.status = "lost"
    attempt.ended_at = run.updated_at
    attempt.spend = event.spend
    step.losses += 1
    _make_ready_again(run, event.step)


def _on_attempt_ended(run: Run, event: AttemptEnded) -> None:
    step = run.steps[event.step]
    attempt = step.attempts[event.attempt - 1]
    was_running = attempt.status == "running"
    attempt.status = event.status
    attempt.report = event
    attempt.ended_at = attempt.ended_at or run.updated_at
    _replace_spend(run, attempt, event.spend)
    if event.worktree:
        run.worktrees[event.worktree.path] = event.worktree.branch
    if event.status in ("succeeded", "failed"):
        step.call = None
    holds_session = event.session_id and attempt is step.attempts[-1] and not step.ending
    if holds_session and (conversation := run.flow.conversation(event.step)):
        run.sessions[conversation] = str(event.session_id)
    if not was_running:
        return
    if event.error and event.error.code is FailureCode.RATE_LIMIT:
        step.rate_limited_since = step.rate_limited_since or run.updated_at
    elif event.status == "failed":
        if not (event.error and event.error.reason == OVER_BUDGET):
            step.failures += 1
        step.rate_limited_since = None
    elif event.status == "lost":
        step.losses += 1
    _make_ready_again(run, event.step)


def _make_ready_again(run: Run, id: str) -> None:
    """Put the step first in the ready queue. The next event may still end or delay it."""
    del run.running[id]
    run.steps[id].status = "pending"
    run.steps[id].waiting_since = run.updated_at
    run.ready[id] = None
    run.ready.move_to_end(id, last=False)
    edges.skip_if_body_failed(run, id)


def _remove_from_queues(run: Run, id: str) -> None:
    for queue in (run.unsettled, run.instant, run.ready, run.queued):
        queue.pop(id, None)
    if until := run.delayed.pop(id, None):
        del run.delays[bisect_left(run.delays, (until, id))]


_EVENT_HANDLERS: dict[type[Event], Callable[[Run, Any], None]] = {
    RunStopping: _on_run_stopping,
    RunEnded: _on_run_ended,
    RunResumed: _on_run_resumed,
    RunPaused: _on_run_paused,
    RunUnpaused: _on_run_unpaused,
    StepOpened: _on_step_opened,
    BodyStarted: _on_body_started,
    StepAsked: _on_step_asked,
    StepWaiting: _on_step_waiting,
    StepAwaitingEvent: _on_step_awaiting_event,
    StepEventMatched: _on_step_event_matched,
    StepQueued: _on_step_queued,
    StepDelayed: _on_step_delayed,
    StepFannedOut: _on_step_fanned_out,
    StepEnded: _on_step_ended,
    AttemptStarted: _on_attempt_started,
    AttemptProgressed: _on_attempt_progressed,
    AttemptLost: _on_attempt_lost,
    AttemptEnded: _on_attempt_ended,
}
