"""TODO: what this module holds."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from relay_proto.events.patterns import MAX_PATHS, MAX_VALUE_CHARACTERS, AwaitablePattern, EventPath
from relay_proto.fields import InputModel, Label, Name, Parallelism, PlainJson, Text
from relay_proto.model import Model
from relay_proto.runs.values import OptionOverrides
from relay_proto.streams import Stream, named_stream

HOOK, WEBHOOK = "hook", "webhook"

HookKind = Literal["github", "standard"]

TRIGGER = "trigger"
TICK_TYPE = "relay.schedule.ticked"
"""The type of the event that a schedule's action sees. It is not in the log."""

_NEEDS = {
    "match": "on",
    "tz": "cron",
    "text": "send",
    **dict.fromkeys(("input", "values", "max_concurrent", "options"), "run"),
}


def trigger_stream(workspace: str, name: str) -> Stream:
    return named_stream(TRIGGER, name, workspace)


def _single_spaced(cron: object) -> object:
    """A crontab separates its fields with any run of spaces or tabs."""
    return " ".join(cron.split()) if isinstance(cron, str) else cron


class TriggerSpec(InputModel):
    name: Name
    on: AwaitablePattern | None = None
    match: dict[EventPath, Annotated[Text, Field(max_length=MAX_VALUE_CHARACTERS)]] = Field(
        default={}, max_length=MAX_PATHS
    )
    cron: Annotated[Label, BeforeValidator(_single_spaced)] | None = None
    tz: Label | None = None
    """By default, UTC."""
    run: Label | None = None
    """A pushed flow. Each firing takes the one that was pushed last."""
    input: dict[Label, EventPath] = Field(default={}, max_length=100)
    """By field of the flow's input, where in the event its value is."""
    values: dict[Label, PlainJson] = Field(default={}, max_length=100)
    """Fields of the input that are the same each time."""
    max_concurrent: Parallelism | None = None
    """With this many of its runs unended, further firings wait."""
    options: OptionOverrides | None = None
    """Laid over those of the pushed flow."""
    send: Label | None = None
    text: Annotated[Text, Field(min_length=1, max_length=16_000)] | None = None
    """A template, as for a prompt, that sees the event."""

    @model_validator(mode="after")
    def _has_one_cause_and_one_action(self) -> Self:
        for one, other in (("on", "cron"), ("run", "send")):
            if (getattr(self, one) is None) == (getattr(self, other) is None):
                raise ValueError(f"Give exactly one of {one!r} and {other!r}.")
        for field, needed in (*_NEEDS.items(), ("send", "text")):
            if getattr(self, field) and not getattr(self, needed):
                raise ValueError(f"{field!r} goes with {needed!r}. Give both, or neither.")
        return self


class TriggerCause(Model):
    """The event that a trigger fires on."""

    key: str
    """Stands for the event. The ids of the run and the message are made from it."""
    type: str
    source: str
    id: str
    traceparent: str | None = None
    triggers: tuple[str, ...] = ()
    """For an event of a run, the triggers that led to that run."""
