"""An answer can take long: a poll, a download, a stream of events. Revoking its token ends it."""

import asyncio
import time
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relay_gateway.principals import Member, Tokens
from relay_platform.outages import OUTAGES
from relay_platform.service.process import refusal
from relay_proto.errors import Unauthenticated

CHECK_EVERY_SECONDS = 1


class UntilRevoked:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """An answer that has begun is left unfinished, so that no part can pass for the whole."""
        checked_at, has_begun, is_revoked = time.monotonic(), False, False

        async def checking(message: Message) -> None:
            nonlocal checked_at, has_begun, is_revoked
            if not is_revoked and time.monotonic() > checked_at + CHECK_EVERY_SECONDS:
                is_revoked, checked_at = await self._is_revoked(scope), time.monotonic()
                if is_revoked:
                    answering.reschedule(0)
            if not is_revoked:
                has_begun = True
                await send(message)

        try:
            async with asyncio.timeout(None) as answering:
                await self._app(scope, receive, checking)
        except TimeoutError:
            if not is_revoked:
                raise
        if is_revoked and not has_begun:
            revoked = Unauthenticated("The token has been revoked. Ask an owner for another.")
            await refusal(revoked, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    async def _is_revoked(self, scope: Scope) -> bool:
        who = scope["auth"]  # Read late, since the console sets it from its session.
        with suppress(*OUTAGES):
            return isinstance(who, Member) and not await self._tokens.member(who.stream)
        return False
