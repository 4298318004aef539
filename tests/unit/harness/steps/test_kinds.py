"""Each kind of step that a spawner runs is found from its model, with no list to keep."""

import pytest

from relay import step
from relay_harness.steps.attempts import execution
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.flow import WORK_STEPS, WorkStep


def test_the_built_in_kinds_are_found_and_their_shared_base_is_not():
    assert {"prompt", "agent", "script", "branch"} <= set(WORK_STEPS)
    assert all(model.model_fields["kind"].default == kind for kind, model in WORK_STEPS.items())


@pytest.mark.parametrize("kind", WORK_STEPS)
def test_each_kind_has_a_constructor_and_a_function_that_runs_it(kind):
    dispatch = execution.execute_step.dispatch
    assert dispatch(WORK_STEPS[kind]) is not dispatch(WorkStep)
    assert callable(getattr(step, kind))


async def test_a_kind_with_no_module_fails_its_step_and_says_what_to_add():
    class NapStep(WorkStep):
        kind: str = "nap"

    with pytest.raises(StepFailureError, match=r"No module in relay_harness\.steps runs 'nap'"):
        await execution.execute_step(NapStep(), None)
