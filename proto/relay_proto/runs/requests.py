"""The bodies of the HTTP routes for runs."""

import re
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Discriminator, Field, Tag

from relay_proto.fields import Dollars, InputModel, Label, Text, VariableName
from relay_proto.model import Sha256, Slug
from relay_proto.runs.flow import FlowSpec
from relay_proto.runs.values import Depth, EnvSource, RunOptions

WaitUntil = Literal["end", "pause"]


class EnvironmentRequest(InputModel):
    env: dict[VariableName, Text] = {}
    """Kept encrypted, outside the log. A resume or a fork gets the explicit ones again."""
    env_source: EnvSource = "spawner"
    explicit_env: tuple[VariableName, ...] = ()
    """The names in `env` that were given on purpose. With the source `spawner`, all were."""

    @property
    def explicit_values(self) -> dict[str, str]:
        if self.env_source == "spawner":
            return self.env
        return {name: self.env[name] for name in self.explicit_env if name in self.env}

    depth: Depth = 0
    """A step that sends the request gives its RELAY_RUN_DEPTH, so that it can wait for the run."""


class RequestedOptions(RunOptions):
    """A misspelt budget must not be dropped in silence."""

    model_config = ConfigDict(extra="forbid")


FlowOrHash = Annotated[
    Annotated[Sha256, Tag("sha256")] | Annotated[FlowSpec, Tag("")],
    Discriminator(lambda flow: "sha256" if isinstance(flow, str) else ""),
]
"""A compiled flow, or the SHA-256 of a blob that holds one as JSON."""


def is_flow_name(flow: object) -> bool:
    return isinstance(flow, str) and not re.fullmatch(r"[0-9a-f]{64}", flow)


class StartRequest(EnvironmentRequest):
    flow: Annotated[
        Annotated[Label, Tag("[key]")] | Annotated[FlowOrHash, Tag("")],
        Discriminator(lambda flow: "[key]" if is_flow_name(flow) else ""),
    ]
    """Or the name of a pushed flow, whose options and environment lie under those given here."""
    bundle: Sha256 | None = None
    """A blob that holds the flow's folder as a zip file."""
    input: Any = Field(default_factory=dict)
    input_validated: bool = False
    """The caller has put the input through the flow's Pydantic type, so no spawner need."""
    id: Slug | None = None
    """The run's id. The same id never starts a second run in a workspace."""
    options: RequestedOptions = RequestedOptions()
    project: str | None = Field(default=None, max_length=4096)
    """The folder after which the workspace was named."""


class ResumeRequest(EnvironmentRequest):
    max_budget_usd: Dollars | None = None


class ForkRequest(ResumeRequest):
    step: Text = Field(alias="from", max_length=4096)
    """It runs again, and so does all that depends on it."""
    flow: FlowOrHash | None = None
    bundle: Sha256 | None = None
    input: Any = None
    """The whole input, in place of the parent's."""
    input_validated: bool = False
    """The caller has put the input through the flow's Pydantic type, so no spawner need."""
    provider: Slug | None = None
    id: Slug | None = None


class AnswerRequest(InputModel):
    step: Text | None = Field(default=None, max_length=4096)
    """It may be left out while only one asks."""
    answers: dict[str, Any]


def id_taken_message(run_id: str) -> str:
    return f"The run {run_id!r} exists already, with its own flow and input."


class PushRequest(InputModel):
    flow: FlowOrHash
    bundle: Sha256 | None = None
    name: Label | None = None
    """By default, the flow's own."""
    options: RequestedOptions = RequestedOptions()
    env: dict[VariableName, Text] = {}
    """Laid over the spawner's environment. Kept encrypted, outside the log."""
