"""What to run, as a caller asks for it and as the log keeps it."""

from pydantic import Field

from relay_proto.agents.values import (
    DEFAULT_CHANNEL,
    AgentRuntime,
    AgentWorktree,
    Channel,
    Harness,
    Restart,
)
from relay_proto.fields import Definition, Label, Name, PathText, Pool, Text, Texts, VariableName
from relay_proto.model import Model
from relay_proto.runs.flow import DEFAULT_POOL, Billing, PermissionMode


class AgentSpec(Definition):
    """It holds no secret."""

    cli: PathText = Field(min_length=1, max_length=4096)
    """A vendor, a named harness, or any executable."""
    runtime: AgentRuntime | None = None
    """By default the harness's, or `pty`."""
    model: Label | None = None
    args: Texts = ()
    cwd: PathText | None = Field(default=None, max_length=4096)
    """By default, a fresh folder on the spawner."""
    channels: tuple[Channel, ...] = Field(default=(DEFAULT_CHANNEL,), max_length=100)
    skip_relay_prompt: bool = False
    billing: Billing = "subscription"
    permission_mode: PermissionMode | None = None
    """By default, the vendor's own settings apply."""
    trust_cwd: bool = False
    restart: Restart | None = None
    worktree: AgentWorktree | None = None
    pool: Pool = DEFAULT_POOL
    detached: bool = False
    """It outlives the agent that spawned it."""


class Surroundings(Model):
    """What may hold secrets. It is sealed, and deleted when the agent ends."""

    base_env: dict[VariableName, Text] | None = None
    """The caller's environment, in place of the spawner's. A vendor gets what is allowed of it."""
    env: dict[VariableName, Text] = {}
    """The agent's own. The billing rules still apply."""
    env_allow: tuple[VariableName, ...] = ()
    harnesses: dict[Name, Harness] = {}
