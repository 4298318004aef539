import random

import pytest

from relay_host.terminal.screen import BRACKETED_PASTE, QUERY_ANSWER, Screen
from relay_proto.agents.values import TerminalSize

SIZE = TerminalSize(rows=4, columns=10)


def showing(output, size=SIZE):
    screen = Screen(size)
    screen.feed(output.encode())
    return screen


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("a  \r\n\r\nb\r\n", "a\n\nb"),
        ("0123456789ab", "0123456789\nab"),
        ("0123456789\r\nab", "0123456789\nab"),
        ("\x1b[?7l0123456789ab", "012345678b"),
        ("1\r\n2\r\n3\r\n4\r\n5", "2\n3\n4\n5"),
        ("1\r\n2\r\n3\r\n4\x1b[2;3r\x1b[3H\nx", "1\n3\nx\n4"),
        ("1\r\n2\r\n3\r\n4\x1b[2;3r\x1b[r\x1b[4H\nx", "2\n3\n4\nx"),
        ("1\r\n2\r\n3\x1b[2S", "3"),
        ("1\x1b[T", "\n1"),
        ("1\x1bM", "\n1"),
        ("1\r\n\r\n3\x1b[H\x1b[M", "\n3"),
        ("1\r\n2\x1b[L", "1\n\n2"),
        ("abcdef\x1b[3G\x1b[K", "ab"),
        ("abcdef\x1b[3G\x1b[1K", "   def"),
        ("abcdef\x1b[3G\x1b[2X", "ab  ef"),
        ("abcdef\x1b[3G\x1b[2P", "abef"),
        ("ab\r\x1b[4hx", "xab"),
        ("ab\r\ncd\r\nef\x1b[2;2H\x1b[J", "ab\nc"),
        ("ab\r\ncd\r\nef\x1b[2;1H\x1b[1J", "\n d\nef"),
        ("kept\x1b[3J", "kept"),
        ("-\x1b[3b", "----"),
        ("a\x1b[sbc\x1b[ux\x1b[uy", "ayc"),
        ("\x1b(0lqk\x1b(Bq", "┌─┐q"),
        ("012345678世", "012345678\n世"),
        ("世界\x1b[2Gx", " x界"),
        ("世界\r\x1b[P", " 界"),
        ("01234567世\r\x1b[@", " 01234567"),
        ("e\x1b[m\u0301 ⚠\ufe0f ok", "e\u0301 ⚠\ufe0f ok"),
        ("a\x1b[?6h\x1b[99db", "a\n\n\nb"),
        ("gone\x1bc", ""),
    ],
)
def test_the_screen_shows_what_a_terminal_would(output, text):
    assert showing(output).text() == text


@pytest.mark.parametrize(
    "sequence",
    [
        "\x1b[>4;2m",
        "\x1b[>1u",
        "\x1b[<u",
        "\x1b[=5;1u",
        "\x1b[>0q",
        "\x1b[2 q",
        "\x1b[4:3;38:2::1:2:3m",
        "\x1b[?3h",
        "\x1bP+q544e\x1b\\",
        "\x1b_Gi=1;AAAA\x1b\\",
        "\x1b]8;;http://example.test\x07",
        "\x1b]104\x07",
        "\x1b[1;2;3;4;5A",
        "\x1b=\x0e\0",
    ],
)
def test_a_sequence_that_means_nothing_here_leaves_no_trace(sequence):
    assert showing(f"a{sequence}b").text() == "ab"


def test_output_may_be_cut_anywhere():
    screen, output = Screen(SIZE), "\x1b]0;✳ é\x1b\\\x1b[31m世\x1b[6n\x1b[?2004h".encode()
    answers = b"".join(screen.feed(bytes([byte])) for byte in output)
    assert (screen.text(), screen.title, answers) == ("世", "✳ é", b"\x1b[1;3R")
    assert BRACKETED_PASTE in screen.modes


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("\x1b[2;3H\x1b[6n", "\x1b[2;3R"),
        ("0123456789\x1b[6n", "\x1b[1;10R"),
        ("\x1b[5n", "\x1b[0n"),
        ("\x1b[c", "\x1b[?62;22c"),
        ("\x1b[>c", "\x1b[>1;10;0c"),
        ("\x1b[18t", "\x1b[8;4;10t"),
        ("\x1b[?2004h\x1b[?2004$p", "\x1b[?2004;1$y"),
        ("\x1b[?2004$p", "\x1b[?2004;2$y"),
        ("\x1b[?9999$p", "\x1b[?9999;0$y"),
        ("\x1b]11;?\x07", "\x1b]11;rgb:0000/0000/0000\x1b\\"),
    ],
)
def test_a_query_is_answered(query, answer):
    assert Screen(SIZE).feed(query.encode()) == answer.encode()
    assert QUERY_ANSWER.fullmatch(answer)


