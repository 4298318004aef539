"""What callers are told of published events, hooks, webhooks and triggers."""

from datetime import datetime
from typing import Literal

from relay_proto.events.values import HookKind, TriggerSpec
from relay_proto.model import Model


class PublishReceipt(Model):
    """How many of a request's events were stored, and how many were repeats."""

    stored: int
    duplicates: int
    """How many had a `source` and `id` that the workspace had already. They set nothing going."""


class HookView(Model):
    """A hook, and the URL to give to the sender."""

    name: str
    kind: HookKind
    url: str


class NewHook(HookView):
    """A new hook, with the secret that signs its requests."""

    secret: str


class HookList(Model):
    """A workspace's hooks."""

    hooks: list[HookView]


class WebhookView(Model):
    """A webhook, and how its deliveries are going."""

    id: str
    url: str
    types: tuple[str, ...]
    added_at: datetime
    status: Literal["active", "retrying", "disabled"] = "active"
    delivered: int = 0
    dropped: int = 0
    """How many events Relay has given up on delivering."""
    last_error: str | None = None


class NewWebhook(WebhookView):
    """A new webhook, with the secret that signs its requests."""

    secret: str


class WebhookList(Model):
    """A workspace's webhooks."""

    webhooks: list[WebhookView]


class TriggerFiring(Model):
    """One time that a trigger fired, or failed to."""

    time: datetime
    status: Literal["fired", "failed"]
    event_type: str
    event_source: str
    event_id: str
    run_id: str | None = None
    message_id: str | None = None
    error: str | None = None


class TriggerView(TriggerSpec):
    """A trigger, with the counts of its firings."""

    added_at: datetime
    next_at: datetime | None = None
    fired: int
    failed: int
    waiting: int
    recent: tuple[TriggerFiring, ...]
    """The latest firings, the newest first."""


class TriggerList(Model):
    """A workspace's triggers."""

    triggers: list[TriggerView]
