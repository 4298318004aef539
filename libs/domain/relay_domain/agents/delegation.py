"""The rules for an agent that spawns another: the child gets no more than its parent has.

The gateway applies them to the request. The spawner checks the child's real folder.
"""

from collections.abc import Collection
from pathlib import PurePosixPath
from posixpath import normpath

from pydantic import ValidationError

from relay_proto.agents.values import AgentSpec
from relay_proto.errors import Forbidden, InvalidRequest
from relay_proto.faults import faults_of

FOLDER_ADVICE = "choose a folder inside your own"
_ALLOWED_CHILD_MODES = {
    "read-only": ("read-only",),
    "edit": ("read-only", "edit"),
    None: ("read-only", None),
    "full": ("read-only", "edit", None, "full"),
}
"""The permission modes that a child may have, by the parent's mode.

None means the vendor's own settings, and what those allow is not known here.
"""


def is_confined(spec: AgentSpec, is_guest: bool, vendors: Collection[str]) -> bool:
    """Return whether the agent is held to permissions, which its children must not escape.

    An unconfined agent may already run any program.
    """
    # Only a vendor is spawned with a mode, even one that is not installed beside this service.
    is_vendor = spec.cli in vendors or spec.permission_mode is not None
    return is_guest or (is_vendor and spec.permission_mode != "full")


def child_spec(
    parent: AgentSpec,
    asked: AgentSpec,
    harnesses: Collection[str],
    is_guest: bool,
    vendors: Collection[str],
) -> AgentSpec:
    """Complete a child's spec from its parent's, or raise `Forbidden` if it asks for more."""
    cwd = normpath(PurePosixPath(parent.cwd or "", asked.cwd or "")) if parent.cwd else asked.cwd
    inherited = {
        "billing": parent.billing,
        "pool": parent.pool,
        "channels": parent.channels,
        "permission_mode": parent.permission_mode if asked.cli in vendors else None,
        "trust_cwd": parent.trust_cwd and cwd == parent.cwd,
    }
    given = {name: getattr(asked, name) for name in asked.model_fields_set}
    try:
        child = AgentSpec.model_validate(inherited | given | {"cwd": cwd})
    except ValidationError as error:
        raise InvalidRequest("The request has faults:", faults_of(error)) from None
    problem = _escalation(parent, child, vendors)
    if not problem and is_confined(parent, is_guest, vendors):
        problem = _confinement_escape(parent, child, (*vendors, *harnesses))
    if problem:
        raise escalation_error(problem)
    return child


def escalation_error(why: str) -> Forbidden:
    """Return the error for a child that would have more than its parent."""
    return Forbidden(f"An agent cannot give another more than it has: {why}.")


def _escalation(parent: AgentSpec, child: AgentSpec, vendors: Collection[str]) -> str | None:
    """Return what to change if the child's billing, mode, pool or trust exceeds the parent's."""
    if child.billing == "api" and parent.billing != "api":
        return "your billing is 'subscription'. Leave `billing` out"
    modes = _ALLOWED_CHILD_MODES[parent.permission_mode]
    if child.permission_mode not in modes:
        allowed = " or ".join(repr(mode) for mode in modes if mode)
        return f"choose one of {', '.join(vendors)}, and no permission mode or {allowed}"
    if child.pool != parent.pool:
        return f"your pool is {parent.pool!r}. Leave `pool` out"
    if child.trust_cwd and not parent.trust_cwd:
        return "you were not told to trust your folder. Leave `trust_cwd` out"
    return None


def _confinement_escape(
    parent: AgentSpec, child: AgentSpec, choices: Collection[str]
) -> str | None:
    """Return what to change if the child could get around a confined parent's permissions."""
    if child.cli not in choices:
        return f"choose one of {', '.join(choices)}"
    if child.args:
        return "arguments could lift its permissions. Leave `args` out"
    inside = parent.cwd and PurePosixPath(child.cwd or "").is_relative_to(parent.cwd)
    if child.cwd != parent.cwd and not inside:
        return FOLDER_ADVICE
    worktree = child.worktree
    if worktree and (worktree.repo or worktree.key or parent.permission_mode == "read-only"):
        return "you cannot make that worktree. Leave `worktree` out"
    return None
