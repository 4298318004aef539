"""Which variables a prompt step gets. This keeps the work of a subscription off a metered key."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from relay_harness.providers.base import Provider
from relay_proto.flow import Billing

BASICS = ("PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR", "SHELL", "TERM", "XDG_*")
PROXIES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
)
CERTIFICATES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
)


def prompt_environment(
    base: Mapping[str, str],
    step_env: Mapping[str, str],
    provider: Provider,
    billing: Billing,
    env_allow: Sequence[str],
) -> dict[str, str]:
    """What is allowed of `base`, then `step_env`. Billing comes last, so nothing overrides it."""
    vendors = (*provider.own_variables, *provider.metered_variables)
    allowed = (*BASICS, *PROXIES, *CERTIFICATES, *vendors, *env_allow)
    inherited = {name: value for name, value in base.items() if _matches(name, allowed)}
    return apply_billing({**inherited, **step_env}, provider, billing)


def apply_billing(env: Mapping[str, str], provider: Provider, billing: Billing) -> dict[str, str]:
    withheld = () if billing == "api" else provider.metered_variables
    return {name: value for name, value in env.items() if not _matches(name, withheld)}


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
