"""What a fork takes from its parent."""

from relay_proto.content import Content
from relay_proto.model import Model
from relay_proto.runs.events import StepEnded
from relay_proto.runs.terms import RunOptions


class Keepsake(Model):
    """A step that is named here ends this way as soon as the fork comes to it."""

    endings: dict[str, StepEnded] = {}
    iterations: dict[str, int] = {}
    """How far each loop is kept. A resume may have taken it past its `max_iterations`."""


class ForkPlan(Model):
    lineage: str
    flow: Content
    bundle: Content | None = None
    input: Content
    options: RunOptions
    keepsake: Keepsake
