"""Runs `prompt` steps: renders the prompt, calls a provider, and checks the reply."""

import asyncio

from relay_domain.runs.replies import asks_for_text
from relay_flows.templates import render_prompt
from relay_harness.providers.base import (
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Provider,
    Subagent,
)
from relay_harness.providers.environment import prompt_environment
from relay_harness.providers.pricing import CostSettings
from relay_harness.steps.attempts.context import AttemptContext, StepOutputs, execute_step
from relay_harness.steps.attempts.outputs import (
    build_outputs,
    json_from_reply,
    wants_json,
)
from relay_harness.steps.attempts.subagents import resolve_subagents
from relay_proto import jsontext
from relay_proto.fields import JsonSchema
from relay_proto.runs.flow import PromptStep
from relay_proto.spend import UNKNOWN_SPEND, Spend, Usage

_OUT_OF_TOKENS = ("max_tokens", "length")
"""The vendors' stop reasons for a reply that the model did not finish."""


@execute_step.register
async def execute_prompt(step: PromptStep, attempt: AttemptContext) -> StepOutputs:
    """Call the step's provider, and make the reply the step's handoff or artifact."""
    provider = attempt.providers.get(step.provider or attempt.assignment.options.provider or "")
    meter = attempt.spend_monitor.meter
    async with attempt.spend_monitor.watching() as costs:
        provider.require_capabilities(attempt.assignment.step, step)
        request = await _build_request(step, attempt, costs)
        context = await _build_context(step, attempt, provider)
        await attempt.begin()
        meter.invoked = True
        response = await provider.invoke(request, context)
        meter.replied = True
        if not meter.spend:
            model = response.model or step.model or UNKNOWN_SPEND.model
            usage = response.usage or Usage()
            meter.spend = [Spend(model=model, usage=usage, cost_usd=response.cost_usd)]
        return await _outputs_from_reply(step, attempt, response)


async def _build_request(
    step: PromptStep, attempt: AttemptContext, costs: CostSettings
) -> InvocationRequest:
    assignment = attempt.assignment
    prompt = render_prompt(step, attempt.values, assignment.correction)
    return InvocationRequest(
        prompt=assignment.with_interruption(prompt),
        system_prompt=step.system_prompt,
        model=step.model,
        tools=step.tools,
        permission_mode=step.permission_mode,
        allow_denials=step.allow_denials,
        agents=await _subagents(step, attempt),
        json_schema=_reply_schema(step),
        max_budget_usd=assignment.budget_left_usd,
        prices=costs.prices,
        allow_overage=costs.allow_overage or assignment.options.billing == "api",
        resume_session=assignment.resume_session,
        idle_timeout=step.idle_timeout,
    )


async def _subagents(step: PromptStep, attempt: AttemptContext) -> tuple[Subagent, ...]:
    if not step.agents:
        return ()
    flow_dir = await attempt.run_context.flow_dir()
    working_dirs = (attempt.cwd(step), attempt.run_context.cwd)
    return await asyncio.to_thread(
        resolve_subagents, step.agents, attempt.values, flow_dir, working_dirs
    )


def _reply_schema(step: PromptStep) -> JsonSchema | None:
    """Return the schema that the reply must fit: `{}` for any JSON, and None for plain text."""
    if not wants_json(step):
        return None
    return step.output.json_schema or {}


async def _build_context(
    step: PromptStep, attempt: AttemptContext, provider: Provider
) -> InvocationContext:
    assignment = attempt.assignment
    options = assignment.options
    step_env = attempt.step_env(step) | {"TRACEPARENT": assignment.span}
    return InvocationContext(
        run_id=assignment.run_id,
        step_id=assignment.step,
        attempt=assignment.attempt,
        call=assignment.call,
        cwd=attempt.cwd(step),
        flow_dir=await attempt.run_context.flow_dir(),
        env=prompt_environment(
            attempt.run_context.env, step_env, provider, options.billing, options.env_allow
        ),
        billing=options.billing,
        launcher=attempt.launcher,
        meter=attempt.spend_monitor.meter,
        log=attempt.transcript.write,
    )


async def _outputs_from_reply(
    step: PromptStep, attempt: AttemptContext, response: InvocationResponse
) -> StepOutputs:
    reply = response.text.encode(errors="replace")
    attempt.transcript.write(reply if reply.endswith(b"\n") else reply + b"\n")
    json_text = None
    if wants_json(step):
        cut_off = response.stop_reason in _OUT_OF_TOKENS
        json_text = await json_from_reply(step, attempt, response.text, cut_off)
    if json_text and asks_for_text(_reply_schema(step)):
        reply = jsontext.parse(json_text).encode(errors="replace")
    return build_outputs(step, reply, json_text)
