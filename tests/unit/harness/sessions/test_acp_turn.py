"""What an ACP agent's tokens come to, however it counts them."""

import pytest

from relay_harness.sessions.headless.acp_turn import spend_of
from relay_proto.spend import Usage


@pytest.mark.parametrize("input", [800, 1200], ids=["cache apart", "cache in the input"])
@pytest.mark.parametrize("output", [200, 300], ids=["thoughts apart", "thoughts in the output"])
def test_each_token_is_counted_once(input, output):
    told = {"inputTokens": input, "cachedReadTokens": 400, "outputTokens": output}
    [spend] = spend_of("m", {"usage": told | {"thoughtTokens": 100, "totalTokens": 1500}}, None)
    assert spend.usage == Usage(input_tokens=800, cache_read_tokens=400, output_tokens=300)
