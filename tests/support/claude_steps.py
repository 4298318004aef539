"""Asking the pinned Claude Code as a prompt step does."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from relay_harness.providers.base import Host, InvocationRequest, Meter
from relay_harness.providers.claude import ClaudeProvider
from relay_harness.providers.environment import prompt_environment
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import Usage

ONE_CALL = Usage(input_tokens=100, output_tokens=20)
ONE_CALL_USD = pytest.approx(0.0008)
SUBSCRIBED = {"CLAUDE_CODE_OAUTH_TOKEN": "dummy", "CLAUDE_CODE_MAX_RETRIES": "0"}
PERSONAL_PLAN = {"CLAUDE_CODE_SUBSCRIPTION_TYPE": "max"}
"""Unless it knows the plan, Claude spends 18 s trying to fetch an organisation's policy."""
EVERY_TOOL = {"ENABLE_TOOL_SEARCH": "false"}
"""Or the rarer tools are left out of the request, and the scripted model cannot call them."""


class Claude:
    def __init__(self, context, model, env):
        self.context, self.model, self.env = context, model, env
        self.project, self.home = context.cwd, Path(env["HOME"])

    async def ask(self, prompt="GO", *, billing="api", env=None, env_allow=(), **request):
        provider = ClaudeProvider()
        self.meter = Meter()
        env = prompt_environment(self.env, env or {}, provider, billing, env_allow)
        context = replace(self.context, env=env, billing=billing, meter=self.meter)
        return await provider.invoke(InvocationRequest(prompt=prompt, **request), context)

    async def fail(self, *prompt, **request):
        with pytest.raises(StepFailureError) as raised:
            await self.ask(*prompt, **request)
        return raised.value.failure

    def probe(self, billing):
        provider = ClaudeProvider()
        env = prompt_environment(self.env, {}, provider, billing, ())
        return provider.probe(Host(self.project, env, billing))

    def will_call(self, tool, *more_rules, **arguments):
        self.model.set_rules(
            [{"contains": "GO", "tool": tool, "arguments": arguments}, *more_rules]
        )

    def sent(self):
        return json.dumps(self.model.requests[-1]["body"])


def write(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))
