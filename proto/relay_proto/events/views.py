"""TODO: what this module holds."""

from datetime import datetime
from typing import Literal

from relay_proto.events.values import HookKind, TriggerSpec
from relay_proto.model import Model


class PublishReceipt(Model):
    stored: int
    duplicates: int
    """Those whose `source` and `id` the workspace had already. They set nothing going."""


class HookView(Model):
    name: str
    kind: HookKind
    url: str


class NewHook(HookView):
    secret: str


class HookList(Model):
    hooks: list[HookView]


class WebhookView(Model):
    id: str
    url: str
    types: tuple[str, ...]
    added_at: datetime
    status: Literal["active", "retrying", "disabled"] = "active"
    delivered: int = 0
    dropped: int = 0
    """Events that it was given up on."""
    last_error: str | None = None


class NewWebhook(WebhookView):
    secret: str


class WebhookList(Model):
    webhooks: list[WebhookView]


class TriggerFiring(Model):
    time: datetime
    status: Literal["fired", "failed"]
    event_type: str
    event_source: str
    event_id: str
    run_id: str | None = None
    message_id: str | None = None
    error: str | None = None


class TriggerView(TriggerSpec):
    added_at: datetime
    next_at: datetime | None = None
    fired: int
    failed: int
    waiting: int
    recent: tuple[TriggerFiring, ...]
    """The newest first."""


class TriggerList(Model):
    triggers: list[TriggerView]
