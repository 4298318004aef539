"""The settings that a spawner reads from its environment."""

from pathlib import Path

from pydantic import PositiveInt

from relay_platform.service.settings import SecretSettings
from relay_proto.fields import DEFAULT_POOL
from relay_proto.model import Slug


class SpawnerSettings(SecretSettings):
    """The settings of a spawner, on top of those that every service has."""

    spawner_id: Slug
    """The spawner's own name, which must be the same after a restart."""
    spool_dir: Path
    """Where results wait until they are in the log. Its own, on a disk that outlasts it."""
    work_dir: Path
    """Holds runs' folders, bundles and worktrees. Shared by all the spawners on a host."""
    gateway_url: str
    """Where the agents on this host reach the gateway."""
    spawner_pool: Slug = DEFAULT_POOL
    """The pool whose steps and agents it runs. A pool's spawners share a file system."""
    spawner_slots: PositiveInt = 128
    """How many attempts it runs at once. Runs that steps start have as many again."""
