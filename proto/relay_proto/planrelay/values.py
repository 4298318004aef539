"""The words that Relays' commands, events and views share."""

import re
from typing import Annotated, Literal

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from relay_proto.jsontext import clean
from relay_proto.model import Model
from relay_proto.streams import Stream

RELAY = "relay"
SHORT_HASH = 12
"""So much of a contract's hash is printed, and names it."""
_BLANK = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b\u2060"
"""Whitespace, a BOM, and the spaces of no width that come with pasted text."""

BuilderSeat = Literal["agent_a", "agent_b"]
SeatName = Literal[BuilderSeat, "moderator"]
Role = Literal[SeatName, "owner"]
BUILDERS: tuple[BuilderSeat, BuilderSeat] = ("agent_a", "agent_b")

RelayStatus = Literal["setup", "discussing", "drafting", "agreed", "unresolved", "cancelled"]
OUTCOMES: tuple[RelayStatus, ...] = ("agreed", "unresolved", "cancelled")
ClosedBy = Literal["convergence", "round_limit"]
Vendor = Literal["claude", "codex", "gemini", "opencode"]
DutyKind = Literal["turn", "contract", "review"]


def trimmed(text: str) -> str:
    return text.strip(_BLANK)


class Characters:
    """Text that is trimmed, has LF for each line's end, and is then within these lengths."""

    def __init__(self, least: int, most: int) -> None:
        self._least, self._most = least, most

    def __get_pydantic_core_schema__(self, kind: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self._tidy, handler(kind))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return handler(schema) | {"minLength": self._least, "maxLength": self._most}

    def _tidy(self, given: object) -> object:
        if not isinstance(given, str):
            return given
        text = trimmed(clean(re.sub(r"\r\n?", "\n", given)))
        if len(text) < self._least:
            raise ValueError(f"It is empty. Write {self._least} to {self._most} characters.")
        if len(text) > self._most:
            raise ValueError(
                f"It has {len(text)} characters, over the limit of {self._most}. Shorten it."
            )
        return text


ShortName = Annotated[str, Characters(1, 80)]
ClientName = Annotated[str, Characters(0, 80)]
Remark = Annotated[str, Characters(1, 4000)]


class Participant(Model):
    """Who acts. It comes from the token, and never from what a request says."""

    role: Role
    holder: str | None = None
    """Tells one holder of a seat from the next: a token's nonce, or an agent's id."""


OWNER = Participant(role="owner")


class Authorizations(Model):
    implement: bool = False
    """Change code."""
    publish: bool = False
    """Push, and open pull requests."""
    deploy: bool = False


class Requirement(Model):
    id: str
    text: str


class TurnQuestion(Model):
    id: str
    text: str


def other_than(seat: BuilderSeat) -> BuilderSeat:
    return "agent_b" if seat == "agent_a" else "agent_a"


def relay_stream(workspace: str, relay_id: str) -> Stream:
    return Stream(RELAY, relay_id, workspace)
