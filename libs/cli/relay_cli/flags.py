"""The flags that several commands share."""

from typing import Annotated

from cyclopts import Parameter

from relay_proto.fields import Billing

Switch = Annotated[bool, Parameter(negative="", show_default=False)]
JsonFlag = Annotated[Switch, Parameter(name="--json", help="Print one JSON document on stdout.")]
YesFlag = Annotated[Switch, Parameter(name=["--yes", "-y"], help="Do not ask first.")]
FollowFlag = Annotated[Switch, Parameter(name=["--follow", "-f"], help="Go on until the run ends.")]
DetachFlag = Annotated[Switch, Parameter(help="Return as soon as the run is stored.")]
AllFlag = Annotated[Switch, Parameter(name="--all", help="In every workspace.")]
WorkspaceFlag = Annotated[
    str | None, Parameter(help="By default RELAY_WORKSPACE, or the name of the git repository.")
]
Repeated = Annotated[
    tuple[str, ...], Parameter(negative="", consume_multiple=False, show_default=False)
]
EnvFlag = Annotated[
    Repeated, Parameter(help="NAME or NAME=VALUE: a variable for the steps. Repeat it for more.")
]
ChannelsFlag = Annotated[
    Repeated, Parameter(help="A channel that it joins, in place of general. Repeat it for more.")
]
TextFlag = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
AsFlag = Annotated[str | None, Parameter(name="--as", help="Your name. By default, user.")]
TimeoutFlag = Annotated[
    float | None, Parameter(help="Give up after this many seconds, and exit with 5.")
]
ProviderFlag = Annotated[
    str | None, Parameter(help="Who answers the prompts, such as claude or scripted.")
]
BillingFlag = Annotated[
    Billing | None, Parameter(help="Only api lets an agent see API keys, and so pay by the token.")
]
PoolFlag = Annotated[
    str | None, Parameter(help="The spawners that run the steps which name no pool.")
]
ParallelismFlag = Annotated[int | None, Parameter(help="How many steps may run at once.")]
BudgetFlag = Annotated[float | None, Parameter(help="Stop the run once it has cost this much.")]
RunArgument = Annotated[str, Parameter(name="RUN", help="A run's id, or a unique start of it.")]
FlowArgument = Annotated[str, Parameter(name="FLOW", help="A folder with a flow.py.")]
RelayArgument = Annotated[str, Parameter(name="ID", help="A Relay's id, or a unique start of it.")]
AgentArgument = Annotated[str, Parameter(name="NAME", help="An agent's name, or its id.")]
