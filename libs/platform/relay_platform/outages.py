"""What counts as an outage of Postgres or NATS, and the loops that retry through one.

Services do not exit when a server is down. They repeat the call until the server is back.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn, TypeVar

import asyncpg
import nats.errors

from relay_platform.logging import logger
from relay_proto.errors import Unavailable

ResultT = TypeVar("ResultT")

OUTAGE_ERRORS = (
    Unavailable,
    OSError,
    nats.errors.Error,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.LockNotAvailableError,
    asyncpg.PostgresSystemError,
    asyncpg.ReadOnlySQLTransactionError,
)
"""Errors after which the same call may succeed. A timeout is an `OSError`."""

FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 0.5


async def retry_on_outage(call: Callable[[], Awaitable[ResultT]], doing: str) -> ResultT:
    """Repeat an idempotent call for as long as an outage lasts, and return its result.

    `doing` describes the call, for the one warning that is logged.
    """
    pause = FIRST_PAUSE_SECONDS
    while True:
        try:
            return await call()
        except OUTAGE_ERRORS as error:
            if pause == FIRST_PAUSE_SECONDS:
                logger.warning("waiting out an outage", doing=doing, error=repr(error))
        await asyncio.sleep(pause)
        pause = min(pause * 2, LONGEST_PAUSE_SECONDS)


async def run_every(seconds: float, call: Callable[[], Awaitable[object]], doing: str) -> NoReturn:
    """Make a call again and again, with a pause in between. Log any error, and go on."""
    while True:
        try:
            await retry_on_outage(call, doing)
        except Exception:
            logger.exception("a background duty failed", doing=doing)
            await asyncio.sleep(1)
        await asyncio.sleep(seconds)


def stopping_error() -> Unavailable:
    """Return the error for a request that a stopping service will not finish."""
    return Unavailable("The service is stopping. Try again.")
