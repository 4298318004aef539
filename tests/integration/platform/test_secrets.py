"""A secret stands beside its stream, encrypted, until the stream closes."""

import pytest
from pydantic import SecretStr

from relay_platform.postgres.vault import Vault
from relay_proto.errors import InvalidRequest, InvalidSettings
from tests.integration.platform.toys import A, Add, Added, B, Needed, column, origin, record


@pytest.fixture
def vault(database):
    return Vault(database, SecretStr("k" * 32))


async def test_a_secret_lasts_until_its_stream_closes(runtime, vault):
    await record(runtime, A, Added(), sealed=vault.seal(b"first"))
    await record(runtime, B, Added(), sealed=vault.seal(b"another"))
    await record(runtime, A, Added())
    assert await vault.open(A.key) == b"first"

    await record(runtime, A, Needed(closed=True), sealed=vault.seal(b"too late"))
    assert (await vault.open(A.key), await vault.open(B.key)) == (None, b"another")

    await record(runtime, A, Needed(closed=False), sealed=vault.seal(b"resumed"))
    assert await vault.open(A.key) == b"resumed"


async def test_a_command_that_changes_nothing_replaces_no_secret(runtime, vault):
    await record(runtime, A, Added(), sealed=vault.seal(b"first"))

    await runtime.execute(origin(sealed=vault.seal(b"second")), Add(times=0), A)
    with pytest.raises(InvalidRequest):
        await runtime.execute(origin(sealed=vault.seal(b"third")), Add(amount=-9), A)

    assert await vault.open(A.key) == b"first"


async def test_a_secret_is_in_one_table_only_and_never_in_the_clear(runtime, vault, database):
    async def tables_with(text):
        found = "SELECT 1 FROM {} t WHERE strpos(t::text, $1) + strpos(t::text, $2) > 0"
        tables = await column(database, "SELECT tablename FROM pg_tables WHERE schemaname='public'")
        spellings = text, text.encode().hex()
        return [name for name in tables if await database.fetchval(found.format(name), *spellings)]

    sealed = vault.seal(b"hunter2")
    await record(runtime, A, Added(), sealed=sealed)

    assert await tables_with(sealed) == ["secrets"]
    assert await tables_with("hunter2") == []


async def test_another_key_is_named_as_the_fault(runtime, vault, database):
    await record(runtime, A, Added(), sealed=vault.seal(b"secret"))

    with pytest.raises(InvalidSettings, match="another RELAY_SECRET_KEY"):
        await Vault(database, SecretStr("x" * 32)).open(A.key)
