"""The console's passes, and the sums behind its chart."""

from datetime import timedelta
from importlib import import_module

from pydantic import SecretStr

from relay_gateway.console import passes
from relay_gateway.console.passes import PassStore
from relay_platform.log.subscribers import Subscription
from relay_platform.postgres.vault import Vault
from relay_projector.read_models import ReadModels
from tests.integration.platform.runs import log_run, replay
from tests.integration.platform.toys import column


def gateway(database, token="the owner's token", key="the stack's key"):
    return PassStore(database, Vault(database, SecretStr(key)), SecretStr(token))


async def test_a_link_is_good_once_at_any_gateway_and_is_no_session(database):
    link, _ = await gateway(database).issue("link")

    assert not await gateway(database).is_session(link)
    assert [await gateway(database).consume("link", link) for _ in range(2)] == [True, False]


async def test_a_new_token_ends_the_sessions_and_links_of_the_old_one(database):
    (session, _), (link, _) = [await gateway(database).issue(kind) for kind in ("session", "link")]
    changed = gateway(database, token="a new token")

    assert await gateway(database).is_session(session)
    assert not await changed.is_session(session)
    assert not await changed.consume("link", link)


async def test_what_has_expired_opens_nothing_and_is_swept(database, monkeypatch):
    for kind in ("link", "session"):
        monkeypatch.setitem(passes.LIFETIMES, kind, timedelta(seconds=-1))

    link, _ = await gateway(database).issue("link")
    assert not await gateway(database).consume("link", link)
    session, _ = await gateway(database).issue("session")
    assert not await gateway(database).is_session(session)
    await gateway(database).issue("link")
    assert await column(database, "SELECT count(*) FROM console_passes") == [1]


async def test_two_stacks_name_their_cookies_apart(database):
    assert gateway(database).cookie_name != gateway(database, key="another stack's key").cookie_name


async def test_costs_add_up_within_a_batch_and_across_batches(platform, database):
    follow = Subscription(database, ReadModels()).catch_up
    for batch in (["a", "b"], ["c"]):
        for run_id in batch:
            await log_run(platform, run_id)
        await follow()

    assert await column(database, "SELECT sum(nano_usd) FROM hourly_costs") == [750_000_000]


async def test_the_migration_sums_earlier_costs_as_a_replay_does(platform, database):
    for run_id in "ab":
        await log_run(platform, run_id)
    await Subscription(database, ReadModels()).catch_up()
    migration = import_module("relay_platform.migrations.versions.0005_console")

    await database.execute("DELETE FROM hourly_costs;" + migration.TABLES.rpartition(";")[2])

    assert (await replay(database, check=True)).differences == ()
