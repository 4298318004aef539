"""`relay migrate`, which upgrades a database's schema as a job of its own, as in a deployment."""

import asyncio
import time
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators
from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from relay_cli.flags import JsonFlag
from relay_cli.terminal import out, print_json
from relay_proto.errors import Unavailable
from relay_proto.limits import read_settings

if TYPE_CHECKING:
    from relay_platform.postgres.database import Database

RETRY_SECONDS = 0.25


class MigrationSettings(BaseSettings):
    """The one setting that a migration needs, so that the job needs no other secret."""

    model_config = SettingsConfigDict(env_prefix="RELAY_")

    database_url: SecretStr = Field(min_length=1)


async def migrate(
    *,
    wait: Annotated[float, Parameter(validator=validators.Number(gte=0))] = 30,
    json: JsonFlag = False,
) -> None:
    """Bring the database at RELAY_DATABASE_URL to this release's schema. Safe to repeat.

    Parameters
    ----------
    wait
        How many seconds to wait for Postgres to answer.
    """
    from relay_platform.logging import configure_logging
    from relay_platform.migrations.schema import ensure_schema
    from relay_platform.postgres import database

    url = read_settings(MigrationSettings).database_url.get_secret_value()
    configure_logging("migrate")
    pool = await database.connect(url, "migrate")
    try:
        await _wait_for_postgres(pool, wait)
        await ensure_schema(pool, url)
        revision = await pool.fetchval("SELECT version_num FROM alembic_version")
    finally:
        pool.terminate()
    if json:
        print_json({"revision": revision})
    else:
        out.print(f"The database is at revision {revision}.")


async def _wait_for_postgres(pool: "Database", seconds: float) -> None:
    """Wait up to `seconds` for Postgres to answer. A service waits for ever, but a job must end.

    A refusal counts as an answer. The migration meets it again, and explains it.
    """
    from asyncpg import PostgresError

    from relay_platform.outages import OUTAGE_ERRORS
    from relay_platform.postgres.database import as_settings_error

    deadline = time.monotonic() + seconds
    while True:
        try:
            await pool.execute("SELECT")
            return
        except (ValueError, *OUTAGE_ERRORS) as error:
            if as_settings_error(error):
                return
            if time.monotonic() >= deadline:
                raise Unavailable(
                    f"Postgres did not answer within {seconds:g} s: {str(error) or 'timed out'}. "
                    "Check RELAY_DATABASE_URL, or raise --wait."
                ) from None
        except PostgresError:
            return
        await asyncio.sleep(RETRY_SECONDS)
