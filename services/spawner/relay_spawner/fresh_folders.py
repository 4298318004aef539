"""Deletes the fresh working folders of the runs and agents that have been pruned.

A run or an agent that names no working folder gets a fresh one, called `<workspace>.<id>`. It holds
the user's results, so it stays until a prune.
"""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from relay_harness.steps.attempts.secrets import STACK_SECRETS
from relay_host.git.cleanup import delete_folder, has_unsaved_work
from relay_platform.logging import logger
from relay_platform.postgres.database import SLOW_QUERY_SECONDS, Database
from relay_platform.tasks import wait_for_signal
from relay_proto.agents.values import AGENT
from relay_proto.runs.values import RUN
from relay_proto.streams import Stream, new_id
from relay_proto.workspaces.events import StreamPruned

CHECK_EVERY_SECONDS = 3600
"""A prune is announced on the bus. This periodic check covers an announcement that is lost."""

_PRUNED = f"""
    SELECT stream FROM streams JOIN events USING (stream, version)
    WHERE stream = ANY($1) AND type = '{StreamPruned.type}'
"""
# A folder is used by its own run or agent, by that run's forks, and by whatever was started in it.
# The first event is matched as text, since Postgres refuses JSON that holds a NUL.
_IN_USE = rf"""
    SELECT DISTINCT name
    FROM streams s JOIN events e ON (e.stream, e.version) = (s.stream, 1),
         encode(e.data, 'escape') AS data_text,
         unnest(ARRAY[
             e.workspace || '.' || split_part(e.stream, '/', 2),
             e.workspace || '.' || substring(data_text FROM '"lineage":"([\w-]+)"'),
             substring(data_text FROM '/folders/([\w-]+\.[\w-]+)')
         ]) AS name
    WHERE split_part(s.stream, '/', 1) IN ('{AGENT}', '{RUN}') AND name = ANY($1)
"""


class FreshFolderCleaner:
    """Deletes the fresh folders of pruned streams. A folder with unsaved git work stays."""

    def __init__(self, work_dir: Path, database: Database) -> None:
        self._folders = work_dir / "folders"
        self._deleting = work_dir / "deleting"
        self._database = database
        self.prune_announced = asyncio.Event()

    async def clean_and_wait(self) -> None:
        """Delete the unused folders, and then wait for the next prune or periodic check."""
        await asyncio.to_thread(self._delete, await self._find_unused())
        await wait_for_signal(self.prune_announced, CHECK_EVERY_SECONDS)

    async def _find_unused(self) -> set[str]:
        """Return the folders whose run or agent was pruned, and that no other one uses."""
        folders = await asyncio.to_thread(lambda: list(self._folders.glob("*.*")))
        names: dict[str, str] = {}
        for folder in folders:
            workspace, _, id = folder.name.partition(".")
            names |= {Stream(category, id, workspace).key: folder.name for category in (RUN, AGENT)}
        pruned = {names[stream] for (stream,) in await self._database.fetch(_PRUNED, list(names))}
        if not pruned:
            return set()
        in_use = await self._database.fetch(_IN_USE, list(pruned), timeout=SLOW_QUERY_SECONDS)
        return pruned - {name for (name,) in in_use}

    def _delete(self, names: set[str]) -> None:
        """Move each folder aside, and then delete it.

        If a deletion in place were interrupted, the repository would look like unsaved work.
        """
        env = {name: value for name, value in os.environ.items() if name not in STACK_SECRETS}
        for folder in (self._folders / name for name in names):
            if has_unsaved_work(folder, env):
                logger.info("a pruned run's folder stays: it has unpushed work", folder=str(folder))
                continue
            with suppress(FileNotFoundError):  # Another spawner of this host has moved it already.
                self._deleting.mkdir(exist_ok=True)
                folder.rename(self._deleting / new_id())
        for folder in self._deleting.glob("*"):
            with suppress(OSError):  # The next round tries again.
                delete_folder(folder)
