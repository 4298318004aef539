"""What a fork takes from its parent."""

from relay_proto.content import Content
from relay_proto.model import Model
from relay_proto.runs.events import StepEnded
from relay_proto.runs.values import RunOptions, StepStatus


class FileUse(Model):
    """What the files that a step uses, in the flow's folder, mean for a fork."""

    changed_file: str | None = None
    """One of them that is not as it was in the parent's copy."""
    reads_input: bool = False
    """The step's command or scripts name `RELAY_INPUT_JSON`."""


class Keepsake(Model):
    """A step that is named here ends this way as soon as the fork comes to it."""

    endings: dict[str, StepEnded] = {}
    iterations: dict[str, int] = {}
    """How far each loop is kept. A resume may have taken it past its `max_iterations`."""
    derived: dict[str, StepStatus] = {}
    """How the steps ended that follow from `endings` at no cost: skips, joins, loops and maps."""
    reruns: dict[str, str] = {}
    """Why each step's result is not kept, as a sentence."""


class ForkPlan(Model):
    lineage: str
    flow: Content
    bundle: Content | None = None
    input: Content
    options: RunOptions
    keepsake: Keepsake
