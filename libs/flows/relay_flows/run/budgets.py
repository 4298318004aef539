"""`max_budget_usd`, of a step and of a run. Both count every attempt, across resumes."""

from collections.abc import Sequence

from relay_flows.run import endings
from relay_flows.run.state import Run
from relay_proto.failures import Failure, FailureCode
from relay_proto.flow import PaidStep, PromptStep
from relay_proto.messages import Event
from relay_proto.spend import Spend

# Sums of floats drift, and a billionth of a dollar buys nothing.
_DUST_USD = 1e-9
_RAISE_IT = "Raise its max_budget_usd, and fork the run with --flow."
_GO_ON = "Its result is kept, and a resume goes on from there."


def left_usd(run: Run, name: str) -> float | None:
    """The most that the next attempt of a step may spend."""
    limits = [left for left in (_run_left(run), _step_left(run, name)) if left is not None]
    return min(limits, default=None)


def before_attempt(run: Run, name: str) -> list[Event]:
    """What happens instead of an attempt that there is no money for."""
    if not isinstance(run.work_step(name), PaidStep):
        return []
    if (left := _run_left(run)) is not None and left < _DUST_USD:
        return endings.stop(run, _run_failure(run, name, run.spent_usd))
    if (left := _step_left(run, name)) is not None and left < _DUST_USD:
        return endings.fail(run, name, _step_failure(run, name, left, _RAISE_IT))
    return []


def after_success(run: Run, name: str, spends: Sequence[Spend]) -> list[Event]:
    """A result that was paid for is kept, but an overspend stops the run."""
    cost = sum(spend.cost_usd or 0 for spend in spends)
    if (left := _run_left(run)) is not None and cost and left - cost < -_DUST_USD:
        return endings.stop(run, _run_failure(run, name, run.spent_usd + cost))
    if (left := _step_left(run, name)) is not None and left - cost < -_DUST_USD:
        return endings.stop(run, _step_failure(run, name, left - cost, _GO_ON))
    unknown = unknown_cost(run, name, spends)
    return endings.stop(run, unknown) if unknown else []


def unknown_cost(run: Run, name: str, spends: Sequence[Spend]) -> Failure | None:
    models = [spend.model for spend in spends if spend.cost_usd is None]
    if not models or left_usd(run, name) is None:
        return None
    message = (
        f"The cost of the model {models[0]!r} is unknown, so the budget cannot be kept. "
        "Use a model with a known price, or run with no budget."
    )
    return Failure(code=FailureCode.BUDGET, message=message, step=name, reason="unknown-cost")


def _run_left(run: Run) -> float | None:
    return None if run.budget_usd is None else run.budget_usd - run.spent_usd


def _step_budget(run: Run, name: str) -> float | None:
    step = run.work_step(name)
    return step.max_budget_usd if isinstance(step, PromptStep) else None


def _step_left(run: Run, name: str) -> float | None:
    if (budget := _step_budget(run, name)) is None:
        return None
    return budget - sum(spend.cost_usd or 0 for spend in run.steps[name].spend)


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
