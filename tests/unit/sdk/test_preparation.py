"""Settings, prompt files and options, as they are read before a run exists."""

import pytest

from relay import (
    FlowDefinitionError,
    InvalidRequest,
    InvalidSettings,
    NoProvider,
    define_flow,
    step,
)
from relay.runs.preparation import prepare_run
from relay_harness.providers.registry import ProviderRegistry


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch, _private_home):
    for name in ("home", "flow"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("RELAY_HOME", str(tmp_path / "home"))


@pytest.fixture
def prepared(tmp_path):
    def prepared(files, one=None, remote=False, **options):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        flow = define_flow(name="x", version="1", steps={"a": one or step.terminal()})
        given = {"flow_dir": tmp_path / "flow", **options}
        return prepare_run(flow, None, given, ProviderRegistry(), remote)

    return prepared


def test_the_flag_outranks_the_flows_settings_which_outrank_the_users(prepared):
    assert prepared({}).options.provider is None
    assert prepared({"home/settings.json": '{"provider": "user"}'}).options.provider == "user"
    assert prepared({"flow/settings.json": '{"provider": "flow"}'}).options.provider == "flow"
    assert prepared({}, flag_provider="flag").options.provider == "flag"


def test_a_steps_own_provider_outranks_the_flag(prepared):
    with pytest.raises(NoProvider, match=r"'clade'\. Did you mean 'claude'"):
        prepared({}, step.prompt(prompt="Hi", provider="clade"), flag_provider="scripted")


def test_with_no_provider_the_error_shows_how_to_set_one(prepared):
    with pytest.raises(NoProvider, match="--provider claude"):
        prepared({}, step.prompt(prompt="Hi"))


def test_only_the_user_can_turn_on_api_billing_or_allow_variables(prepared):
    settings = '{"billing": "api", "env_allow": ["MINE"]}'
    run = prepared({"flow/settings.json": settings})
    assert (run.options.billing, run.options.env_allow, len(run.warnings)) == (
        "subscription",
        (),
        2,
    )
    options = prepared({"home/settings.json": settings}).options
    assert (options.billing, options.env_allow) == ("api", ("MINE",))
    assert prepared({}, billing="subscription").options.billing == "subscription"


def test_a_bom_crlf_and_accents_change_nothing(prepared):
    files = {
        "flow/settings.json": '\ufeff{\r\n"provider": "scripted"}\r\n',
        "flow/replies.json": '\ufeff{\r\n"a": "Café"}\r\n',
        "flow/p.md": "\ufeffCafé\r\n{{input}}\r\n",
    }
    run = prepared(files, step.prompt(prompt_file="p.md"))
    assert run.options.provider == "scripted"
    assert run.flow.spec.steps["a"].prompt == "Café\n{{input}}\n"


@pytest.mark.parametrize("name", ["settings.json", "replies.json"])
@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"provider": "claude",}', "is not JSON: .*line 1"),
        ("[]", "must hold a JSON object"),
        ("{}".encode("utf-16"), "Save it as UTF-8"),
        ("{}".encode("utf-16-le"), "Save it as UTF-8"),
    ],
)
def test_a_broken_json_file_is_refused_by_name(prepared, name, content, said):
    with pytest.raises(InvalidSettings, match=f"{name} .*{said}"):
        prepared({f"flow/{name}": content}, step.prompt(prompt="Hi", provider="scripted"))


def test_a_misspelt_setting_gets_the_nearest_name(prepared):
    with pytest.raises(InvalidSettings, match="Did you mean 'provider'"):
        prepared({"home/settings.json": '{"provder": "claude"}'})


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (" \n", "is empty"),
        ("Café".encode("cp1252"), "Save it as UTF-8"),
        ("Hi".encode("utf-16-le"), "Save it as UTF-8"),
        ("{{inptu}}", "Did you mean 'input'"),
    ],
)
def test_a_broken_prompt_file_is_refused(prepared, content, said):
    with pytest.raises(FlowDefinitionError, match=said):
        prepared({"flow/p.md": content}, step.prompt(prompt_file="p.md"))


@pytest.mark.parametrize(
    "options", [{"cwd": "absent"}, {"cwd": "x" * 300}, {"parallelism": 0}, {"max_budget_usd": -1}]
)
def test_a_bad_option_is_named(prepared, options):
    with pytest.raises(InvalidRequest, match=next(iter(options))):
        prepared({}, **options)


def test_a_remote_spawners_folder_need_not_exist_here(prepared):
    assert prepared({}, remote=True, cwd="/srv/absent").options.cwd == "/srv/absent"


def test_faults_of_several_kinds_come_all_at_once(prepared):
    with pytest.raises(FlowDefinitionError, match=r"(?s)absent\.md.*Correct cwd"):
        prepared({}, step.prompt(prompt_file="absent.md"), cwd="absent")
