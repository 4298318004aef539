"""The parameter types that the routes of all features share.

Each route takes one of the `...Call` types, which says who may use it. Everyone else gets 403.
The types that end in `UserCall` also refuse a workspace whose import has not finished.
"""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Query, Request

from relay_gateway.calls import Call


def _open_to(is_allowed: Callable[[Call], object], during_import: bool = True) -> Any:
    async def authorize(request: Request) -> Call:  # A coroutine, or FastAPI would use a thread.
        call = Call(request)
        if not is_allowed(call):
            raise call.forbidden()
        if not during_import:
            await call.require_whole_workspace()
        return call

    return Depends(authorize)


def _is_user(call: Call) -> bool:
    return call.is_owner or (call.role == "viewer" and call.http_request.method == "GET")


UserCall = Annotated[Call, _open_to(_is_user, during_import=False)]
"""An owner, or a viewer if the request only reads."""
AgentOrUserCall = Annotated[
    Call, _open_to(lambda call: call.agent or _is_user(call), during_import=False)
]
SeatOrUserCall = Annotated[
    Call, _open_to(lambda call: call.seat or _is_user(call), during_import=False)
]
ViewerCall = Annotated[Call, _open_to(lambda call: call.role in ("owner", "viewer"))]
"""An owner or a viewer, whatever the method."""
PublisherCall = Annotated[Call, _open_to(lambda call: call.role in ("owner", "publisher"))]
OwnerCall = Annotated[Call, _open_to(lambda call: call.is_owner)]
StackOwnerCall = Annotated[Call, _open_to(lambda call: call.is_stack_owner)]

Everywhere = Annotated[bool, Query(alias="all", description="In every workspace.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Position = Annotated[int | None, Query(ge=0, lt=2**63)]
Version = Annotated[int, Query(ge=0, lt=2**31)]
WaitSeconds = Annotated[float, Query(ge=0, le=50, description="The most seconds to wait.")]
