"""One Postgres and one nats-server for each test worker, and a database for each test."""

import asyncio
from contextlib import ExitStack, suppress
from unittest.mock import patch

import asyncpg
import pytest
from nats.js.errors import NotFoundError
from structlog.testing import capture_logs

from relay.home import Home
from relay_cli.stack import postgres
from relay_platform.bus.jetstream import EVENTS, WORK
from relay_platform.bus.servers import NatsServers
from relay_platform.migrations.schema import ensure_schema
from relay_platform.postgres.database import connect
from relay_platform.service.platform import Platform
from relay_proto.streams import new_id
from tests.integration.platform.toys import runtime_on
from tests.support.scratch_servers import scratch_servers

MIGRATED = "migrated"
# Someone else's server need not be set up as the local stack's is.
IGNORES_PUNCTUATION = "LOCALE_PROVIDER icu ICU_LOCALE 'en-US-u-ka-shifted'"
OTHER_DEFAULTS = {
    "default_transaction_isolation": "serializable",
    "synchronous_commit": "off",
    "timezone": "Asia/Kolkata",
}


def url_of(servers, name):
    return f"{servers.stack.database_url.rpartition('/')[0]}/{name}"


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    async def migrate():
        admin = await asyncpg.connect(servers.stack.database_url)
        await admin.execute(f"CREATE DATABASE {MIGRATED} TEMPLATE template0 {IGNORES_PUNCTUATION}")
        await admin.close()
        pool = await connect(url_of(servers, MIGRATED), "test")
        await ensure_schema(pool, url_of(servers, MIGRATED))
        await pool.close()

    home = Home(tmp_path_factory.mktemp("servers") / "home")
    with ExitStack() as running:
        # No test here crashes the host, and making and dropping a database syncs many files.
        with patch.dict(postgres._SETTINGS, OTHER_DEFAULTS, fsync="off"):
            servers = running.enter_context(scratch_servers(home))
        asyncio.run(migrate())
        yield servers


@pytest.fixture(autouse=True)
def logged():
    """What was logged. Left to itself, structlog takes seconds to draw a traceback."""
    with capture_logs() as lines:
        yield lines


@pytest.fixture
async def new_database(servers):
    """Makes a database, and gives its URL."""
    admin, names = await asyncpg.connect(servers.stack.database_url), []

    async def create(template=MIGRATED):
        names.append(name := f"test_{new_id()}")
        await admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return url_of(servers, name)

    yield create
    for name in names:
        await admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
    await admin.close()


@pytest.fixture
async def url(new_database):
    return await new_database()


@pytest.fixture
async def replica(servers, url):
    """Makes what one process has: a pool, a log and a bus of its own."""
    made = []

    async def make():
        made.append(platform := Platform(await connect(url, "test")))
        await platform.bus.connect(NatsServers.of(servers.stack.nats_url), "test")
        return platform

    yield make
    for stream in (EVENTS, WORK):
        with suppress(NotFoundError):
            await made[0].bus.nats.jetstream().delete_stream(stream.name)
    for platform in made:
        await platform.bus.nats.close()
        platform.database.terminate()


@pytest.fixture
async def platform(replica):
    return await replica()


@pytest.fixture
async def other(replica):
    return await replica()


@pytest.fixture
def database(platform):
    return platform.database


@pytest.fixture
def runtime(platform):
    return runtime_on(platform)


@pytest.fixture
async def background(platform):
    """Runs a duty until the test ends."""
    tasks = []
    yield lambda duty: tasks.append(asyncio.create_task(duty))
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