def test_no_query_makes_the_screen_type_a_text_of_the_programs_choice():
    assert Screen(SIZE).feed(b"\x1b]2;rm -r x\x07\x1b[21t\x1bP$qrm\x1b\\\x1b]52;c;?\x07") == b""


def test_leaving_the_alternate_screen_brings_back_the_main_one_and_its_cursor():
    screen = showing("main\x1b[?1049h\x1b[3Hfull")
    assert screen.text() == "\n\nfull"
    screen.feed(b"\x1b[?1049l!")
    assert screen.text() == "main!"


def test_a_smaller_screen_keeps_the_row_of_the_cursor():
    size = TerminalSize(rows=6, columns=20)
    at_the_top, lower = showing("0123456789abc", size), showing("1\r\n2\r\n3\r\n4\r\n5", size)
    for screen in (at_the_top, lower):
        screen.resize(SIZE)
        screen.resize(size)
    assert (at_the_top.text(), lower.text()) == ("0123456789", "2\n3\n4\n5")


def test_a_snapshot_has_the_colours_the_modes_and_the_title():
    output = "\x1b]2;work\x07\x1b[?2004;1000h\x1b[?25l\x1b[1;2;38;5;208;48;2;1;2;3ma\x1b[22;49mb"
    snapshot = showing(output).snapshot().decode()
    assert "\x1b[0;1;2;38;5;208;48;2;1;2;3ma\x1b[0;38;5;208mb" in snapshot
    assert (showing(snapshot).modes, showing(snapshot).title) == ({7, 1000, 2004}, "work")


def test_a_sequence_without_end_is_not_kept_without_end():
    screen = showing("a\x1b_G")
    for _ in range(100):
        screen.feed(b"A" * 4096)
    assert len(screen.snapshot()) < 2000
    screen.feed(b"\x1b\\b")
    assert screen.text() == "ab"


def test_only_what_was_drawn_since_the_mark_is_new_wherever_it_scrolls():
    screen = showing("1\r\n2\r\n3\r\n世> ")
    screen.mark()
    screen.feed(b"x\r\n")
    assert [screen.is_new(2, index) for index in range(5)] == [False, False, False, True, False]


def odd_output(chance, pieces):
    def piece():
        numbers = ["", "0", "1", "2", "3", "4", "6", "7", "31", "44", "1049", "9" * 30, ":"]
        parameters = ";".join(chance.choices(numbers, k=chance.choice([0, 1, 1, 1, 2, 4])))
        prefix = chance.choice(["", "", "", "?", ">"])
        final = chance.choice("@ABCDEFGHJKLMPSTX`abcdefghhllmmnrsut")
        others = ["text ", "世界", "\u0301", "\r\n", "\t", "\b", "\x1b", "\x1b]0;", "\x07", "\x9b"]
        escape = "\x1b" + chance.choice(["7", "8", "D", "E", "H", "M", "#8", "(0", "(B"])
        return chance.choice([f"\x1b[{prefix}{parameters}{final}", chance.choice(others), escape])

    return "".join(piece() for _ in range(pieces)).encode()


def test_no_output_makes_the_screen_raise_or_outgrow_its_size():
    chance, screen = random.Random(1), Screen(SIZE)
    for _ in range(300):
        screen.feed(odd_output(chance, 30) + chance.randbytes(10))
        rows = screen.text().split("\n")
        assert len(rows) <= screen.size.rows
        assert max(sum(map(str.isascii, row)) for row in rows) <= screen.size.columns
        assert screen.snapshot()
        screen.resize(TerminalSize(rows=chance.randint(2, 6), columns=chance.randint(10, 14)))


def test_a_snapshot_and_the_output_after_it_give_the_same_screen_wherever_it_is_taken():
    output = (
        "one\r\n\x1b[44m\x1b[K世界\x1b[m\r\n0123456789x\x1b[?1049h\x1b[2;3r\x1b[3Ha\r\nb\r\nc"
        "\x1b]0;title\x1b\\\x1b[r\x1b[?1049l\x1b7\x1b[H\x1b(0q\x1b(B\x1b8end"
    ).encode()
    for cut in range(len(output)):
        first, second = Screen(SIZE), Screen(SIZE)
        first.feed(output[:cut])
        second.feed(first.snapshot())
        assert second.text() == first.text()
        for screen in (first, second):
            screen.feed(output[cut:])
        assert (second.text(), second.cursor, second.title) == (first.text(), first.cursor, "title")
