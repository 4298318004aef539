"""`max_budget_usd`, of a step and of a run. Both count every attempt, across resumes.

Running attempts report their spend as they go, and all draw on what the run has left. None reserves
a share, so a step is never stopped while the run has money.
"""

from collections.abc import Sequence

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


def remaining_usd(run: Run, name: str) -> float | None:
    """The most that the next attempt of a step may spend."""
    limits = [
        left for left in (_run_remaining(run), _step_remaining(run, name)) if left is not None
    ]
    return min(limits, default=None)


def before_attempt(run: Run, name: str) -> list[Event]:
    """What happens instead of an attempt that there is no money for."""
    if not isinstance(run.work_step(name), PaidStep):
        return []
    if (left := _run_remaining(run)) is not None and left < _TOLERANCE_USD:
        return endings.stop_run(run, _run_failure(run, name, run.spent_usd))
    if (left := _step_remaining(run, name)) is not None and left < _TOLERANCE_USD:
        return endings.fail_step(run, name, _step_failure(run, name, left, _ADVICE_RAISE_BUDGET))
    return []


def steps_to_stop(run: Run) -> list[str]:
    """The running steps that must spend no more. A script costs nothing, and may finish."""
    if (left := _run_remaining(run)) is None or left >= -_TOLERANCE_USD:
        return []
    return [name for name in run.running if isinstance(run.work_step(name), PaidStep)]


def after_success(run: Run, ended: AttemptEnded) -> list[Event]:
    """A result that was paid for is kept, but an overspend stops the run."""
    name, added = ended.step, _added_usd(run, ended)
    was_paid = known_usd(ended.spend) > 0
    if (left := _run_remaining(run)) is not None and was_paid and left - added < -_TOLERANCE_USD:
        return endings.stop_run(run, _run_failure(run, name, run.spent_usd + added))
    if (left := _step_remaining(run, name)) is not None and left - added < -_TOLERANCE_USD:
        return endings.stop_run(run, _step_failure(run, name, left - added, _ADVICE_RESUME))
    unknown = _unknown_cost_failure(run, name, ended.spend)
    return endings.stop_run(run, unknown) if unknown else []


def after_failure(run: Run, ended: AttemptEnded, error: Failure) -> list[Event] | None:
    """Decide a failure that has to do with a budget. None leaves it to the rules for retries."""
    name, added = ended.step, _added_usd(run, ended)
    if error.code is FailureCode.BUDGET:
        # No `on_fail` applies: with a higher budget, a resume must take the step up again.
        if (left := _run_remaining(run)) is not None and left - added < _TOLERANCE_USD:
            return endings.abort_run(run, name, _run_failure(run, name, run.spent_usd + added))
        if (left := _step_remaining(run, name)) is not None and left - added < _TOLERANCE_USD:
            return endings.fail_step(
                run, name, _step_failure(run, name, left - added, _ADVICE_RAISE_BUDGET)
            )
        if error.reason == OVER_BUDGET:
            return []  # An exact figure has since replaced a high estimate, so the step goes on.
    answered = [spend for spend in ended.spend if spend != UNKNOWN_SPEND]
    if error.code not in _CUT_OFF and (unknown := _unknown_cost_failure(run, name, answered)):
        return [endings.halting_failure(name, error), *endings.stop_run(run, unknown)]
    return None


def _added_usd(run: Run, ended: AttemptEnded) -> float:
    """What a report adds to the spend that its attempt has reported while it ran."""
    attempt = run.steps[ended.step].attempts[ended.attempt - 1]
    return known_usd(ended.spend) - known_usd(attempt.spend)


def _unknown_cost_failure(run: Run, name: str, spends: Sequence[Spend]) -> Failure | None:
    models = [spend.model for spend in spends if spend.cost_usd is None]
    if not models or remaining_usd(run, name) is None:
        return None
    message = (
        f"The cost of the model {models[0]!r} is unknown, so the budget cannot be kept. "
        'Give its price under "prices" in your settings.json, and resume the run.'
    )
    return Failure(code=FailureCode.BUDGET, message=message, step=name, reason="unknown-cost")


def _run_remaining(run: Run) -> float | None:
    return None if run.budget_usd is None else run.budget_usd - run.spent_usd


def _step_budget(run: Run, name: str) -> float | None:
    step = run.work_step(name)
    return step.max_budget_usd if isinstance(step, PromptStep) else None


def _step_remaining(run: Run, name: str) -> float | None:
    if (budget := _step_budget(run, name)) is None:
        return None
    return budget - known_usd(run.steps[name].spend)


def _run_failure(run: Run, name: str, spent: float) -> Failure:
    message = (
        f"The run has spent ${spent:.4g} of its ${run.budget_usd:.4g}. "
        "To go on, resume it with a higher --max-budget-usd."
    )
    return Failure(code=FailureCode.BUDGET, message=message, step=name, reason="run")


def _step_failure(run: Run, name: str, left: float, advice: str) -> Failure:
    budget = _step_budget(run, name) or 0
    message = f"The step has spent ${budget - left:.4g} of its ${budget:.4g}. {advice}"
    return Failure(code=FailureCode.BUDGET, message=message, step=name, reason="step")
