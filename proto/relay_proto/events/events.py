"""The events of the streams of hooks, webhooks and triggers."""

from collections.abc import Sequence
from datetime import datetime

from relay_proto.content import Content
from relay_proto.events.values import HookKind, TriggerCause, TriggerSpec
from relay_proto.streams import Event


class HookAdded(Event):
    """A hook was added."""

    type = "relay.hook.added"
    name: str
    kind: HookKind
    nonce: str
    """The hook's secret is derived from this and the stack's key, unless `has_senders_secret`."""
    has_senders_secret: bool = False
    """The sender issued the secret, which is sealed outside the log."""


class HookRemoved(Event):
    """A hook was removed."""

    type = "relay.hook.removed"
    name: str


class WebhookAdded(Event):
    """A webhook was added. Its URL may hold a credential, so it is sealed outside the log."""

    type = "relay.webhook.added"
    url: str
    """The start of the URL, which is enough to tell it from others."""
    types: tuple[str, ...]
    nonce: str


class WebhookRemoved(Event):
    """A webhook was removed."""

    type = "relay.webhook.removed"


class TriggerAdded(Event):
    """A trigger was added."""

    type = "relay.trigger.added"
    spec: TriggerSpec


class TriggerScheduled(Event):
    """A cron trigger has a new time for its next tick."""

    type = "relay.trigger.scheduled"
    next_at: datetime | None = None


class TriggerMatched(Event):
    """A trigger has queued an event. It fires once the earlier ones have, and its cap allows."""

    type = "relay.trigger.matched"
    cause: TriggerCause
    payload: Content
    """The run's input, or the message's text."""

    def contents(self) -> Sequence[Content | None]:
        return (self.payload,)


class TriggerFired(Event):
    """A trigger has started its run, or sent its message."""

    type = "relay.trigger.fired"
    cause: TriggerCause
    run_id: str | None = None
    message_id: str | None = None
    ended: tuple[str, ...] = ()
    """The trigger's earlier runs that no longer count towards its cap."""


class TriggerFailed(Event):
    """A trigger could not fire for one event, and goes on with the next."""

    type = "relay.trigger.failed"
    cause: TriggerCause
    error: str


class TriggerRemoved(Event):
    """A trigger was removed."""

    type = "relay.trigger.removed"
    name: str
