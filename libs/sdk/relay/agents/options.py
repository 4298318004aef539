"""From a caller's options to the request that spawns an agent."""

import os
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypedDict

from pydantic import ValidationError

from relay.arguments import StrPath, absolute_path, current_folder
from relay.caller import Caller
from relay.settings import read_agent_settings
from relay_proto import jsontext
from relay_proto.agents.requests import SpawnRequest
from relay_proto.agents.values import AgentRuntime
from relay_proto.errors import InvalidRequest
from relay_proto.faults import faults_of
from relay_proto.fields import Billing, JsonSchema, PermissionMode
from relay_proto.messages.values import USER

if TYPE_CHECKING:
    from relay_flows.schemas.value_type import ValueType

_LAID_OVER = ("env", "harnesses")
"""These are merged name by name. Any other option replaces its default whole."""


class SpawnOptions(TypedDict, total=False):
    name: str | None
    runtime: AgentRuntime | None
    model: str | None
    task: str | None
    channels: Sequence[str] | None
    args: Sequence[str] | None
    cwd: StrPath | None
    env: Mapping[str, str] | None
    skip_relay_prompt: bool | None
    """Leave out Relay's instructions and its MCP server."""
    billing: Billing | None
    permission_mode: PermissionMode | None
    trust_cwd: bool | None
    """Accept the CLI's question whether to trust the folder."""
    restart: Mapping[str, float] | None
    """`max` and `backoff`."""
    worktree: bool | Mapping[str, Any] | None
    """True, or `repo` and `key`."""
    pool: str | None
    detached: bool | None
    """It outlives whoever spawned it."""


def spawn_request(
    caller: Caller, cli: StrPath, *layers: Mapping[str, Any], schema: JsonSchema | None = None
) -> dict[str, Any]:
    """Each layer of options is laid over those before it. What none sets is not sent."""
    fields: dict[str, Any] = {}
    sender = None if caller.person == USER else caller.person
    fixed = {"cli": cli, "sender": sender, "result_schema": schema}
    for layer in (inherited_options(caller), *layers, fixed):
        for name, value in layer.items():
            if name in _LAID_OVER and isinstance(value, Mapping):
                fields[name] = {**fields.get(name, {}), **value}
            elif value is not None:
                fields[name] = value
    if isinstance(fields.get("cwd"), str | os.PathLike):
        fields["cwd"] = absolute_path(fields["cwd"])
    if isinstance(fields.get("worktree"), bool) and fields.pop("worktree"):
        fields["worktree"] = {}
    try:
        return SpawnRequest.model_validate(fields).model_dump(mode="json", exclude_unset=True)
    except ValidationError as error:
        raise InvalidRequest("The agent's options have faults:", faults_of(error)) from None


def result_type(schema: Any) -> "ValueType":
    from relay_flows.schemas.value_type import (
        ValueType,  # It loads JSON Schema, which most callers never need.
    )

    try:
        return ValueType.of(schema)
    except ValueError as error:
        raise InvalidRequest(f"The result's schema cannot be used. {error}") from None


def inherited_options(caller: Caller) -> dict[str, Any]:
    """A local stack runs an agent as the caller would have. A remote one gets what is named."""
    if caller.target.is_remote:
        return {}
    return {
        **read_agent_settings(caller.target.home),
        "base_env": {jsontext.clean(n): jsontext.clean(v) for n, v in os.environ.items() if n},
        "cwd": current_folder(),
        "project": caller.workspace.project,
    }


class Models:
    class Claude(StrEnum):
        """Claude Code takes each for the latest model of its family."""

        FABLE = "fable"
        OPUS = "opus"
        SONNET = "sonnet"
        HAIKU = "haiku"

    class Codex(StrEnum):
        GPT_6_3_ASTRA = "gpt-6.3-astra"
        GPT_6_2_ASTRA = "gpt-6.2-astra"
        GPT_6_2_SOL = "gpt-6.2-sol"
        GPT_6_1_SOL = "gpt-6.1-sol"
        GPT_6_1_TERRA = "gpt-6.1-terra"
        GPT_6_LUNA = "gpt-6-luna"
        GPT_5_5 = "gpt-5.5"

    class Gemini(StrEnum):
        """Gemini CLI chooses the model for each."""

        AUTO = "auto"
        PRO = "pro"
        FLASH = "flash"
        FLASH_LITE = "flash-lite"

    class OpenCode(StrEnum):
        CLAUDE_OPUS_5_5 = "anthropic/claude-opus-5-5"
        CLAUDE_SONNET_5_5 = "anthropic/claude-sonnet-5-5"
        CLAUDE_HAIKU_5_5 = "anthropic/claude-haiku-5-5"
        GPT_5_5 = "openai/gpt-5.5"
        GEMINI_3_1_PRO = "google/gemini-3.1-pro-preview"
        GEMINI_3_8_FLASH = "google/gemini-3.8-flash"
