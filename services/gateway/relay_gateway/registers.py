"""The gateway's own streams of things that are there or not."""

from relay_platform.registers import RegisterDecider
from relay_proto.eventing.hooks import HOOK, WEBHOOK, HookRemoved, WebhookRemoved
from relay_proto.tokens import TOKEN, TokenRevoked


class HookDecider(RegisterDecider):
    category, removal = HOOK, HookRemoved


class WebhookDecider(RegisterDecider):
    category, removal = WEBHOOK, WebhookRemoved


class TokenDecider(RegisterDecider):
    category, removal = TOKEN, TokenRevoked
