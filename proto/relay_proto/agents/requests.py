"""The bodies of the HTTP routes for agents."""

from typing import Any

from pydantic import ConfigDict, Field

from relay_proto.agents.values import (
    DEFAULT_CHANNEL,
    AgentEnvironment,
    AgentSpec,
    ChannelName,
    ReviewVerdict,
)
from relay_proto.fields import InputModel, JsonSchema, Label, Name
from relay_proto.model import Slug


class SpawnRequest(AgentSpec, AgentEnvironment):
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


class GuestRequest(InputModel):
    cli: Label
    name: Name | None = None
    channels: tuple[ChannelName, ...] = Field(default=(DEFAULT_CHANNEL,), max_length=100)


class ResultRequest(InputModel):
    data: Any
    final: bool = True
    metadata: dict[str, Any] | None = None


class KeysRequest(InputModel):
    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    text: str = Field(default="", max_length=65536)
    base64: bytes = Field(default=b"", max_length=90_000)
    """For keys that are not text. They follow `text`."""


class NextReviewRequest(InputModel):
    verdict: ReviewVerdict | None = None
    """On the review that the last answer held."""
