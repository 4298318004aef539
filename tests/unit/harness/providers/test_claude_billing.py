import pytest

from relay_harness.providers.claude.billing import require_subscription
from relay_proto.runs.failures import FailureCode, StepFailureError

LOGIN = {"authMethod": "claude.ai", "apiProvider": "firstParty"}
TOKEN = {"CLAUDE_CODE_OAUTH_TOKEN": "dummy"}


@pytest.mark.parametrize(
    ("status", "env"),
    [(LOGIN, {}), (LOGIN | {"apiKeySource": "none"}, {}), ({"authMethod": "oauth_token"}, TOKEN)],
)
def test_a_subscription_passes(status, env):
    assert require_subscription(status, env) is None


@pytest.mark.parametrize(
    ("status", "env", "why"),
    [
        (LOGIN | {"apiKeySource": "apiKeyHelper"}, TOKEN, "with a key from: apiKeyHelper"),
        (LOGIN | {"apiProvider": "bedrock"}, TOKEN, "through bedrock"),
        ({"authMethod": "oauth_token"}, {}, "does not show a subscription"),
        ({"authMethod": "oauth_token"}, {"CLAUDE_CODE_OAUTH_TOKEN": ""}, "does not show"),
        ({"authMethod": "none"}, {}, "not logged in"),
        ({"authMethod": "something-new"}, TOKEN, "does not show a subscription"),
        (None, TOKEN, "does not show a subscription"),
    ],
)
def test_all_else_is_refused_with_the_reason_and_the_way_out(status, env, why):
    with pytest.raises(
        StepFailureError, match=f"{why}.*claude auth login.*--billing api"
    ) as raised:
        require_subscription(status, env)
    assert raised.value.failure.code == FailureCode.AUTHENTICATION
