"""TODO: what this module holds."""

from relay_domain.registers import RegisterDecider
from relay_proto.workspaces.events import TOKEN, TokenRevoked


class TokenDecider(RegisterDecider):
    category, removal = TOKEN, TokenRevoked
