import pytest

from relay_harness.sessions.pty.generic import PromptMatcher
from relay_host.terminal.screen import Screen
from relay_host.terminal.shells import is_interactive_shell
from relay_proto.agents.values import TerminalSize

HEADER = "[relay message id=1]"


def watched(output, ready=None, blocked=None):
    screen = Screen(TerminalSize(rows=6, columns=30))
    screen.feed(output.encode())
    return screen, PromptMatcher(screen, ready, blocked)


@pytest.mark.parametrize("ready", [">>> ", ">>>$", "^>>> $", r">>> \Z", r"banner\n>>>"])
def test_a_pattern_may_count_on_the_space_after_a_prompt_or_not(ready):
    assert watched("banner\r\n>>> ", ready)[1].shows_prompt()


@pytest.mark.parametrize(
    ("output", "is_ready"),
    [
        ("", False),
        ("\r\nworking", False),
        ("\r\ndone\r\n> ", True),
        ("\r\x1b[2K> ", True),
        (f"\r> {HEADER}\r\n> quoted\r\n[relay end]\r\n", False),
        (f"{HEADER}\r\n\\[relay end]\r\n> quoted\r\n[relay end]\r\n", False),
        (f"{HEADER}\r\n" + "> quoted\r\n" * 9 + "[relay end]\r\n", False),
        (f"{HEADER} > [relay end]\r\n", False),
        (f"{HEADER}\r\n> quoted\r\n[relay end]\r\n> ", True),
        (f"\r\ngot {HEADER}\r\n> ", True),
        ("\x1b[?1049h\x1b[H> \r\n[relay end]", True),
    ],
)
def test_after_its_answer_only_a_prompt_that_the_program_draws_anew_counts(output, is_ready):
    screen, prompts = watched("> ", "> ")
    prompts.mark_prompt_answered()
    screen.feed(output.encode())
    assert prompts.shows_prompt() == is_ready


def test_a_prompt_that_was_away_counts_again_though_it_was_never_redrawn():
    screen, prompts = watched("> typed", "^> $")
    prompts.mark_prompt_answered()
    assert not prompts.shows_prompt()
    screen.feed(b"\x1b[3G\x1b[K")
    assert prompts.shows_prompt()


def test_a_dialog_counts_even_on_top_of_an_echo():
    _, prompts = watched(f"{HEADER}\r\n  Proceed?  [y/n]\r\n[relay end]", blocked=r"Proceed\?")
    assert prompts.dialog() == "Proceed? [y/n]"


def test_mail_that_quotes_a_dialog_is_no_dialog():
    screen, prompts = watched(f"{HEADER}\r\nProceed?\r\n[relay end]", blocked=r"Proceed\?")
    prompts.expect_echo(f"{HEADER}\nProceed?\n[relay end]")
    assert prompts.dialog() is None
    screen.feed(b"\r\nProceed?")
    assert prompts.dialog() == "Proceed?"


@pytest.mark.parametrize(
    ("command", "is_one"),
    [
        ("/bin/bash --norc", True),
        ("-zsh", True),
        ("bash --rcfile x -i", True),
        ("sh -c loop", False),
        ("bash wrapper.sh", False),
        ("bash wrapper.sh -i", False),
        ("python -i", False),
        ("", False),
    ],
)
def test_only_a_shell_that_reads_commands_from_its_terminal_is_interactive(command, is_one):
    assert is_interactive_shell(command.split()) == is_one
