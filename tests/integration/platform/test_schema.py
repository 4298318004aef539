"""Migrations, and which releases may use a database."""

import asyncio
import os
import sys

import pytest

from relay_platform.migrations.schema import REVISION, ensure_schema
from relay_platform.postgres.database import connect
from relay_projector.tables import TABLES
from relay_proto import __version__, is_newer
from relay_proto.errors import InvalidSettings
from tests.integration.platform.runs import replay
from tests.integration.platform.toys import column

RELEASES = ["0.1.0", "0.2.0"]
"""Every one so far, in order."""
READ_ONLY = "default_transaction_read_only = on"
"""A service that tried to write would wait for this to end."""


async def start_service(url):
    async with await connect(url, "test") as pool:
        await asyncio.wait_for(ensure_schema(pool, url), 20)
        return await column(pool, "SELECT version_num FROM alembic_version")


async def migrate_by_hand(url):
    command = sys.executable, "-m", "relay_platform.migrations"
    environment = {**os.environ, "RELAY_DATABASE_URL": url}
    return await (await asyncio.create_subprocess_exec(*command, env=environment)).wait()


async def test_services_and_an_operator_may_all_migrate_at_once(new_database):
    url = await new_database(template="template0")

    results = await asyncio.gather(start_service(url), start_service(url), migrate_by_hand(url))

    assert results == [[REVISION], [REVISION], 0]


async def test_a_database_that_cannot_be_migrated_stops_the_service(new_database):
    url = await new_database(template="template0")
    async with await connect(url, "test") as pool:
        await pool.execute("CREATE TABLE runs (of_another_program text)")

        with pytest.raises(InvalidSettings, match="migration failed, and changed nothing"):
            await start_service(url)
        assert await pool.fetchval("SELECT to_regclass('events')") is None


async def test_a_database_that_cannot_hold_any_text_stops_the_service(new_database):
    url = await new_database(template="template0 ENCODING 'LATIN1'")
    with pytest.raises(InvalidSettings, match="has the encoding LATIN1"):
        await start_service(url)


async def test_a_commit_is_synced_whatever_the_servers_default(database):
    assert await column(database, "SHOW synchronous_commit") == ["on"]


async def test_the_release_before_this_one_may_use_its_database(database):
    """Or no upgrade could roll, and none be undone."""
    assert RELEASES[-1] == __version__, "Add the new release to RELEASES."
    before = RELEASES[-2:][0]  # The first release has only itself.

    [oldest] = await column(database, "SELECT release FROM oldest_release")

    assert oldest in RELEASES
    assert not is_newer(oldest, than=before)


async def test_a_release_runs_on_a_newer_schema_until_that_rules_it_out(database, url):
    await database.execute("UPDATE alembic_version SET version_num = '9999'")
    await database.execute("UPDATE oldest_release SET release = $1", __version__)
    assert (await start_service(url), await migrate_by_hand(url)) == (["9999"], 0)

    await database.execute("UPDATE oldest_release SET release = '99.0.0'")
    await database.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET {READ_ONLY}")
    with pytest.raises(InvalidSettings, match=rf"is Relay {__version__}, .* needs 99\.0\.0 or"):
        await start_service(url)


async def test_tls_that_postgres_does_not_offer_stops_the_service(url):
    with pytest.raises(InvalidSettings, match=r"does not offer TLS.*RELAY_DATABASE_URL"):
        await start_service(f"{url}?sslmode=require")


async def test_a_url_that_can_never_work_stops_the_service(servers):
    url = servers.stack.database_url
    wrong_password = url.replace(servers.stack.identity.postgres_password, "wrong")

    for wrong in (wrong_password, f"{url}_missing", url.replace("postgresql:", "mysql:")):
        with pytest.raises(InvalidSettings, match="RELAY_DATABASE_URL"):
            await start_service(wrong)


async def test_the_migrated_read_models_equal_the_sqlmodel_tables(database):
    async def definitions():
        columns = await database.fetch(
            "SELECT table_name, column_name, udt_name, is_nullable, column_default"
            " FROM information_schema.columns WHERE table_name = ANY ($1)"
            " ORDER BY table_name, ordinal_position",
            list(TABLES),
        )
        indexes = "SELECT indexdef FROM pg_indexes WHERE tablename = ANY ($1) ORDER BY 1"
        return list(map(tuple, columns)), await column(database, indexes, list(TABLES))

    migrated = await definitions()
    assert {name for name, *_ in migrated[0]} == set(TABLES)
    await database.execute(f"DROP TABLE {', '.join(TABLES)}")

    await replay(database)

    assert await definitions() == migrated
