"""From a caller's options to the request that spawns an agent."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from pydantic import ValidationError

from relay.caller import Caller
from relay.runs.loader import StrPath, absolute
from relay.settings import read_agent_settings
from relay.workspaces.selection import current_folder
from relay_proto import jsontext
from relay_proto.agents.requests import SpawnRequest
from relay_proto.agents.values import AgentRuntime
from relay_proto.errors import InvalidRequest, faults_of
from relay_proto.messages.values import USER
from relay_proto.runs.flow import Billing, JsonSchema, PermissionMode

if TYPE_CHECKING:
    from relay_flows.schemas.value_type import Typed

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
    for layer in (surroundings(caller), *layers, fixed):
        for name, value in layer.items():
            if name in _LAID_OVER and isinstance(value, Mapping):
                fields[name] = {**fields.get(name, {}), **value}
            elif value is not None:
                fields[name] = value
    if isinstance(fields.get("cwd"), str | os.PathLike):
        fields["cwd"] = absolute(fields["cwd"])
    if isinstance(fields.get("worktree"), bool) and fields.pop("worktree"):
        fields["worktree"] = {}
    try:
        return SpawnRequest.model_validate(fields).model_dump(mode="json", exclude_unset=True)
    except ValidationError as error:
        raise InvalidRequest("The agent's options have faults:", faults_of(error)) from None


def result_type(schema: Any) -> "Typed":
    from relay_flows.schemas.value_type import (
        Typed,  # It loads JSON Schema, which most callers never need.
    )

    try:
        return Typed.of(schema)
    except ValueError as error:
        raise InvalidRequest(f"The result's schema cannot be used. {error}") from None


def surroundings(caller: Caller) -> dict[str, Any]:
    """A local stack runs an agent as the caller would have. A remote one gets what is named."""
    if caller.target.is_remote:
        return {}
    return {
        **read_agent_settings(caller.target.home),
        "base_env": {jsontext.clean(n): jsontext.clean(v) for n, v in os.environ.items() if n},
        "cwd": current_folder(),
        "project": caller.workspace.project,
    }
