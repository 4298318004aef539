"""Asking for the validators of a flow's Pydantic types to be run on a value."""

from relay_proto import subjects
from relay_proto.content import Content
from relay_proto.errors import Fault
from relay_proto.model import Model, Slug
from relay_proto.runs.flow import FlowCode
from relay_proto.runs.values import EnvSource
from relay_proto.streams import Command

VALIDATOR_SECONDS = 60
"""How long importing a flow and validating one value may take."""


class Validators(Model):
    """Says which type's validators are meant, and where they run."""

    run_id: Slug
    step: str | None = None
    """The path of the step whose output has the type. None means the flow's input."""
    code: FlowCode
    bundle: Content | None = None
    pool: Slug
    cwd: str | None = None
    env_source: EnvSource


class Validated(Model):
    faults: tuple[Fault, ...] = ()
    """Why the value is refused."""
    input: str | None = None
    """For the flow's input: the JSON that the type makes of the value."""
    problem: str | None = None
    """Why the validators reached no verdict."""


class RunValidators(Command[Validated]):
    """For any spawner of the pool. They get the origin's sealed environment, or else the run's."""

    subject = subjects.command("spawner", "validate.{node}")
    timeout_seconds = VALIDATOR_SECONDS + 10
    validators: Validators
    value: str | None = None
    """As JSON. With none, it only checks that the type can be imported."""
