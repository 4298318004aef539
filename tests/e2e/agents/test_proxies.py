"""With `HTTP_PROXY` set, no token of Relay's goes to the proxy."""

import sys

import pytest

from relay_projector.webhook_client import WebhookClient
from tests.support.agent_clis import fake_model
from tests.support.bots import SECONDS, team
from tests.support.events import receiver

CALLS_THE_GATEWAY = """
import json, os, urllib.request
headers = {"Authorization": "Bearer " + os.environ["RELAY_TOKEN"]}
request = urllib.request.Request(os.environ["RELAY_URL"] + "/v1/agents/me", headers=headers)
print(json.load(urllib.request.urlopen(request))["name"], "with", os.environ["no_proxy"])
"""


@pytest.fixture
def proxy():
    """The scripted model notes each request that is sent through it, and refuses it."""
    with fake_model() as model:
        yield model


def through(proxy):
    variables = {"HTTP_PROXY": proxy.url, "http_proxy": proxy.url, "no_proxy": ""}
    return variables | {"NO_PROXY": "intranet.example"}


async def test_any_program_in_an_agent_reaches_the_gateway_directly(relay, proxy):
    async with team() as sdk:
        agent = await sdk.spawn_agent(
            cli=sys.executable, args=["-c", CALLS_THE_GATEWAY], name="Caller", env=through(proxy)
        )
        await agent.wait_for_exit(SECONDS)
        assert proxy.fetches == []
        assert await agent.screen() == "Caller with intranet.example,127.0.0.1"


@pytest.mark.parametrize("command", ["agents", "doctor"])
def test_relays_own_clients_reach_loopback_directly(relay, proxy, command):
    endpoint = relay.home.endpoint()
    login = {"RELAY_URL": endpoint.url, "RELAY_TOKEN": endpoint.token}
    ran = relay.run(command, **login, **through(proxy))
    assert (proxy.fetches, ran.returncode) == ([], 0)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_webhook_on_loopback_is_reached_directly(proxy, monkeypatch, host):
    for name, value in through(proxy).items():
        monkeypatch.setenv(name, value)
    with receiver() as hook:
        async with WebhookClient(hook.url.replace("127.0.0.1", host), "whsec_c2VjcmV0") as target:
            answer = await target.post("msg_1", b"{}")
    assert (answer.status, len(hook.got), proxy.requests) == (204, 1, [])
