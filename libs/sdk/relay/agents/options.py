"""The options of a spawn, and the request that the SDK and `relay spawn` build from them."""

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

_MERGED_OPTIONS = ("env", "harnesses")
"""These options are merged with their defaults, key by key. Any other replaces its default."""


class SpawnOptions(TypedDict, total=False):
    """The keyword options of `AgentRelay.spawn_agent`."""

    name: str | None
    """The agent's name, in which case does not count.

    By default it comes from `cli`: `Claude`, then `Claude-2`. A name that is reused makes a new
    agent, with no messages and no result.
    """
    runtime: AgentRuntime | None
    """`pty` runs the CLI in a terminal. `headless` uses the CLI's own protocol, or else ACP."""
    model: str | None
    """The model, as the CLI names it. `Models` has some of the names."""
    task: str | None
    """The agent's first prompt."""
    channels: Sequence[str] | None
    """The channels that the agent joins, in place of those of the `AgentRelay`."""
    args: Sequence[str] | None
    """More arguments for the CLI."""
    cwd: StrPath | None
    """The agent's folder on the spawner. On the local stack, by default the caller's."""
    env: Mapping[str, str] | None
    """Values to lay over the agent's environment."""
    skip_relay_prompt: bool | None
    """Whether to leave out Relay's instructions and its MCP tools."""
    billing: Billing | None
    """Who pays for the model. `subscription` withholds API keys, and `api` passes them on."""
    permission_mode: PermissionMode | None
    """What the agent may do, as for a prompt step. By default, the vendor's own settings apply."""
    trust_cwd: bool | None
    """Whether to say yes if the CLI asks whether to trust the folder."""
    restart: Mapping[str, float] | None
    """With `{"max": 3, "backoff": 2}`, a crashed agent comes back up to 3 times, with its
    conversation and its messages. The first wait is 2 s, and each is twice the last, up to 5
    minutes.
    """
    worktree: bool | Mapping[str, Any] | None
    """True, or a mapping with `repo` and `key`, gives the agent a git worktree of its own."""
    pool: str | None
    """The pool of spawners that hosts the agent."""
    detached: bool | None
    """Whether the agent outlives whoever spawned it."""


def spawn_request(
    caller: Caller, cli: StrPath, *layers: Mapping[str, Any], schema: JsonSchema | None = None
) -> dict[str, Any]:
    """Build the body of a spawn request, and refuse options that have faults.

    Each layer of options is laid over the layers before it. An option that no layer sets is not
    sent.
    """
    fields: dict[str, Any] = {}
    sender = None if caller.person == USER else caller.person
    fixed = {"cli": cli, "sender": sender, "result_schema": schema}
    for layer in (inherited_options(caller), *layers, fixed):
        for name, value in layer.items():
            if name in _MERGED_OPTIONS and isinstance(value, Mapping):
                fields[name] = {**fields.get(name, {}), **value}
            elif value is not None:
                fields[name] = value
    if isinstance(fields.get("cwd"), str | os.PathLike):
        fields["cwd"] = absolute_path(fields["cwd"])
    if fields.get("worktree") is True:
        fields["worktree"] = {}
    elif fields.get("worktree") is False:
        del fields["worktree"]
    try:
        return SpawnRequest.model_validate(fields).model_dump(mode="json", exclude_unset=True)
    except ValidationError as error:
        raise InvalidRequest("The agent's options have faults:", faults_of(error)) from None


def result_type(schema: Any) -> "ValueType":
    """Return the type of a result's `schema`, or refuse a schema that cannot be used."""
    from relay_flows.schemas.value_type import (
        ValueType,  # It loads JSON Schema, which most callers never need.
    )

    try:
        return ValueType.of(schema)
    except ValueError as error:
        raise InvalidRequest(f"The result's schema cannot be used. {error}") from None


def inherited_options(caller: Caller) -> dict[str, Any]:
    """Return what an agent takes over from its caller: settings, environment and folder.

    The local stack runs an agent as the caller would have. A remote stack gets only what is named.
    """
    if caller.target.is_remote:
        return {}
    return {
        **read_agent_settings(caller.target.home),
        "base_env": {
            jsontext.clean(name): jsontext.clean(value)
            for name, value in os.environ.items()
            if name
        },
        "cwd": current_folder(),
        "project": caller.workspace.project,
    }


class Models:
    """Names for the `model` option, by vendor. Each is a plain string, and any other will do."""

    class Claude(StrEnum):
        """Aliases, each of which Claude Code takes for the latest model of its family."""

        FABLE = "fable"
        OPUS = "opus"
        SONNET = "sonnet"
        HAIKU = "haiku"

    class Codex(StrEnum):
        """Models of the Codex CLI."""

        GPT_6_3_ASTRA = "gpt-6.3-astra"
        GPT_6_2_ASTRA = "gpt-6.2-astra"
        GPT_6_2_SOL = "gpt-6.2-sol"
        GPT_6_1_SOL = "gpt-6.1-sol"
        GPT_6_1_TERRA = "gpt-6.1-terra"
        GPT_6_LUNA = "gpt-6-luna"
        GPT_5_5 = "gpt-5.5"

    class Gemini(StrEnum):
        """Aliases, for each of which Gemini CLI chooses the model."""

        AUTO = "auto"
        PRO = "pro"
        FLASH = "flash"
        FLASH_LITE = "flash-lite"

    class OpenCode(StrEnum):
        """Models of OpenCode, each after the name of its provider."""

        CLAUDE_OPUS_5_5 = "anthropic/claude-opus-5-5"
        CLAUDE_SONNET_5_5 = "anthropic/claude-sonnet-5-5"
        CLAUDE_HAIKU_5_5 = "anthropic/claude-haiku-5-5"
        GPT_5_5 = "openai/gpt-5.5"
        GEMINI_3_1_PRO = "google/gemini-3.1-pro-preview"
        GEMINI_3_8_FLASH = "google/gemini-3.8-flash"
