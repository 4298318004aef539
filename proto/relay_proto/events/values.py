"""The definition of a trigger, and the other values that hooks, triggers and webhooks share."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from relay_proto.events.patterns import MAX_PATHS, MAX_VALUE_CHARACTERS, AwaitablePattern, EventPath
from relay_proto.fields import InputModel, Label, Name, Parallelism, PlainJson, Text
from relay_proto.model import Model
from relay_proto.runs.values import OptionOverrides
from relay_proto.streams import Stream, named_stream

HOOK = "hook"
WEBHOOK = "webhook"
TRIGGER = "trigger"
TICK_TYPE = "relay.schedule.ticked"
"""The type of the event that a schedule's action sees. That event is not in the log."""

HookKind = Literal["github", "standard"]

_REQUIRED_WITH = {
    "match": "on",
    "tz": "cron",
    "text": "send",
    "input": "run",
    "values": "run",
    "max_concurrent": "run",
    "options": "run",
    "send": "text",
}
"""For a field of a trigger, the other field that must be given with it."""


def _single_spaced(cron: object) -> object:
    """Normalise a cron expression, whose fields any run of spaces or tabs may separate."""
    return " ".join(cron.split()) if isinstance(cron, str) else cron


class TriggerSpec(InputModel):
    """A trigger: one cause (`on` or `cron`), and one action (`run` or `send`)."""

    name: Name
    on: AwaitablePattern | None = None
    """The type of the events to fire on, or the start of it followed by `*`."""
    match: dict[EventPath, Annotated[Text, Field(max_length=MAX_VALUE_CHARACTERS)]] = Field(
        default={}, max_length=MAX_PATHS
    )
    """The value, as text, that the event must have at each path."""
    cron: Annotated[Label, BeforeValidator(_single_spaced)] | None = None
    """The schedule to fire on, as a cron expression."""
    tz: Label | None = None
    """The schedule's time zone. By default, UTC."""
    run: Label | None = None
    """The pushed flow to start. Each firing takes the one that was pushed last."""
    input: dict[Label, EventPath] = Field(default={}, max_length=100)
    """By field of the flow's input, where in the event its value is."""
    values: dict[Label, PlainJson] = Field(default={}, max_length=100)
    """Fields of the input that are the same each time."""
    max_concurrent: Parallelism | None = None
    """With this many of its runs unended, further firings wait."""
    options: OptionOverrides | None = None
    """Options that are laid over those of the pushed flow."""
    send: Label | None = None
    """The recipient of the message to send."""
    text: Annotated[Text, Field(min_length=1, max_length=16_000)] | None = None
    """The message: a template, as for a prompt, that sees the event."""

    @model_validator(mode="after")
    def _check_cause_and_action(self) -> Self:
        for first, second in (("on", "cron"), ("run", "send")):
            if (getattr(self, first) is None) == (getattr(self, second) is None):
                raise ValueError(f"Give exactly one of {first!r} and {second!r}.")
        for field, needed in _REQUIRED_WITH.items():
            if getattr(self, field) and not getattr(self, needed):
                raise ValueError(f"{field!r} goes with {needed!r}. Give both, or neither.")
        return self


class TriggerCause(Model):
    """The event that a trigger fires on."""

    key: str
    """Identifies the event. The ids of the run and the message are made from it."""
    type: str
    source: str
    id: str
    traceparent: str | None = None
    triggers: tuple[str, ...] = ()
    """For an event of a run, the triggers that led to that run."""


def trigger_stream(workspace: str, name: str) -> Stream:
    """Return the stream of a trigger."""
    return named_stream(TRIGGER, name, workspace)
