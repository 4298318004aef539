"""Which of Gemini's variables and logins pay by the token.

Under `subscription` billing, Gemini gets its Google login, whatever the user's settings select.
"""

from collections.abc import Mapping
from pathlib import Path

from relay_proto.fields import Billing

LOGIN_ADVICE = (
    "Since 2026-06-18, Gemini CLI's Google login is only for enterprise licences (Gemini Code "
    "Assist Standard or Enterprise). With one, run `gemini` on the spawner's host and sign in with "
    "Google. Otherwise export GEMINI_API_KEY and pass `--billing api`, which pays by the token."
)
GOOGLE_LOGIN = "oauth-personal"
API_KEY = "gemini-api-key"
VERTEX = "vertex-ai"

OWN_VARIABLES = (
    *("GEMINI_CLI_HOME", "GEMINI_FORCE_*_STORAGE"),
    *("GEMINI_SANDBOX", "GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"),
    *("GEMINI_CLI_TRUST_WORKSPACE", "GEMINI_CLI_TRUSTED_FOLDERS_PATH"),
    *("GOOGLE_GENAI_USE_GCA", "GOOGLE_CLOUD_ACCESS_TOKEN"),
    *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID", "GOOGLE_CLOUD_LOCATION"),
    *("GEMINI_MODEL", "GEMINI_API_HEADERS_TIMEOUT_MS", "GEMINI_TELEMETRY_*"),
)
METERED_VARIABLES = (
    *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GEMINI_API_KEY_AUTH_MECHANISM"),
    *("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "CODE_ASSIST_ENDPOINT"),
    *("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_API_VERSION", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("GEMINI_CLI_USE_COMPUTE_ADC", "GEMINI_CLI_CUSTOM_HEADERS", "GOOGLE_CLOUD_QUOTA_PROJECT"),
)
PLACEHOLDERS = dict.fromkeys(METERED_VARIABLES, "") | {
    "CODE_ASSIST_ENDPOINT": "https://cloudcode-pa.googleapis.com"  # A blank is taken as the URL.
}
"""Values for the metered variables. Gemini fills an unset variable in from `.env` files."""


def choose_login(selected: str | None, env: Mapping[str, str], billing: Billing) -> str:
    """Return Gemini's name for the way to sign in. `selected` is the user's own setting."""
    if billing != "api":
        return GOOGLE_LOGIN
    if selected in (API_KEY, VERTEX):
        return selected
    if env.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
        return VERTEX
    return API_KEY if env.get("GEMINI_API_KEY") else selected or GOOGLE_LOGIN


def login_problem(login: str, user_folder: Path, env: Mapping[str, str]) -> str | None:
    """Return why Gemini cannot sign in with `login`, or None if it can.

    The result is also None when only Gemini can tell, as with a key or a login in the keychain.
    """
    elsewhere = (
        "GEMINI_FORCE_ENCRYPTED_FILE_STORAGE",
        "GOOGLE_CLOUD_ACCESS_TOKEN",
        "GOOGLE_APPLICATION_CREDENTIALS",
    )
    if login != GOOGLE_LOGIN or any(map(env.get, elsewhere)):
        return None
    if (user_folder / "oauth_creds.json").exists():
        return None
    return f"Gemini has no Google login in {user_folder}. {LOGIN_ADVICE}"
