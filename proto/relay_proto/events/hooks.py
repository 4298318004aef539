"""Hooks, which take other systems' webhooks, and webhooks, which send events to them."""

from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AnyHttpUrl, Field, UrlConstraints

from relay_proto.events.patterns import TypePattern
from relay_proto.fields import Definition, Text
from relay_proto.model import Model, Slug
from relay_proto.streams import Event

HOOK, WEBHOOK = "hook", "webhook"

HookKind = Literal["github", "standard"]


class HookRequest(Definition):
    name: Slug
    kind: HookKind
    secret: Annotated[Text, Field(min_length=1, max_length=1024, repr=False)] | None = None
    """The one that the sender issued. By default, Relay makes one."""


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


class HookView(Model):
    name: str
    kind: HookKind
    url: str


class NewHook(HookView):
    secret: str


class HookList(Model):
    hooks: list[HookView]


class WebhookRequest(Definition):
    url: Annotated[AnyHttpUrl, UrlConstraints(max_length=2048)]
    types: tuple[TypePattern, ...] = Field(min_length=1, max_length=50)

    @property
    def shown_url(self) -> str:
        parts = urlsplit(str(self.url))
        first, _, rest = parts.path[1:].partition("/")
        is_cut = rest or parts.query or len(first) > 16
        return (
            f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{first[:16]}{'…' * bool(is_cut)}"
        )


class WebhookAdded(Event):
    """Its whole URL may hold a credential, and so is sealed."""

    type = "relay.webhook.added"
    url: str
    """Only as far as tells it from others."""
    types: tuple[str, ...]
    nonce: str


class WebhookRemoved(Event):
    type = "relay.webhook.removed"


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
