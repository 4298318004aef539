"""The bodies of the HTTP requests about runs and pushed flows."""

import re
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Discriminator, Field, Tag

from relay_proto.fields import Dollars, InputModel, Label, Text, VariableName
from relay_proto.model import Sha256, Slug
from relay_proto.runs.flow import FlowSpec
from relay_proto.runs.values import Depth, EnvSource, RunOptions

WaitUntil = Literal["end", "pause"]


class EnvironmentRequest(InputModel):
    """The part of a request that gives a run its environment."""

    env: dict[VariableName, Text] = {}
    """Kept encrypted, outside the log. A resume or a fork gets the explicit variables again."""
    env_source: EnvSource = "spawner"
    """Whose environment the steps start from."""
    explicit_env: tuple[VariableName, ...] = ()
    """The names in `env` that were given on purpose. With the source `spawner`, all were."""
    depth: Depth = 0
    """A step that sends the request gives its RELAY_RUN_DEPTH, so that it can wait for the run."""

    @property
    def explicit_values(self) -> dict[str, str]:
        """The variables that were given on purpose, with their values."""
        if self.env_source == "spawner":
            return self.env
        return {name: self.env[name] for name in self.explicit_env if name in self.env}


class RequestedOptions(RunOptions):
    """A run's options. An unknown one is refused, so that a misspelt budget is not dropped."""

    model_config = ConfigDict(extra="forbid")


FlowOrHash = Annotated[
    Annotated[Sha256, Tag("sha256")] | Annotated[FlowSpec, Tag("")],
    Discriminator(lambda flow: "sha256" if isinstance(flow, str) else ""),
]
"""A compiled flow, or the SHA-256 of a blob that holds one as JSON."""


def is_flow_name(flow: object) -> bool:
    """Return whether a request's `flow` names a pushed flow, and is no hash or compiled flow."""
    return isinstance(flow, str) and not re.fullmatch(r"[0-9a-f]{64}", flow)


class StartRequest(EnvironmentRequest):
    """Start a run."""

    flow: Annotated[
        Annotated[Label, Tag("[key]")] | Annotated[FlowOrHash, Tag("")],
        Discriminator(lambda flow: "[key]" if is_flow_name(flow) else ""),
    ]
    """A compiled flow, the SHA-256 of a blob that holds one, or the name of a pushed flow.

    The options and the environment given here are laid over a pushed flow's.
    """
    bundle: Sha256 | None = None
    """A blob that holds the flow's folder as a zip file."""
    input: Any = Field(default_factory=dict)
    input_validated: bool = False
    """The caller has put the input through the flow's Pydantic type, so no spawner needs to."""
    id: Slug | None = None
    """The run's id. The same id never starts a second run in a workspace."""
    options: RequestedOptions = RequestedOptions()
    project: str | None = Field(default=None, max_length=4096)
    """The folder after which the workspace was named."""


class ResumeRequest(EnvironmentRequest):
    """Go on with a run that has stopped."""

    max_budget_usd: Dollars | None = None
    """Replaces the run's budget."""


class ForkRequest(ResumeRequest):
    """Start a new run that keeps what it can of this run's results."""

    step: Text = Field(alias="from", max_length=4096)
    """The step that runs again, with all that depends on it."""
    flow: FlowOrHash | None = None
    """An edited flow, in place of the parent's."""
    bundle: Sha256 | None = None
    input: Any = None
    """The whole input, in place of the parent's."""
    input_validated: bool = False
    """The caller has put the input through the flow's Pydantic type, so no spawner needs to."""
    provider: Slug | None = None
    id: Slug | None = None


class AnswerRequest(InputModel):
    """Answer the questions of an `ask` step."""

    step: Text | None = Field(default=None, max_length=4096)
    """The step. It may be left out while only one step asks."""
    answers: dict[str, Any]
    """Each answer, by its question's id."""


def id_taken_message(run_id: str) -> str:
    """Return the warning for a request that starts no run, because its id exists."""
    return f"The run {run_id!r} exists already, with its own flow and input."


class PushRequest(InputModel):
    """Keep a flow under a name, for triggers, the console and requests that name it."""

    flow: FlowOrHash
    bundle: Sha256 | None = None
    name: Label | None = None
    """The name to keep it under. By default, the flow's own."""
    options: RequestedOptions = RequestedOptions()
    env: dict[VariableName, Text] = {}
    """Variables that are laid over the spawner's. They are kept encrypted, outside the log."""
