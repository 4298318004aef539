"""One user and one repository, in which a pinned CLI runs by itself, as a step or as an agent."""

import asyncio
import json
import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from relay_harness.providers.base import InvocationRequest, Meter
from relay_harness.providers.environment import prompt_environment
from relay_harness.providers.registry import ProviderRegistry
from relay_harness.sessions.registry import session_type
from relay_proto.runs.failures import FailureCode, StepFailureError
from tests.support.agent_clis import clean_environment
from tests.support.repositories import git, new_repository
from tests.support.sessions import running
from tests.support.stories import write

PLACES = ("root", "subfolder", "worktree")
FOLDERS = {"codex": "my repo (1)"}
"""Codex alone cannot apply a permission profile in a folder with brackets in its name."""
_MARK = re.compile(r"MARK-([a-z][\w-]*)")


class Comparison:
    """Files hold marks, as in `MARK-notes`. Each way to run returns those that the model saw."""

    def __init__(self, name, context, model, scratch):
        self.name, self.context, self.model, self.scratch = name, context, model, scratch
        self.vendor = import_module(f"tests.support.vendors.{name}")
        self.root = self.checkout = self.cwd = scratch / "code" / FOLDERS.get(name, "my [repo] (1)")
        self.env = clean_environment(scratch, model.url)
        self.env |= self.vendor.agent_setup(self.env, model.url, self.root)["env"]
        self.home = Path(self.env["HOME"])
        self.failure = None

    def commit(self, files, place="root"):
        """Make the repository, and choose where in it to work."""
        texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in files.items()}
        new_repository(self.root, {"web/index.html": "", **texts})
        if place == "worktree":
            self.checkout = self.scratch / "worktrees/one"
            git(self.root, "worktree", "add", self.checkout)
        self.cwd = self.checkout / "web" if place == "subfolder" else self.checkout

    def write(self, folder, files):
        for name, content in files.items():
            write(folder / name, content)

    def will_call(self, *calls):
        """The model makes these calls, each a tool and its arguments, whatever they return."""
        self.model.set_rules([{"calls": calls}])

    async def bare(self, *arguments, **variables):
        before = len(self.model.requests)
        process = await asyncio.create_subprocess_exec(
            self.name,
            *arguments,
            cwd=self.cwd,
            env=self.env | {"PWD": str(self.cwd), **variables},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output, _ = await process.communicate(b"GO")
        self.output = output.decode()
        return self._marks_since(before)

    async def step(self, **request):
        """`failure` is then the step's denial, if it had one."""
        before, provider = len(self.model.requests), ProviderRegistry().get(self.name)
        env = prompt_environment(self.env, {}, provider, "api", ())
        context = replace(self.context, cwd=self.cwd, env=env, meter=Meter())
        self.failure = None
        try:
            asked = InvocationRequest(prompt="GO", model=self.vendor.MODEL, **request)
            await provider.invoke(asked, context)
        except StepFailureError as error:
            if error.failure.code != FailureCode.PERMISSION_DENIED:
                raise
            self.failure = error.failure
        return self._marks_since(before)

    async def agent(self, runtime="headless", **launch):
        before = len(self.model.requests)
        launch |= {"cwd": self.cwd, "env": self.env, "billing": "api", "model": self.vendor.MODEL}
        kind = session_type(self.name, runtime)
        async with running(kind, self.scratch, [self.name], **launch) as agent:
            assert await agent.send("GO") == "confirmed"
            await agent.takes_input()
        assert {turn.status for turn in agent.turns} == {"completed"}
        return self._marks_since(before)

    def _marks_since(self, before):
        bodies = [request["body"] for request in self.model.requests[before:]]
        return set(_MARK.findall(json.dumps(bodies)))
