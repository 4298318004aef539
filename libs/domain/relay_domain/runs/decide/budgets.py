"""Enforces `max_budget_usd`, of a step and of a run. Both count every attempt, across resumes.

Running attempts report their spend as they go, and all draw on what the run has left. No attempt
reserves a share, so a step is never stopped while the run has money.
"""

from collections.abc import Sequence
from typing import TypeGuard

from relay_domain.runs.decide import endings
from relay_domain.runs.state import Run
from relay_proto.runs.events import AttemptEnded
from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.flow import PaidStep, PromptStep
from relay_proto.spend import OVER_BUDGET, UNKNOWN_SPEND, Spend, known_usd
from relay_proto.streams import Event

# Sums of floats drift, and a billionth of a dollar buys nothing.
_TOLERANCE_USD = 1e-9
_ADVICE_RAISE_BUDGET = "Raise its max_budget_usd, and fork the run with --flow."
_ADVICE_RESUME = "Its result is kept, and a resume goes on from there."
# These end an attempt before its vendor has had the chance to name the cost.
_CUT_OFF = (FailureCode.TIMEOUT, FailureCode.RATE_LIMIT, FailureCode.AUTHENTICATION)


def remaining_usd(run: Run, id: str) -> float | None:
    """Return the most that a step's next attempt may spend, or None if there is no budget."""
    limits = [
        remaining
        for remaining in (_run_remaining(run), _step_remaining(run, id))
        if remaining is not None
    ]
    return min(limits, default=None)


def before_attempt(run: Run, id: str) -> list[Event]:
    """Return the failure that replaces an attempt if its budget is spent, and otherwise nothing."""
    if not isinstance(run.work_step(id), PaidStep):
        return []
    if _is_spent(_run_remaining(run)):
        return endings.stop_run(run, _run_failure(run, id, run.spent_usd))
    remaining = _step_remaining(run, id)
    if _is_spent(remaining):
        return endings.fail_step(run, id, _step_failure(run, id, remaining, _ADVICE_RAISE_BUDGET))
    return []


def steps_to_stop(run: Run) -> list[str]:
    """Return the running paid steps of a run that is over budget. Scripts may finish."""
    if not _is_overspent(_run_remaining(run)):
        return []
    return [id for id in run.running if isinstance(run.work_step(id), PaidStep)]


def after_success(run: Run, ended: AttemptEnded) -> list[Event]:
    """Stop the run if a successful attempt overspent. The result that was paid for is kept."""
    id = ended.step
    added = _added_usd(run, ended)
    was_paid = known_usd(ended.spend) > 0
    if was_paid and _is_overspent(_run_remaining(run, added)):
        return endings.stop_run(run, _run_failure(run, id, run.spent_usd + added))
    remaining = _step_remaining(run, id, added)
    if _is_overspent(remaining):
        return endings.stop_run(run, _step_failure(run, id, remaining, _ADVICE_RESUME))
    unknown = _unknown_cost_failure(run, id, ended.spend)
    return endings.stop_run(run, unknown) if unknown else []


def after_failure(run: Run, ended: AttemptEnded, error: Failure) -> list[Event] | None:
    """Decide a failure that concerns a budget. Return None to leave it to the retry rules."""
    id = ended.step
    added = _added_usd(run, ended)
    if error.code is FailureCode.BUDGET:
        if _is_spent(_run_remaining(run, added)):
            # No `on_fail` applies: with a higher budget, a resume must take the step up again.
            return endings.abort_run(run, id, _run_failure(run, id, run.spent_usd + added))
        remaining = _step_remaining(run, id, added)
        if _is_spent(remaining):
            failure = _step_failure(run, id, remaining, _ADVICE_RAISE_BUDGET)
            return endings.fail_step(run, id, failure)
        if error.reason == OVER_BUDGET:
            return []  # An exact figure has since replaced a high estimate, so the step goes on.
    answered = [spend for spend in ended.spend if spend != UNKNOWN_SPEND]
    if error.code not in _CUT_OFF and (unknown := _unknown_cost_failure(run, id, answered)):
        return [endings.halting_failure(id, error), *endings.stop_run(run, unknown)]
    return None


def _is_spent(remaining: float | None) -> TypeGuard[float]:
    return remaining is not None and remaining < _TOLERANCE_USD


def _is_overspent(remaining: float | None) -> TypeGuard[float]:
    return remaining is not None and remaining < -_TOLERANCE_USD


def _added_usd(run: Run, ended: AttemptEnded) -> float:
    """Return what a final report adds to the spend that the attempt reported while it ran."""
    attempt = run.steps[ended.step].attempts[ended.attempt - 1]
    return known_usd(ended.spend) - known_usd(attempt.spend)


def _unknown_cost_failure(run: Run, id: str, spends: Sequence[Spend]) -> Failure | None:
    """Return a failure if a budget applies but a model's price is unknown."""
    models = [spend.model for spend in spends if spend.cost_usd is None]
    if not models or remaining_usd(run, id) is None:
        return None
    message = (
        f"The cost of the model {models[0]!r} is unknown, so the budget cannot be kept. "
        'Give its price under "prices" in your settings.json, and resume the run.'
    )
    return Failure(code=FailureCode.BUDGET, message=message, step=id, reason="unknown-cost")


def _run_remaining(run: Run, added: float = 0) -> float | None:
    """Return what is left of the run's budget once `added` is spent too, or None with no budget."""
    return None if run.budget_usd is None else run.budget_usd - run.spent_usd - added


def _step_budget(run: Run, id: str) -> float | None:
    step = run.work_step(id)
    return step.max_budget_usd if isinstance(step, PromptStep) else None


def _step_remaining(run: Run, id: str, added: float = 0) -> float | None:
    budget = _step_budget(run, id)
    return None if budget is None else budget - known_usd(run.steps[id].spend) - added


def _run_failure(run: Run, id: str, spent: float) -> Failure:
    message = (
        f"The run has spent ${spent:.4g} of its ${run.budget_usd:.4g}. "
        "To go on, resume it with a higher --max-budget-usd."
    )
    return Failure(code=FailureCode.BUDGET, message=message, step=id, reason="run")


def _step_failure(run: Run, id: str, remaining: float, advice: str) -> Failure:
    budget = _step_budget(run, id) or 0
    message = f"The step has spent ${budget - remaining:.4g} of its ${budget:.4g}. {advice}"
    return Failure(code=FailureCode.BUDGET, message=message, step=id, reason="step")
