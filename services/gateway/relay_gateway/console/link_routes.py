"""The way into the console."""

from fastapi import APIRouter

from relay_gateway.calls import CalledByViewer
from relay_gateway.console.passes import PassStore
from relay_gateway.console.paths import SIGN_IN
from relay_proto.stack import ConsoleLink

router = APIRouter(prefix="/v1", tags=["operations"])


@router.post("/console-links", status_code=201)
async def create_console_link(call: CalledByViewer) -> ConsoleLink:
    """A link that signs one browser in to the console. Each request makes a new one."""
    passes: PassStore = call.request.app.state.passes
    code, expires_at = await passes.issue("link", call.member and call.member.stream)
    url = f"{call.base_url}{SIGN_IN}?workspace={call.workspace}&code={code}"
    return ConsoleLink(url=url, expires_at=expires_at)
