"""Keeping an agent's calls to the gateway, and so its token, away from the user's HTTP proxy."""

from collections.abc import Mapping
from urllib.parse import urlsplit

_VARIABLES = ("NO_PROXY", "no_proxy")


def no_proxy_for(url: str, *envs: Mapping[str, object]) -> dict[str, str]:
    """Build the variables that exempt the host of `url`, and all that `envs` exempt already.

    Both spellings get the same list, because programs differ in which one they prefer.
    """
    listed = ",".join(str(env.get(name, "")) for env in envs for name in _VARIABLES)
    hosts = dict.fromkeys([*listed.replace(",", " ").split(), urlsplit(url).hostname or ""])
    # Some programs understand `*` only when it stands alone.
    return dict.fromkeys(_VARIABLES, "*" if "*" in hosts else ",".join(hosts))
