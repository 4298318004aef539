"""Turns an agent's spec into the command, the environment and the folders for its process.

A spawn is checked here before the agent is admitted. Each incarnation is prepared here again, since
it may start on another spawner of the pool.
"""

import asyncio
import os
import shutil
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from relay.settings import read_cost_settings
from relay_domain.agents.instructions import agent_instructions
from relay_domain.agents.state import AgentState
from relay_harness.providers.base import Host
from relay_harness.providers.environment import apply_billing, prompt_environment
from relay_harness.providers.registry import ProviderRegistry, vendor_names
from relay_harness.sessions.launch import TOKEN_VARIABLE, LaunchSpec, incarnation_lock, no_proxy_for
from relay_harness.steps.attempts.secrets import STACK_SECRETS
from relay_harness.steps.attempts.worktrees import Worktrees, worktree_name
from relay_host.git.repository import without_git_redirects
from relay_host.processes.guardian import Guardian
from relay_host.processes.launcher import Launcher
from relay_host.processes.threads import run_in_thread
from relay_proto.agents.values import AgentEnvironment, AgentSpec
from relay_proto.errors import InvalidRequest, NoProvider, UnknownCli
from relay_proto.faults import did_you_mean
from relay_proto.runs.failures import StepFailureError
from relay_proto.streams import Stream


@dataclass(frozen=True)
class AgentProgram:
    """What an agent's `cli` stands for on this host: a vendor's CLI, a harness or an executable.

    `ready`, `blocked` and `interrupt` are the settings of a named harness.
    """

    vendor: str | None
    command: Sequence[str]
    env: Mapping[str, str]
    ready: str | None = None
    blocked: str | None = None
    interrupt: str | None = None


