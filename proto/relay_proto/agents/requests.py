"""The bodies of the HTTP routes for agents."""

from typing import Any

from pydantic import ConfigDict, Field

from relay_proto.agents.spec import AgentSpec, Surroundings
from relay_proto.agents.values import DEFAULT_CHANNEL, Channel
from relay_proto.fields import Definition, Label, Name
from relay_proto.model import Slug
from relay_proto.runs.flow import JsonSchema


class SpawnRequest(AgentSpec, Surroundings):
    """With an agent's token, what is left out comes from that agent, and nothing may be wider."""

    model_config = ConfigDict(extra="forbid")

    name: Name | None = None
    task: str | None = None
    sender: Name | None = None
    """Whom the task is from. By default, `user`."""
    result_schema: JsonSchema | None = None
    reviewed: bool = False
    """The caller judges each result before it is stored, with `POST /v1/agents/{agent}/reviews`."""
    keeper: Slug | None = None
    """A lease taken with `PUT /v1/keepers/{id}`. The agent is released when it ends."""
    project: str | None = Field(default=None, max_length=4096)
    """The folder after which the workspace was named."""


class GuestRequest(Definition):
    cli: Label
    name: Name | None = None
    channels: tuple[Channel, ...] = Field(default=(DEFAULT_CHANNEL,), max_length=100)


class ResultRequest(Definition):
    data: Any
    final: bool = True
    metadata: dict[str, Any] | None = None


class KeysRequest(Definition):
    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    text: str = Field(default="", max_length=65536)
    base64: bytes = Field(default=b"", max_length=90_000)
    """For keys that are not text. They follow `text`."""
