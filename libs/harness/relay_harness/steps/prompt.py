"""Prompt steps."""

import asyncio

from relay_domain.runs.replies import asks_for_text
from relay_flows.templates import render_prompt
from relay_harness.providers.base import (
    InvocationContext,
    InvocationRequest,
    Meter,
    Provider,
    Subagent,
)
from relay_harness.providers.environment import prompt_environment
from relay_harness.providers.pricing import CostSettings
from relay_harness.steps.attempts.context import AttemptContext
from relay_harness.steps.attempts.outputs import (
    StepOutputs,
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


async def request_for(
    step: PromptStep, job: AttemptContext, costs: CostSettings
) -> InvocationRequest:
    prompt = render_prompt(step, job.values, job.assignment.correction)
    return InvocationRequest(
        prompt=job.assignment.with_interruption(prompt),
        system_prompt=step.system_prompt,
        model=step.model,
        tools=step.tools,
        permission_mode=step.permission_mode,
        allow_denials=step.allow_denials,
        agents=await _subagents(step, job),
        json_schema=_reply_schema(step),
        max_budget_usd=job.assignment.budget_left_usd,
        prices=costs.prices,
        allow_overage=costs.allow_overage or job.assignment.options.billing == "api",
        resume_session=job.assignment.resume_session,
        idle_timeout=step.idle_timeout,
    )


async def _subagents(step: PromptStep, job: AttemptContext) -> tuple[Subagent, ...]:
    if not step.agents:
        return ()
    flow_dir, working_dirs = await job.run_context.flow_dir(), (job.cwd(step), job.run_context.cwd)
    return await asyncio.to_thread(
        resolve_subagents, step.agents, job.values, flow_dir, working_dirs
    )


def _reply_schema(step: PromptStep) -> JsonSchema | None:
    return step.output.json_schema or {} if wants_json(step) else None


async def context_for(
    step: PromptStep, job: AttemptContext, provider: Provider, meter: Meter
) -> InvocationContext:
    assignment, options = job.assignment, job.assignment.options
    env = job.step_env(step) | {"TRACEPARENT": assignment.span}
    return InvocationContext(
        run_id=assignment.run_id,
        step_id=assignment.step,
        attempt=assignment.attempt,
        call=assignment.call,
        cwd=job.cwd(step),
        flow_dir=await job.run_context.flow_dir(),
        env=prompt_environment(
            job.run_context.env, env, provider, options.billing, options.env_allow
        ),
        billing=options.billing,
        launcher=job.launcher,
        meter=meter,
        log=job.transcript.write,
    )


async def run_prompt(
    step: PromptStep, job: AttemptContext, provider: Provider, meter: Meter, costs: CostSettings
) -> StepOutputs:
    provider.require_capabilities(job.assignment.step, step)
    request = await request_for(step, job, costs)
    context = await context_for(step, job, provider, meter)
    await job.begin()
    meter.invoked = True
    response = await provider.invoke(request, context)
    meter.replied = True
    if not meter.spend:
        model = response.model or step.model or UNKNOWN_SPEND.model
        usage = response.usage or Usage()
        meter.spend = [Spend(model=model, usage=usage, cost_usd=response.cost_usd)]
    reply = response.text.encode(errors="replace")
    job.transcript.write(reply if reply.endswith(b"\n") else reply + b"\n")
    cut_off = response.stop_reason in _OUT_OF_TOKENS
    json_text = (
        await json_from_reply(step, job, response.text, cut_off) if wants_json(step) else None
    )
    if json_text and asks_for_text(request.json_schema):
        reply = jsontext.parse(json_text).encode(errors="replace")
    return build_outputs(step, reply, json_text)
