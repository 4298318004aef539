"""TODO: what this module holds."""

from collections.abc import Sequence
from datetime import datetime

from relay_proto.content import Content
from relay_proto.events.values import HookKind, TriggerCause, TriggerSpec
from relay_proto.streams import Event


class HookAdded(Event):
    type = "relay.hook.added"
    name: str
    kind: HookKind
    nonce: str
    """Its secret is derived from this and the stack's key, unless `has_senders_secret`."""
    has_senders_secret: bool = False
    """The sender issued the secret, which is sealed outside the log."""


class HookRemoved(Event):
    type = "relay.hook.removed"
    name: str


class WebhookAdded(Event):
    """Its whole URL may hold a credential, and so is sealed."""

    type = "relay.webhook.added"
    url: str
    """Only as far as tells it from others."""
    types: tuple[str, ...]
    nonce: str


class WebhookRemoved(Event):
    type = "relay.webhook.removed"


class TriggerAdded(Event):
    type = "relay.trigger.added"
    spec: TriggerSpec


class TriggerScheduled(Event):
    type = "relay.trigger.scheduled"
    next_at: datetime | None = None


class TriggerMatched(Event):
    """It will fire, once those before it have and its cap allows."""

    type = "relay.trigger.matched"
    cause: TriggerCause
    payload: Content
    """The run's input, or the message's text."""

    def contents(self) -> Sequence[Content | None]:
        return (self.payload,)


class TriggerFired(Event):
    type = "relay.trigger.fired"
    cause: TriggerCause
    run_id: str | None = None
    message_id: str | None = None
    ended: tuple[str, ...] = ()
    """Its earlier runs that no longer count towards its cap."""


class TriggerFailed(Event):
    type = "relay.trigger.failed"
    cause: TriggerCause
    error: str


class TriggerRemoved(Event):
    type = "relay.trigger.removed"
    name: str
