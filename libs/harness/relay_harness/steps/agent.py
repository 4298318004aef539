"""Runs `agent` steps, by handing them to the spawner, which alone can host an agent."""

from relay_harness.steps.attempts.context import AttemptContext, StepOutputs, execute_step
from relay_proto.errors import NoProvider
from relay_proto.runs.flow import AgentStep


@execute_step.register
async def execute_agent(step: AgentStep, attempt: AttemptContext) -> StepOutputs:
    """Spawn the step's agent and return its result, while the budget is being enforced."""
    async with attempt.spend_monitor.watching():
        await attempt.begin()
        if not attempt.run_agent:
            raise NoProvider(
                "An `agent` step needs the services. Leave out `providers` and `run_dir`."
            )
        return await attempt.run_agent(step, attempt, attempt.spend_monitor.meter)
