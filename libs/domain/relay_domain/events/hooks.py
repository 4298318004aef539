"""The gateway's own streams of things that are there or not."""

from relay_domain.registers import RegisterDecider
from relay_proto.events.hooks import HOOK, WEBHOOK, HookRemoved, WebhookRemoved
from relay_proto.workspaces.tokens import TOKEN, TokenRevoked


class HookDecider(RegisterDecider):
    category, removal = HOOK, HookRemoved


class WebhookDecider(RegisterDecider):
    category, removal = WEBHOOK, WebhookRemoved


class TokenDecider(RegisterDecider):
    category, removal = TOKEN, TokenRevoked
