"""Decides which environment variables a prompt step or a vendor's agent gets.

This is the billing isolation. Only listed variables are inherited, and under `subscription` billing
every variable that would pay by the token is removed, whoever set it.
"""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from relay_harness.providers.base import Provider
from relay_proto.fields import Billing

BASICS = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_*", "TZ", "TMPDIR", "SHELL", "TERM", "XDG_*"),
)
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
# Most names below are spelled out, since a prefix such as `CARGO_*` also matches tokens.
TOOLCHAINS = (
    *("VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME", "PYENV_ROOT", "PYENV_VERSION", "POETRY_HOME"),
    *("CONDA_PREFIX", "CONDA_DEFAULT_ENV", "CONDA_EXE", "MAMBA_ROOT_PREFIX", "PIPX_HOME"),
    *("UV_PYTHON", "UV_PROJECT_ENVIRONMENT", "UV_*_DIR", "PIP_CONFIG_FILE", "PIP_CACHE_DIR"),
    *("NODE_PATH", "NVM_DIR", "NVM_BIN", "FNM_DIR", "FNM_MULTISHELL_PATH", "VOLTA_HOME"),
    *("NODENV_ROOT", "NODENV_VERSION", "PNPM_HOME", "COREPACK_HOME", "BUN_INSTALL", "DENO_DIR"),
    *("NPM_CONFIG_PREFIX", "PLAYWRIGHT_BROWSERS_PATH"),
    *("JAVA_HOME", "JDK_HOME", "CLASSPATH", "MAVEN_HOME", "M2_HOME", "GRADLE_*HOME", "SDKMAN_DIR"),
    *("JENV_ROOT", "JENV_VERSION", "ANDROID_*HOME", "ANDROID_*_ROOT", "FLUTTER_ROOT", "PUB_CACHE"),
    *("GOPATH", "GOROOT", "GOBIN", "GOCACHE", "GOMODCACHE", "GOFLAGS", "GOTOOLCHAIN", "GOENV"),
    *("GOPRIVATE", "GONOSUMDB", "GONOPROXY", "CGO_*"),
    *("CARGO_HOME", "CARGO_TARGET_DIR", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "RUSTFLAGS"),
    *("GEM_HOME", "GEM_PATH", "RBENV_ROOT", "RBENV_VERSION", "BUNDLE_PATH", "BUNDLE_GEMFILE"),
    *("DOTNET_ROOT", "NUGET_PACKAGES", "COMPOSER_HOME", "MIX_HOME", "PERL5LIB"),
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "LIBRARY_PATH"),
    *("LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "VCPKG_ROOT", "CUDA_HOME"),
    *("DEVELOPER_DIR", "SDKROOT", "HOMEBREW_PREFIX", "HOMEBREW_CELLAR", "HOMEBREW_REPOSITORY"),
    *("ASDF_*DIR", "ASDF_*_VERSION", "MISE_*_DIR", "MISE_*_VERSION", "MISE_ENV"),
    *("NIX_PATH", "NIX_PROFILES", "NIX_SSL_CERT_FILE", "NIX_CFLAGS_COMPILE", "NIX_LDFLAGS"),
)
GIT_IDENTITY = (
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GNUPGHOME"),
)
ACCOUNT_SELECTORS = (
    *("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION"),
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AZURE_CONFIG_DIR"),
    *("CLOUDSDK_CONFIG", "CLOUDSDK_ACTIVE_CONFIG_NAME", "CLOUDSDK_CORE_PROJECT"),
    *("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "KUBECONFIG", "DOCKER_CONTEXT"),
)
"""These hold no secret. Without them, a tool would quietly act on the user's default account."""
ALWAYS_PASSED = (*BASICS, *PROXIES, *CERTIFICATES, *TOOLCHAINS, *GIT_IDENTITY, *ACCOUNT_SELECTORS)

AWS_CREDENTIALS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AWS_ROLE_*", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_*", "AWS_ENDPOINT_URL*"),
)
GOOGLE_CREDENTIALS = ("GOOGLE_APPLICATION_CREDENTIALS",)
AZURE_CREDENTIALS = ("AZURE_TENANT_ID", "AZURE_CLIENT_*", "AZURE_FEDERATED_TOKEN_FILE")


def prompt_environment(
    base: Mapping[str, str],
    step_env: Mapping[str, str],
    provider: Provider,
    billing: Billing,
    env_allow: Sequence[str],
) -> dict[str, str]:
    """Return the allowed variables of `base`, overlaid with `step_env`.

    The billing rules are applied last, so that nothing overrides them.
    """
    of_provider = (*provider.own_variables, *provider.metered_variables)
    cloud = provider.cloud_variables({**base, **step_env}) if billing == "api" else ()
    allowed = (*ALWAYS_PASSED, *of_provider, *cloud, *env_allow)
    inherited = {name: base[name] for name in _matching(tuple(base), allowed)}
    return apply_billing({**inherited, **step_env}, provider, billing)


def holds_no_secret(name: str) -> bool:
    """Return whether every step gets this variable, and it is safe to show.

    Proxy variables are excluded, since their URLs can hold a password.
    """
    return name not in PROXIES and any(fnmatchcase(name, glob) for glob in ALWAYS_PASSED)


def time_zone_of(env: Mapping[str, str]) -> ZoneInfo | None:
    """Return the zone of the times that a CLI prints under `env`, or None for the local zone."""
    try:
        return ZoneInfo(env.get("TZ", "").removeprefix(":"))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def apply_billing(env: Mapping[str, str], provider: Provider, billing: Billing) -> dict[str, str]:
    """Return `env` without the provider's metered variables, unless the billing is `api`."""
    withheld = () if billing == "api" else _matching(tuple(env), (*provider.metered_variables,))
    return {name: value for name, value in env.items() if name not in withheld}


@lru_cache(maxsize=64)
def _matching(names: tuple[str, ...], globs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if any(fnmatchcase(name, glob) for glob in globs))
