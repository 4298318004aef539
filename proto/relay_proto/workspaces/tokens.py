"""Tokens that open one workspace, in one role."""

from datetime import datetime
from typing import Literal

from relay_proto.fields import Definition, Label
from relay_proto.model import Model
from relay_proto.streams import Event

TOKEN = "token"

Role = Literal["owner", "viewer", "publisher"]


class TokenRequest(Definition):
    role: Role
    name: Label | None = None
    """Whom or what it is for."""


class TokenCreated(Event):
    type = "relay.token.created"
    role: Role
    name: str | None = None
    nonce: str
    """The token is derived from this and the stack's key, and is stored nowhere."""


class TokenRevoked(Event):
    type = "relay.token.revoked"


class TokenView(Model):
    id: str
    workspace: str
    role: Role
    name: str | None = None
    created_at: datetime


class NewToken(TokenView):
    token: str


class TokenList(Model):
    tokens: list[TokenView]
