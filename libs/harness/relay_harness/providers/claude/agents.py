"""Subagents, as Claude's `--agents` takes them."""

import os
from collections.abc import Sequence
from typing import Any

from relay_harness.providers.base import InvocationContext, Subagent
from relay_harness.providers.checkout import Checkout
from relay_harness.providers.claude.settings import config_folder
from relay_host.files import read_text
from relay_proto.runs.failures import FailureCode, StepFailureError


def definitions(agents: Sequence[Subagent], context: InvocationContext) -> dict[str, Any]:
    """None has a permission mode, hooks or servers of its own, so the step's rules bind it."""
    found = {}
    for agent in agents:
        parts = [agent.system_prompt, *(_skill(name, agent, context) for name in agent.skills)]
        fields = {
            "description": (agent.description or "").strip() or agent.name,  # Claude needs one.
            "prompt": "\n\n".join(filter(None, parts)),
            "model": agent.model or None,
            "tools": agent.tools,
            "disallowedTools": agent.disallowed_tools or None,
        }
        found[agent.name] = {key: value for key, value in fields.items() if value is not None}
    return found


def _skill(name: str, agent: Subagent, context: InvocationContext) -> str | None:
    """As text. Were Claude to load a skill, it could run commands and allow itself tools."""
    folders = [context.flow_dir, *reversed(Checkout.around(context.cwd).settings_folders)]
    homes = [folder / ".claude" for folder in folders]
    homes.append(config_folder(context.cwd, context.env))
    is_plain = "/" not in name and name not in ("", ".", "..")
    for file in (home / "skills" / name / "SKILL.md" for home in homes if is_plain):
        if os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            try:
                return f"The skill {name}, from {file.parent}:\n\n{read_text(file).strip()}"
            except ValueError as error:
                raise StepFailureError(str(error), FailureCode.INVALID_VALUE) from None
    context.log(
        f"The agent {agent.name!r} goes without the skill {name!r}: there is no such folder with "
        "a SKILL.md in .claude/skills.\n".encode()
    )
    return None
