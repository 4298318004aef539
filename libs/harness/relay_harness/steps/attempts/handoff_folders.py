"""`RELAY_HANDOFFS_DIR`. Each handoff is written once, and linked into every scope that sees it."""

import asyncio
from hashlib import sha256
from pathlib import Path

from relay_flows import ids
from relay_harness.steps.attempts.source import RunSource
from relay_harness.steps.attempts.unpacking import place
from relay_proto.content import Content
from relay_proto.runs.values import Assignment
from relay_proto.streams import new_id


class HandoffFolders:
    """A loop may write a name again. The folders are this object's own, and it fills one at a time,
    so an older value never replaces a newer one.
    """

    def __init__(self, run_folder: Path, source: RunSource) -> None:
        self._store, self._source = run_folder / "handoffs", source
        self._folders = self._store / new_id()
        self._listed: dict[str, int] = {}
        self._filling = asyncio.Lock()

    async def folder_for(self, assignment: Assignment) -> Path:
        scope = ids.scope_of(assignment.step)
        folder = self._folders / sha256(scope.encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        async with self._filling:
            if (had := self._listed.get(scope, 0)) < assignment.handoffs_written:
                for name, content in dict(
                    await self._source.handoffs(assignment.step, had)
                ).items():
                    draft = self._store / f"{new_id()}.link"
                    draft.symlink_to(await self._stored(content))
                    draft.replace(folder / f"{name}.json")
                self._listed[scope] = assignment.handoffs_written
            for name in assignment.absent_handoffs:
                (folder / f"{name}.json").unlink(missing_ok=True)
        return folder

    async def _stored(self, content: Content) -> Path:
        path = self._store / f"{content.blob or sha256(content.data).hexdigest()}.json"
        if not path.exists():
            place(path, await self._source.read(content), self._store)
        return path
