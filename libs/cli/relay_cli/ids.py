"""Resolves the prefix of an id that a person has typed. The SDK and HTTP take only whole ids."""

import re
from collections.abc import Sequence

from relay.caller import open_caller
from relay_cli.terminal import logger
from relay_proto.errors import AmbiguousId, Forbidden, NotFound
from relay_proto.model import SLUG_PATTERN
from relay_proto.stack import IdKind, IdMatch, IdMatches


async def id_to_read(kind: IdKind, typed: str, workspace: str | None) -> str:
    """Return the whole id for a command that only reads. A prefix may match in any workspace."""
    return await _resolve(kind, typed, workspace, changing=False)


async def id_to_change(kind: IdKind, typed: str, workspace: str | None) -> str:
    """Return the whole id for a command that acts. A prefix matches only in this workspace."""
    return await _resolve(kind, typed, workspace, changing=True)


def choose_id(typed: str, matches: Sequence[IdMatch], workspace: str, *, changing: bool) -> str:
    """Pick the one id that `typed` means, or refuse. This workspace's ids outrank all others.

    With no match, return `typed`, so that the command's own request explains what is missing.
    """
    if not matches or IdMatch(id=typed, workspace=workspace) in matches:
        return typed
    exact = [match for match in matches if match.id == typed]
    in_workspace = [match for match in matches if match.workspace == workspace]
    preferred = exact + in_workspace
    candidates = preferred or matches
    names = ", ".join(f"{match.id} in {match.workspace}" for match in candidates)
    if changing and not preferred:
        raise NotFound(
            f"No id in {workspace} starts with {typed!r}. "
            f"To change {names}, give the whole id, or its --workspace."
        )
    if len(candidates) > 1:
        raise AmbiguousId(f"{typed!r} could be {names}. Give more of it, or its --workspace.")
    return candidates[0].id


async def _resolve(kind: IdKind, typed: str, workspace: str | None, *, changing: bool) -> str:
    if not re.fullmatch(SLUG_PATTERN, typed):
        return typed
    async with open_caller(workspace, logger) as caller:
        try:
            found = await caller.call(IdMatches, "GET", "/v1/ids", kind=kind, prefix=typed)
        except (Forbidden, NotFound):
            # The token may not list ids, or the stack still runs a release without this route.
            return typed
    return choose_id(typed, found.matches, found.workspace, changing=changing)
