"""The deciders of hooks, which take events in, and of webhooks, which send events out."""

from relay_domain.registers import RegisterDecider
from relay_proto.events.events import HookRemoved, WebhookRemoved
from relay_proto.events.values import HOOK, WEBHOOK


class HookDecider(RegisterDecider):
    """Adds or removes one hook. The gateway runs it."""

    category = HOOK
    removal = HookRemoved


class WebhookDecider(RegisterDecider):
    """Adds or removes one webhook. The gateway runs it."""

    category = WEBHOOK
    removal = WebhookRemoved
