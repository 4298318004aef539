import pytest

from relay_harness.providers.claude import ClaudeProvider
from relay_harness.providers.codex import CodexProvider
from relay_harness.providers.environment import prompt_environment
from relay_harness.providers.scripted import ScriptedProvider

METERED = dict.fromkeys(
    [
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"),
        *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
        *("ANTHROPIC_FOUNDRY_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_VERTEX_PROJECT_ID"),
    ],
    "set",
)


@pytest.fixture(autouse=True)
def _no_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


def environment(base, step_env=None, billing="subscription", env_allow=()):
    return prompt_environment(base, step_env or {}, ClaudeProvider(), billing, env_allow)


def test_basics_proxies_certificates_and_the_vendors_login_pass():
    names = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR", "SHELL", "TERM"]
    names += ["XDG_CONFIG_HOME", "HTTPS_PROXY", "no_proxy", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"]
    names += ["CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR", "ANTHROPIC_DEFAULT_OPUS_MODEL"]
    base = {name: f"value of {name}" for name in names}
    assert environment(base) == base


@pytest.mark.parametrize("billing", ["subscription", "api"])
def test_everything_else_is_withheld_whoever_pays(billing):
    names = ["GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY", "SSH_AUTH_SOCK"]
    names += ["NODE_OPTIONS", "RELAY_HOME", "PATH_TO_SECRETS", "path"]
    assert environment(dict.fromkeys(names, "set"), billing=billing) == {}


def test_a_steps_own_variables_are_added_and_win():
    env = environment({"TZ": "UTC", "LANG": "C"}, {"TZ": "Asia/Tokyo", "TICKET": "7"})
    assert env == {"TZ": "Asia/Tokyo", "LANG": "C", "TICKET": "7"}


def test_env_allow_adds_names_and_patterns():
    base = {"GH_TOKEN": "a", "AWS_REGION": "b", "NPM_TOKEN": "c"}
    assert environment(base, env_allow=["GH_TOKEN", "AWS_*", "UNSET"]) == {
        "GH_TOKEN": "a",
        "AWS_REGION": "b",
    }


def test_metered_variables_pass_only_under_api_billing():
    assert environment(METERED) == {}
    assert environment(METERED, billing="api") == METERED


def test_a_steps_env_cannot_switch_on_metered_billing():
    assert environment({}, METERED) == {}


@pytest.mark.parametrize("env_allow", [list(METERED), ["*"]])
def test_env_allow_cannot_switch_on_metered_billing(env_allow):
    assert environment(METERED, env_allow=env_allow) == {}


def test_a_provider_inherits_nothing_of_another_vendor():
    base = METERED | {"CLAUDE_CODE_OAUTH_TOKEN": "set"}
    assert prompt_environment(base, {}, ScriptedProvider(), "api", []) == {}


def test_toolchains_git_identity_and_the_chosen_account_pass_but_not_their_tokens():
    names = ["JAVA_HOME", "VIRTUAL_ENV", "GOPATH", "PYENV_VERSION", "CARGO_HOME", "NVM_DIR"]
    names += ["GIT_AUTHOR_NAME", "GIT_COMMITTER_EMAIL", "GIT_CONFIG_GLOBAL", "AWS_PROFILE"]
    secrets = ["CARGO_REGISTRY_TOKEN", "UV_PUBLISH_TOKEN", "GEM_HOST_API_KEY", "MISE_GITHUB_TOKEN"]
    secrets += ["GIT_CONFIG_VALUE_0", "PIP_INDEX_URL", "HOMEBREW_GITHUB_API_TOKEN"]
    assert list(environment(dict.fromkeys(names + secrets, "set"))) == names


@pytest.mark.parametrize("where", ["variable", "settings"])
def test_a_clouds_credentials_pass_only_if_that_cloud_serves_the_model(where, tmp_path):
    keys = {"AWS_SECRET_ACCESS_KEY": "a", "GOOGLE_APPLICATION_CREDENTIALS": "b"}
    base = keys | {"HOME": str(tmp_path), "CLAUDE_CONFIG_DIR": str(tmp_path)}
    assert not keys.keys() & environment(base, billing="api")
    if where == "variable":
        base["CLAUDE_CODE_USE_BEDROCK"] = "1"
    else:
        (tmp_path / "settings.json").write_text('{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}')
    assert keys.keys() & environment(base, billing="api") == {"AWS_SECRET_ACCESS_KEY"}
    assert not keys.keys() & environment(base)


def test_codex_on_bedrock_gets_the_aws_credentials(tmp_path):
    base = {"CODEX_HOME": str(tmp_path), "AWS_SESSION_TOKEN": "a"}
    assert "AWS_SESSION_TOKEN" not in prompt_environment(base, {}, CodexProvider(), "api", ())
    (tmp_path / "config.toml").write_text('model_provider = "amazon-bedrock"')
    assert prompt_environment(base, {}, CodexProvider(), "api", ()) == base
