"""The one HTTP client that the calls on an event loop share."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from relay.connection import shared_client


class ClientPort(BaseHTTPRequestHandler):
    """Answers with the port of the client's socket, which tells one connection from another."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = str(self.client_address[1]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), ClientPort) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def get(url, remote=False):
    async with shared_client(remote) as client:
        return client, (await client.get(url)).text


async def test_calls_that_overlap_share_a_connection_and_the_last_closes_the_client(url):
    async with shared_client(remote=False) as client:
        first, second = await get(url), await get(url)
        assert first == second
        assert first[0] is client
        assert not client.is_closed
    assert client.is_closed


def test_each_asyncio_run_gets_a_client_and_leaves_none_open(url):
    first, _ = asyncio.run(get(url))
    second, _ = asyncio.run(get(url))
    assert first is not second
    assert first.is_closed
    assert second.is_closed


async def test_a_call_from_another_thread_does_not_use_this_loops_client(url):
    async with shared_client(remote=False) as client:
        other, _ = await asyncio.to_thread(asyncio.run, get(url))
        assert other is not client
        assert not client.is_closed


@pytest.mark.parametrize("remote", [False, True])
async def test_loopback_is_reached_past_a_proxy(url, remote, monkeypatch):
    # Nothing can listen on port 0, so a request that went to the proxy would fail.
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:0")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    _, port = await get(url, remote)
    assert port.isdecimal()
