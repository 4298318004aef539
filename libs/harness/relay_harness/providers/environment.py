"""Which variables a prompt step gets. This keeps the work of a subscription off a metered key."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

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
    inherited = {name: base[name] for name in _matching(tuple(base), allowed)}
    return apply_billing({**inherited, **step_env}, provider, billing)


def apply_billing(env: Mapping[str, str], provider: Provider, billing: Billing) -> dict[str, str]:
    withheld = () if billing == "api" else _matching(tuple(env), (*provider.metered_variables,))
    return {name: value for name, value in env.items() if name not in withheld}


@lru_cache(maxsize=64)
def _matching(names: tuple[str, ...], globs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if any(fnmatchcase(name, glob) for glob in globs))
