"""The gateway's own streams of things that are there or not."""

from relay_domain.registers import RegisterDecider
from relay_proto.events.events import HookRemoved, WebhookRemoved
from relay_proto.events.values import HOOK, WEBHOOK


class HookDecider(RegisterDecider):
    category, removal = HOOK, HookRemoved


class WebhookDecider(RegisterDecider):
    category, removal = WEBHOOK, WebhookRemoved
