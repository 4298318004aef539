"""The flags and arguments that several commands share, as annotated types with their help."""

from typing import Annotated

from cyclopts import Parameter

from relay_proto.fields import Billing

Switch = Annotated[bool, Parameter(negative="", show_default=False)]
"""A flag that takes no value, and has no `--no-` form."""
JsonFlag = Annotated[Switch, Parameter(name="--json", help="Print one JSON document on stdout.")]
YesFlag = Annotated[Switch, Parameter(name=["--yes", "-y"], help="Do not ask for confirmation.")]
FollowFlag = Annotated[
    Switch, Parameter(name=["--follow", "-f"], help="Keep printing until the run ends.")
]
DetachFlag = Annotated[
    Switch, Parameter(help="Return as soon as the run is stored, without following it.")
]
AllFlag = Annotated[Switch, Parameter(name="--all", help="Include every workspace.")]
WorkspaceFlag = Annotated[
    str | None,
    Parameter(help="The workspace. By default RELAY_WORKSPACE, or the git repository's name."),
]
Repeated = Annotated[
    tuple[str, ...], Parameter(negative="", consume_multiple=False, show_default=False)
]
"""A flag that takes one value, and may be given several times."""
EnvFlag = Annotated[
    Repeated, Parameter(help="NAME or NAME=VALUE: a variable for the steps. Repeat it for more.")
]
ChannelsFlag = Annotated[
    Repeated,
    Parameter(help="A channel for the agent to join, in place of general. Repeat it for more."),
]
TextFlag = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
"""A flag whose value is free text, and so may start with a hyphen."""
AsFlag = Annotated[
    str | None, Parameter(name="--as", help="The name to read as. By default, user.")
]
TimeoutFlag = Annotated[
    float | None, Parameter(help="Give up after this many seconds, and exit with 5.")
]
ProviderFlag = Annotated[
    str | None,
    Parameter(help="The provider that runs the prompt steps, such as claude or scripted."),
]
BillingFlag = Annotated[
    Billing | None, Parameter(help="Only api lets an agent see API keys, and so pay by the token.")
]
PoolFlag = Annotated[
    str | None, Parameter(help="The pool of spawners for the steps that name no pool of their own.")
]
ParallelismFlag = Annotated[
    int | None,
    Parameter(help="How many steps may run at once. It overrides the flow's own setting."),
]
BudgetFlag = Annotated[
    float | None, Parameter(help="Stop the run once it has cost this many US dollars.")
]
RunArgument = Annotated[str, Parameter(name="RUN", help="A run's id, or a unique prefix of it.")]
FlowArgument = Annotated[str, Parameter(name="FLOW", help="A folder with a flow.py.")]
RelayArgument = Annotated[str, Parameter(name="ID", help="A Relay's id, or a unique prefix of it.")]
AgentArgument = Annotated[str, Parameter(name="NAME", help="An agent's name, or its id.")]
