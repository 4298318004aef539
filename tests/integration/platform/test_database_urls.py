"""The URLs that hosted providers hand out, against a Postgres that takes only TLS."""

import asyncio
import ssl
import struct
from contextlib import asynccontextmanager, closing, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import asyncpg
import pytest

from relay_platform.migrations.schema import ensure_schema
from relay_platform.postgres.database import connect
from relay_proto.errors import InvalidSettings
from tests.support.tls_servers import HOST, tls_postgres, write_certificate

pytestmark = pytest.mark.xdist_group("database_urls")

BOUND = "sslmode=require&channel_binding=require"


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosted")
    authority = write_certificate(folder / "authority.pem")
    stranger = write_certificate(folder / "stranger.pem")
    with tls_postgres(folder, write_certificate(folder / "server.pem", authority)) as (url, _):
        yield SimpleNamespace(url=url, authority=authority, stranger=stranger)


async def start_service(url, query="SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"):
    async with await connect(url, "test") as database:
        await ensure_schema(database, url)
        return await database.fetchval(query)


@asynccontextmanager
async def tls_front(hosted, converse):
    """Gives the URL of a server that ends TLS with another certificate, as a proxy does."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(hosted.stranger, hosted.stranger.with_suffix(".key"))

    async def serve(reader, writer):
        with closing(writer), suppress(OSError):
            await reader.readexactly(8)
            writer.write(b"S")
            await writer.start_tls(context)
            await converse(reader, writer)

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        yield hosted.url.replace(f":{urlsplit(hosted.url).port}/", f":{port}/")


async def copy(reader, writer):
    with closing(writer):
        while data := await reader.read(65536):
            writer.write(data)


@pytest.mark.parametrize(
    "query",
    [
        BOUND,
        "channel_binding=require&sslmode=verify-full&sslrootcert={authority}",
        "sslmode=require&connect_timeout=10",
        "ssl=true&keepalives=1&keepalives_idle=30&tcp_user_timeout=9000&gssencmode=disable",
        "sslmode=require&channel_binding=prefer&application_name=app&target_session_attrs=primary",
        "sslmode=verify-full&sslrootcert=system",
    ],
)
async def test_a_providers_url_migrates_and_connects_with_tls(hosted, query, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(hosted.authority))
    assert await start_service(f"{hosted.url}?{query.format(**vars(hosted))}") is True


@pytest.mark.parametrize(
    "query",
    [
        "sslrootcert=system",
        "sslrootcert={stranger}",
        "channel_binding=require&sslrootcert={stranger}",
    ],
)
async def test_the_authorities_that_a_url_names_are_checked(hosted, query):
    with pytest.raises(InvalidSettings, match="not trusted"):
        await start_service(f"{hosted.url}?{query.format(**vars(hosted))}")


async def test_settings_in_the_url_reach_the_session_but_cannot_weaken_a_commit(hosted):
    url = f"{hosted.url}?work_mem=5MB&synchronous_commit=off&options=-c%20lock_timeout%3D7s"
    names = ("work_mem", "synchronous_commit", "lock_timeout")
    query = f"SELECT ARRAY[{', '.join(f'current_setting({name!r})' for name in names)}]"
    assert await start_service(url, query) == ["5MB", "on", "7s"]

    with pytest.raises(InvalidSettings, match="misspelt"):
        await start_service(f"{hosted.url}?misspelt=1")


@pytest.mark.full
async def test_channel_binding_refuses_a_proxy_that_ends_tls(hosted):
    async def forward(reader, writer):
        upstream = await asyncio.open_connection(HOST, urlsplit(hosted.url).port)
        upstream[1].write(struct.pack("!II", 8, 80877103))
        await upstream[0].readexactly(1)
        await upstream[1].start_tls(
            ssl.create_default_context(cafile=hosted.authority), server_hostname=HOST
        )
        await asyncio.gather(copy(reader, upstream[1]), copy(upstream[0], writer))

    async with tls_front(hosted, forward) as url:
        with pytest.raises(InvalidSettings, match="channel binding"):
            await start_service(f"{url}?{BOUND}")


async def test_the_connection_in_use_trusts_only_the_proven_certificate(hosted, monkeypatch):
    """As if another server had answered the proof."""

    async def another(url):
        return ssl.PEM_cert_to_DER_cert(hosted.stranger.read_text())

    monkeypatch.setattr("relay_platform.postgres.channel_binding.proven_certificate", another)
    async with await connect(f"{hosted.url}?{BOUND}", "test") as database:
        with pytest.raises(ConnectionError, match="changed its certificate"):
            await database.fetchval("SELECT 1")


@pytest.mark.parametrize("request_code", [0, 3], ids=["no password", "a plain password"])
async def test_channel_binding_refuses_a_server_that_skips_the_proof(hosted, request_code):
    heard = []

    async def ask(reader, writer):
        writer.write(b"R" + struct.pack("!II", 8, request_code))
        heard.append(await reader.read())

    async with tls_front(hosted, ask) as url:
        with pytest.raises(InvalidSettings, match="does not log in with SCRAM-SHA-256-PLUS"):
            await start_service(f"{url}?{BOUND}")
    assert urlsplit(url).password.encode() not in b"".join(heard)


async def test_channel_binding_refuses_a_wrong_password_and_a_server_without_tls(hosted, url):
    wrong = hosted.url.replace(urlsplit(hosted.url).password, "wrong")
    async with await connect(f"{wrong}?{BOUND}", "test") as database:
        with pytest.raises(asyncpg.InvalidPasswordError):
            await database.fetchval("SELECT 1")
    with pytest.raises(InvalidSettings, match="does not offer TLS"):
        await start_service(f"{url}?channel_binding=require")
