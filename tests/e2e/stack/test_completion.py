"""Shell completion, installed in a scratch home."""

import subprocess

import pytest

from relay.home import Home
from tests.support.stacks import Cli

COMPLETE = """
. ~/.bashrc
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*" COMP_POINT=${#COMP_LINE}
completer=$(complete -p relay | sed 's/.*-F \\([^ ]*\\).*/\\1/')
$completer
printf '%s\\n' "${COMPREPLY[@]}"
"""


def cli_at(home):
    elsewhere = {"XDG_CONFIG_HOME": "", "XDG_DATA_HOME": "", "ZDOTDIR": "", "ZSH": ""}
    return Cli(Home(home / ".relay"), {"HOME": str(home), "ZSH_CUSTOM": "", **elsewhere})


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    assert cli_at(home).run("completion", "bash", "--install").returncode == 0
    return home


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("relay resu", {"resume", "result"}),
        ("relay planrelay auth", {"authorize"}),
        ("relay run greet --prov", {"--provider"}),
        ("relay trigger add nightly --cr", {"--cron"}),
        ("relay new mine --template fix", {"fix-tests"}),
    ],
)
def test_bash_completes_commands_flags_and_choices(home, typed, offered):
    bash = ["bash", "-c", COMPLETE, "bash", *typed.split()]
    printed = subprocess.check_output(bash, env=cli_at(home).environment(), cwd=home, text=True)
    assert set(printed.split()) == offered


@pytest.mark.parametrize(("shell", "mark"), [("zsh", "#compdef relay"), ("fish", "-c relay")])
def test_a_script_that_is_printed_is_not_installed(tmp_path, shell, mark):
    script = cli_at(tmp_path).run("completion", shell).stdout
    assert mark in script
    assert "dead-letters" in script
    assert list(tmp_path.iterdir()) == []


def test_a_home_that_cannot_take_the_script_is_named(tmp_path):
    (tmp_path / ".local").touch()
    refused = cli_at(tmp_path).run("completion", "bash", "--install")
    assert refused.returncode == 2
    assert "Cannot write" in refused.stderr
