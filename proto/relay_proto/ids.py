"""Looking up ids by prefix. Every other route takes only a whole id."""

from typing import Literal

from relay_proto.model import Model

IdKind = Literal["run", "relay", "token"]


class IdMatch(Model):
    id: str
    workspace: str


class IdMatches(Model):
    workspace: str
    """The caller's, which a client may have left to its token."""
    matches: list[IdMatch]
    """Up to five: ids that equal the prefix, then those of the caller's workspace, then others."""
