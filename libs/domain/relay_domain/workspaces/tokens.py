"""The decider of a workspace's access tokens."""

from relay_domain.registers import RegisterDecider
from relay_proto.workspaces.events import TOKEN, TokenRevoked


class TokenDecider(RegisterDecider):
    """Creates or revokes one token. The gateway runs it."""

    category = TOKEN
    removal = TokenRevoked
