"""Flows that are kept under a name, for runs that have no caller with a folder."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from relay_proto import subjects
from relay_proto.content import Content
from relay_proto.errors import NotFound
from relay_proto.fields import Definition, Dollars, Label, Parallelism, Text, VariableName
from relay_proto.model import Model, Sha256, Slug
from relay_proto.runs.flow import Billing, JsonSchema
from relay_proto.runs.requests import GivenFlow, RequestedOptions
from relay_proto.runs.values import RunOptions
from relay_proto.streams import Command, Done, Event, Stream, named_stream

FLOW = "flow"


def flow_stream(workspace: str, name: str) -> Stream:
    return named_stream(FLOW, name, workspace)


def not_pushed(name: str) -> NotFound:
    return NotFound(f"No flow was pushed as {name!r}. See `relay flows`, and `relay push`.")


class OptionOverrides(Definition):
    """Those that are left out stay as they were pushed."""

    cwd: Annotated[Text, Field(max_length=4096)] | None = None
    provider: Slug | None = None
    billing: Billing | None = None
    pool: Slug | None = None
    worktree: bool | None = None
    parallelism: Parallelism | None = None
    max_budget_usd: Dollars | None = None


class PushRequest(Definition):
    flow: GivenFlow
    bundle: Sha256 | None = None
    name: Label | None = None
    """By default, the flow's own."""
    options: RequestedOptions = RequestedOptions()
    env: dict[VariableName, Text] = {}
    """Laid over the spawner's environment. Kept encrypted, outside the log."""


class FlowPushed(Event):
    """It replaces the flow of that name. Runs under way keep the one that they started with."""

    type = "relay.flow.pushed"
    name: str
    version: str
    description: str
    flow: Content
    bundle: Content | None = None
    options: RunOptions

    def contents(self) -> Sequence[Content | None]:
        return self.flow, self.bundle

    def options_with(self, overrides: dict[str, Any]) -> RunOptions:
        return self.options.model_copy(update=overrides)


class FlowRemoved(Event):
    type = "relay.flow.removed"
    name: str


class PushFlow(Command[FlowPushed]):
    subject = subjects.command("orchestrator", "push_flow")
    name: str | None = None
    flow: Content
    bundle: Content | None = None
    options: RunOptions


class RemoveFlow(Command[Done]):
    subject = subjects.command("orchestrator", "remove_flow")
    name: str


class FlowSummary(Model):
    name: str
    version: str
    description: str
    options: RunOptions


class PushedFlow(FlowSummary):
    pushed_at: datetime


class FlowDetail(PushedFlow):
    input: JsonSchema | None = None


class FlowList(Model):
    flows: list[PushedFlow]
