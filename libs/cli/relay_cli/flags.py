"""The flags that several commands share."""

from typing import Annotated

from cyclopts import Parameter

Switch = Annotated[bool, Parameter(negative="", show_default=False)]
JsonFlag = Annotated[Switch, Parameter(name="--json", help="Print one JSON document on stdout.")]
YesFlag = Annotated[Switch, Parameter(name=["--yes", "-y"], help="Do not ask first.")]
FollowFlag = Annotated[Switch, Parameter(name=["--follow", "-f"], help="Go on until the run ends.")]
DetachFlag = Annotated[Switch, Parameter(help="Return as soon as the run is stored.")]
AllFlag = Annotated[Switch, Parameter(name="--all", help="In every workspace.")]
WorkspaceFlag = Annotated[
    str | None, Parameter(help="By default RELAY_WORKSPACE, or the name of the git repository.")
]
EnvFlag = Annotated[
    tuple[str, ...],
    Parameter(
        negative="",
        consume_multiple=False,
        show_default=False,
        help="NAME or NAME=VALUE: a variable for the steps. Repeat it for more.",
    ),
]
BudgetFlag = Annotated[float | None, Parameter(help="Stop the run once it has cost this much.")]
RunArgument = Annotated[str, Parameter(name="RUN", help="A run's id, or a unique start of it.")]
FlowArgument = Annotated[str, Parameter(name="FLOW", help="A folder with a flow.py.")]