class AgentLauncher:
    """Checks and prepares the launch of agents on this host, and cleans up after them."""

    def __init__(self, work_dir: Path, gateway_url: str, guardian: Guardian) -> None:
        self._work_dir = work_dir
        self._gateway_url = gateway_url
        self._guardian = guardian
        self._providers = ProviderRegistry()

    async def check(self, spec: AgentSpec, surroundings: AgentEnvironment) -> AgentSpec:
        """Refuse an agent that cannot start here, and else return its spec with the runtime set.

        Nothing is created.
        """
        await asyncio.to_thread(self._check, spec, surroundings)
        harness = surroundings.harnesses.get(spec.cli)
        runtime = spec.runtime or (harness.runtime if harness else "pty")
        return spec.model_copy(update={"runtime": runtime})

    async def make_cwd(
        self, stream: Stream, spec: AgentSpec, surroundings: AgentEnvironment
    ) -> tuple[str, str | None]:
        """Make the agent's working folder. Return it, and its branch if it is a worktree.

        Both outlast the agent.
        """
        cwd = Path(spec.cwd or self._work_dir / "folders" / _folder_name(stream))
        if not spec.worktree:
            cwd.mkdir(parents=True, exist_ok=True)
            return str(cwd), None
        trees = Worktrees(
            self._work_dir / "worktrees" / stream.workspace, cwd, _base_environment(surroundings)
        )
        launcher = Launcher(self._guardian, self._folder(stream), "worktree", 1)
        try:
            name = worktree_name("agent", spec.worktree.key or stream.id)
            entered = await trees.enter_named(name, spec.worktree.repo, launcher)
        except StepFailureError as error:
            await self.delete_folder(stream)
            raise InvalidRequest(error.failure.message) from None
        return str(entered.cwd), entered.made.branch

    def prepare(
        self, stream: Stream, agent: AgentState, surroundings: AgentEnvironment, token: str
    ) -> tuple[str | None, LaunchSpec]:
        """Return the agent's vendor, if it has one, and how to launch its current incarnation."""
        spec = agent.spawned.spec
        program = self._program(spec, surroundings)
        folder = self._folder(stream)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = [program.env.get("PATH", os.defpath), sysconfig.get_path("scripts")]
        relay_env = {
            "PATH": os.pathsep.join(path),
            "RELAY_URL": self._gateway_url,
            "RELAY_AGENT": agent.name,
            "RELAY_WORKSPACE": stream.workspace,
            "TRACEPARENT": agent.spawned.span(stream.id),
            TOKEN_VARIABLE: token,
            **no_proxy_for(self._gateway_url, program.env),
        }
        env = without_git_redirects(program.env) if spec.worktree else program.env
        launch = LaunchSpec(
            command=program.command,
            cwd=Path(spec.cwd or "."),
            env={**env, **relay_env},
            folder=folder,
            guardian=self._guardian,
            incarnation=agent.incarnation,
            args=spec.args,
            model=spec.model,
            billing=spec.billing,
            permission_mode=spec.permission_mode,
            trust_cwd=spec.trust_cwd,
            resume=agent.conversation_id,
            ready=program.ready,
            blocked=program.blocked,
            interrupt=program.interrupt,
            allow_overage=bool(program.vendor) and read_cost_settings().allow_overage,
        )
        if not spec.skip_relay_prompt:
            mcp_url = f"{self._gateway_url}/mcp"
            launch = replace(
                launch, mcp_url=mcp_url, instructions=agent_instructions(agent.spawned)
            )
        return program.vendor, launch

    async def evict(self, stream: Stream, incarnation: int) -> None:
        """Kill what another spawner of this host has left running of an incarnation."""
        # A process that cannot be killed keeps the next incarnation from starting.
        with suppress(StepFailureError):
            await run_in_thread(incarnation_lock(self._folder(stream), incarnation).evict)

    async def delete_folder(self, stream: Stream) -> None:
        """Delete the private folder of an agent that has ended. Its working folder stays."""
        await asyncio.to_thread(shutil.rmtree, self._folder(stream), ignore_errors=True)

    def _folder(self, stream: Stream) -> Path:
        """Return the agent's private folder, which holds Relay's own files for it."""
        return self._work_dir / "agents" / _folder_name(stream)

    def _check(self, spec: AgentSpec, surroundings: AgentEnvironment) -> None:
        cwd = Path(spec.cwd or self._work_dir)
        if spec.cwd and not (cwd.is_absolute() and os.path.isdir(cwd)):  # noqa: PTH112
            raise InvalidRequest(_missing_folder_message(cwd))
        if spec.worktree and not (spec.cwd or spec.worktree.repo):
            raise InvalidRequest("A worktree needs a repository on the spawner. Name it as `cwd`.")
        program = self._program(spec, surroundings)
        if program.vendor:
            try:
                host = Host(cwd, program.env, spec.billing, spec.model)
                self._providers.get(program.vendor).probe(host)
            except NoProvider as missing:
                raise UnknownCli(missing.message.partition(", or choose")[0]) from None
            return
        if spec.permission_mode:
            raise InvalidRequest(
                f"Relay cannot set the permissions of {spec.cli!r}, only those of "
                f"{', '.join(vendor_names())}. Leave `permission_mode` out."
            )
        name = program.command[0]
        path = program.env.get("PATH", os.defpath)
        if not shutil.which(cwd / name if "/" in name else name, path=path):
            if "/" in name and os.path.isfile(cwd / name):  # noqa: PTH113
                raise UnknownCli(f"{name!r} is not executable. Mend that with `chmod +x`.")
            hint = did_you_mean(
                spec.cli, sorted({*vendor_names(), *surroundings.harnesses} - {spec.cli})
            )
            if " " in name:
                hint = " Name only the program, and give its arguments apart from it."
            what = "The program of the harness" if spec.cli in surroundings.harnesses else "The CLI"
            raise UnknownCli(f"{what} {spec.cli!r} is not there: {name!r} is no executable.{hint}")

    def _program(self, spec: AgentSpec, surroundings: AgentEnvironment) -> AgentProgram:
        """Resolve the spec's `cli` to a command, and to an environment that obeys its billing."""
        base = _base_environment(surroundings)
        harness = surroundings.harnesses.get(spec.cli)
        if spec.cli in vendor_names():
            vendor = self._providers.get(spec.cli)
            env = prompt_environment(
                base, surroundings.env, vendor, spec.billing, surroundings.env_allow
            )
            return AgentProgram(spec.cli, [spec.cli], env)
        command = harness.command if harness else (spec.cli,)
        env = {**base, **(harness.env if harness else {}), **surroundings.env}
        name = Path(command[0]).name
        if name in vendor_names():  # A vendor's CLI obeys the billing rules, however it was named.
            env = apply_billing(env, self._providers.get(name), spec.billing)
        if not harness:
            return AgentProgram(None, command, env)
        return AgentProgram(None, command, env, harness.ready, harness.blocked, harness.interrupt)


def _base_environment(surroundings: AgentEnvironment) -> dict[str, str]:
    """Return the caller's environment, or else the spawner's, without the stack's secrets."""
    env = os.environ if surroundings.base_env is None else surroundings.base_env
    return {name: value for name, value in env.items() if name not in STACK_SECRETS}


def _folder_name(stream: Stream) -> str:
    return f"{stream.workspace}.{stream.id}"


def _missing_folder_message(cwd: Path) -> str:
    siblings: list[str] = []
    with suppress(OSError):
        siblings = [path.name for path in cwd.parent.iterdir() if path.is_dir()]
    hint = did_you_mean(cwd.name, siblings) if cwd.is_absolute() else ""
    return f"The spawner has no folder {str(cwd)!r}. Give the absolute path of one.{hint}"
