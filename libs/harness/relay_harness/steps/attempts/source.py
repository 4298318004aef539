"""How a step's executor reads its run: from the services, or from a folder."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from relay_proto.content import Content


class RunSource(Protocol):
    """Each call waits out any outage."""

    async def read(self, content: Content) -> bytes: ...

    async def handoffs(self, step: str, after: int) -> Sequence[tuple[str, Content]]: ...

    async def caller_environment(self) -> Mapping[str, str]: ...
