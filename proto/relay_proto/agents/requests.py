"""The bodies of the HTTP requests about agents."""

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
    """Spawn an agent.

    With an agent's token, what is left out comes from that agent, and nothing may be wider.
    """

    model_config = ConfigDict(extra="forbid")

    name: Name | None = None
    """The agent's name. By default, one is made from `cli`."""
    task: str | None = None
    """The agent's first prompt."""
    sender: Name | None = None
    """Whom the task is from. By default, `user`."""
    result_schema: JsonSchema | None = None
    """The JSON Schema that the agent's results must fit."""
    reviewed: bool = False
    """The caller judges each result before it is stored, with `POST /v1/agents/{agent}/reviews`."""
    keeper: Slug | None = None
    """A client lease, taken with `PUT /v1/keepers/{id}`. The lease's end releases the agent."""
    project: str | None = Field(default=None, max_length=4096)
    """The folder after which the workspace was named."""


class GuestRequest(InputModel):
    """Add a guest: an agent that you start yourself, and that fetches its own messages."""

    cli: Label
    name: Name | None = None
    channels: tuple[ChannelName, ...] = Field(default=(DEFAULT_CHANNEL,), max_length=100)


class ResultRequest(InputModel):
    """Submit an agent's result. Only a `final` one ends the waits for it."""

    data: Any
    final: bool = True
    metadata: dict[str, Any] | None = None


class KeysRequest(InputModel):
    """Type keys into an agent's terminal."""

    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    text: str = Field(default="", max_length=65536)
    base64: bytes = Field(default=b"", max_length=90_000)
    """Keys that are not text. They follow `text`."""


class NextReviewRequest(InputModel):
    """Ask for the next result that needs a verdict."""

    verdict: ReviewVerdict | None = None
    """The verdict on the review that the last response held."""
