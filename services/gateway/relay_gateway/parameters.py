"""The query parameters that several routes share."""

from typing import Annotated

from fastapi import Query

Everywhere = Annotated[bool, Query(alias="all", description="In every workspace.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Position = Annotated[int | None, Query(ge=0, lt=2**63)]
Version = Annotated[int, Query(ge=0, lt=2**31)]
Patience = Annotated[float, Query(ge=0, le=50, description="The most seconds to wait.")]

BYTES, SSE = "application/octet-stream", "text/event-stream"
NEVER_RENDERED = {"X-Content-Type-Options": "nosniff"}
