import pytest

from relay_host.terminal.keyboard import Keyboard


def after(*presses):
    keyboard = Keyboard()
    for keys in presses:
        keyboard.press(keys)
    return keyboard


@pytest.mark.parametrize(
    "presses",
    [
        [b"half"],
        [b"one\rtw"],
        [b"ab\x7f"],
        [b"two words\x17"],
        [b"\xe4\xb8", b"\x96"],
        [b"\x1b[200~pasted\r\x1b[201~"],
        [b"first\x1b\r"],
        [b"first\x1b[13;2u"],
        [b"\x1b[A\x7f"],
        [b"\x1bOA"],
        [b"\x1b", b"h"],
        [b"\x1b[97u"],
    ],
)
def test_these_keys_leave_half_a_line(presses):
    assert after(*presses).line


@pytest.mark.parametrize(
    "presses",
    [
        [b"sent", b"\r"],
        [b"sent\n"],
        [b"dropped\x03"],
        [b"dropped\x15"],
        ["é世".encode(), b"\x7f\x7f"],
        [b"word \x17"],
        [b"word\x1b\x7f"],
        [b"sent\x1b[13u"],
        [b"dropped\x1b[99;5u"],
        [b"dropped\x1b[27;5;117~"],
        [b"\x1b[200~pasted\x1b[201~\r"],
        [b"\x1b[B\x1bOC\x1b[5~\x1b"],
        [b"sent\x1b", b"\r"],
    ],
)
def test_these_keys_leave_none(presses):
    assert not after(*presses).line


@pytest.mark.parametrize(
    "report",
    [b"\x1b[I", b"\x1b[O", b"\x1b[<0;3;4M", b"\x1b[M !!", b"\x1b[?1u", b"\x1bP>|xterm\x1b\\"],
)
def test_a_terminals_own_report_is_passed_on_and_is_no_typing(report):
    keyboard = Keyboard()
    assert keyboard.press(report) == (report, False, False)
    assert not keyboard.line


def test_a_report_that_comes_in_pieces_is_no_typing():
    assert not after(b"\x1b", b"[<0;3", b";4M").line


def test_an_answer_that_the_screen_has_given_already_is_not_passed_on():
    assert Keyboard().press(b"a\x1b[3;4R\x1b[?1;2c\x1b]11;rgb:1/2/3\x07b").keys == b"ab"


def test_enter_sends_a_line_only_if_there_is_one():
    assert [Keyboard().press(keys).sent_a_line for keys in (b"a\r", b"\r")] == [True, False]
