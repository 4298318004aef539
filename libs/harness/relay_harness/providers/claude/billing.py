"""Which of Claude's variables and logins pay by the token.

`providers.environment` withholds these variables under `subscription` billing. Steps and agents
also check the output of `claude auth status`, since a login can be metered too.
"""

from collections.abc import Mapping

from relay_harness.providers.environment import (
    AWS_CREDENTIALS,
    AZURE_CREDENTIALS,
    GOOGLE_CREDENTIALS,
)
from relay_harness.providers.vendor_cli import JsonObject
from relay_proto.fields import Billing
from relay_proto.runs.failures import FailureCode, StepFailureError

LOGIN_ADVICE = (
    "Run `claude auth login` on the spawner's host; or, to pay by the token, set "
    "ANTHROPIC_API_KEY and pass `--billing api`."
)

OWN_VARIABLES = (
    *("CLAUDE_CONFIG_DIR", "CLAUDE_SECURESTORAGE_CONFIG_DIR"),
    *("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_REFRESH_TOKEN", "CLAUDE_CODE_OAUTH_SCOPES"),
    *("CLAUDE_CODE_CERT_STORE", "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY*"),
    *("ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_*_MODEL", "API_TIMEOUT_MS"),
    *("CLAUDE_CODE_MAX_*", "CLAUDE_CODE_DISABLE_*"),
    *("DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"),
)
CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
METERED_SWITCHES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR"),
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_UNIX_SOCKET", "ANTHROPIC_CUSTOM_HEADERS"),
    *("ANTHROPIC_PROFILE", "ANTHROPIC_CONFIG_DIR", "ANTHROPIC_FEDERATION_RULE_ID"),
    *(f"CLAUDE_CODE_USE_{route}" for route in (*CLOUDS, "GATEWAY")),
)
"""Variables that each move Claude off the subscription."""
NO_METERED_SWITCHES = dict.fromkeys(METERED_SWITCHES, "")
"""Blanks them in the settings, since Claude always reads ~/.claude.json, which can set them."""
METERED_DETAILS = (
    *("ANTHROPIC_*_KEY", "ANTHROPIC_*_TOKEN*", "ANTHROPIC_*_ID", "ANTHROPIC_*_BASE_URL"),
    *("ANTHROPIC_AWS_*", "ANTHROPIC_BEDROCK_*", "AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_FOUNDRY_*"),
    *("ANTHROPIC_GOOGLE_CLOUD_*", "ANTHROPIC_VERTEX_*", "VERTEX_REGION_*", "CLOUD_ML_REGION"),
    *("CLAUDE_CODE_SKIP_*_AUTH", "CLAUDE_CODE_GATEWAY_TOKEN*", "CLAUDE_CODE_API_BASE_URL"),
)
"""Glob patterns for the keys and addresses that go with those switches."""
CLOUD_CREDENTIALS = {
    **dict.fromkeys(("BEDROCK", "MANTLE", "ANTHROPIC_AWS"), AWS_CREDENTIALS),
    **dict.fromkeys(("VERTEX", "ANTHROPIC_GOOGLE_CLOUD"), GOOGLE_CREDENTIALS),
    "FOUNDRY": AZURE_CREDENTIALS,
}


def cloud_credentials(env: Mapping[str, object]) -> tuple[str, ...]:
    """Return the variables that sign in to the cloud which `env` selects, if it selects one."""
    for cloud, credentials in CLOUD_CREDENTIALS.items():
        if str(env.get(f"CLAUDE_CODE_USE_{cloud}")).lower() in ("1", "true", "yes", "on"):
            return credentials
    return ()


def has_metered_login(env: Mapping[str, str]) -> bool:
    """Return whether `env` has a metered login.

    `claude auth status` misses some of these, such as a key in a custom header.
    """
    return any(env.get(name) for name in METERED_SWITCHES if name != "ANTHROPIC_BASE_URL")


def require_subscription(status: JsonObject | None, env: Mapping[str, str]) -> None:
    """Fail unless `status`, the output of `claude auth status`, shows a subscription."""
    if problem := login_problem(status or {}, env, "subscription"):
        raise StepFailureError(problem, FailureCode.AUTHENTICATION)


def login_problem(status: JsonObject, env: Mapping[str, str], billing: Billing) -> str | None:
    """Return why the login in `status` does not suit the billing, or None if it does.

    `status` is the output of `claude auth status`. For a subscription, an unknown login is refused.
    """
    if billing == "api":
        return (
            f"Claude is not logged in. {LOGIN_ADVICE}" if status.get("loggedIn") is False else None
        )
    match status:
        case {"apiKeySource": str(source)} if source != "none":
            why = f"Claude would pay by the token, with a key from: {source}."
        case {"apiProvider": str(cloud)} if cloud != "firstParty":
            why = f"Claude would pay by the token, through {cloud}."
        case {"authMethod": "claude.ai"}:
            return None
        # Claude also gives this name to a gateway's token, which is metered.
        case {"authMethod": "oauth_token"} if env.get("CLAUDE_CODE_OAUTH_TOKEN"):
            return None
        case {"authMethod": "none"}:
            why = "Claude is not logged in."
        case _:
            why = "`claude auth status` does not show a subscription."
    return f"{why} The billing is 'subscription', so API keys are withheld. {LOGIN_ADVICE}"
