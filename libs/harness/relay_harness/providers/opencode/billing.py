"""Which of OpenCode's variables and logins pay by the token.

OpenCode reaches many model providers. Under `subscription` billing, Relay's plugins enable only
those in which the user has logged in to a plan.
"""

from collections.abc import Mapping
from pathlib import Path

from relay_harness.providers.base import Host
from relay_harness.providers.vendor_cli import parse_json_object
from relay_proto.runs.failures import FailureCode, StepFailureError

LOGIN_ADVICE = (
    "Run `opencode auth login` on the spawner's host; or, to use an API key or a local model, "
    "set it up and pass `--billing api`."
)
SUBSCRIPTIONS = ("openai", "github-copilot", "xai")
"""The model providers whose OAuth login is a plan. Others, such as Azure, are still metered."""

OWN_VARIABLES = (
    *("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_AUTH_CONTENT", "OPENCODE_DB"),
    *("OPENCODE_DISABLE_*", "OPENCODE_MODELS_PATH", "OPENCODE_PERMISSION"),
)
METERED_VARIABLES = (
    *("OPENCODE_API_KEY", "OPENCODE_CONSOLE_TOKEN", "OPENCODE_MODELS_URL"),
    *("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "GOOGLE_VERTEX_*"),
    *("AZURE_API_KEY", "AZURE_RESOURCE_NAME", "AWS_BEARER_TOKEN_BEDROCK", "AI_GATEWAY_API_KEY"),
    *("OPENROUTER_API_KEY", "XAI_API_KEY", "DEEPSEEK_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY"),
)
"""The common keys. Any other key is harmless, since its model provider is disabled."""


def require_subscriptions(host: Host) -> list[str]:
    """Return the model providers that subscription billing may use.

    Raise `StepFailureError` if there is none, or if the requested model belongs to another.
    """
    logins = _read_logins(host)
    plans = [id for id in SUBSCRIPTIONS if _is_oauth(logins.get(id))]
    wanted = host.model and host.model.partition("/")[0]
    if not plans:
        why = "OpenCode is not logged in to a ChatGPT, GitHub Copilot or SuperGrok plan."
    elif wanted and wanted not in plans:
        covered = " and ".join(f"{id}/*" for id in plans)
        why = f"OpenCode's plans cover {covered}, but not the model {host.model!r}."
    else:
        return plans
    raise StepFailureError(
        f"{why} The billing is 'subscription', so API keys are withheld. {LOGIN_ADVICE}",
        FailureCode.AUTHENTICATION,
    )


def _read_logins(host: Host) -> Mapping[str, object]:
    if (given := parse_json_object(host.env.get("OPENCODE_AUTH_CONTENT", "").encode())) is not None:
        return given
    home = Path(host.env.get("HOME") or Path.home())
    data = host.cwd / (host.env.get("XDG_DATA_HOME") or home / ".local/share")
    try:
        return (
            parse_json_object((data / "opencode/auth.json").read_text("utf-8-sig").encode()) or {}
        )
    except (OSError, ValueError):
        return {}  # OpenCode also takes an unreadable file for no logins.


def _is_oauth(login: object) -> bool:
    return isinstance(login, dict) and login.get("type") == "oauth"
