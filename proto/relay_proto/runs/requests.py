"""The bodies of the HTTP routes for runs."""

from typing import Any

from pydantic import Field

from relay_proto.flow import Definition, Dollars, FlowSpec, VariableName
from relay_proto.model import Sha256, Slug
from relay_proto.runs.commands import Accepted
from relay_proto.runs.terms import EnvSource, RunOptions


class WithEnvironment(Definition):
    env: dict[VariableName, str] = {}
    """Kept encrypted, outside the log, until the run ends."""
    env_source: EnvSource = "spawner"


class StartRequest(WithEnvironment):
    flow: Sha256 | FlowSpec
    """A compiled flow, or the SHA-256 of a blob that holds one as JSON."""
    bundle: Sha256 | None = None
    """A blob that holds the flow's folder as a zip file."""
    input: Any = Field(default_factory=dict)
    id: Slug | None = None
    """The run's id. The same id never starts a second run in a workspace."""
    options: RunOptions = RunOptions()
    project: str | None = Field(default=None, max_length=4096)
    """The folder after which the workspace was named."""


class ResumeRequest(WithEnvironment):
    max_budget_usd: Dollars | None = None


class StartAnswer(Accepted):
    warnings: tuple[str, ...] = ()
