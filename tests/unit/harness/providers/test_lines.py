import pytest

from relay_harness.providers.vendor_cli import LineSplitter, parse_json_object

LEFT_OUT = b"[left out: a line of over 4 bytes]"


def fed(data, size):
    lines = LineSplitter(limit=4)
    return [line for at in range(0, len(data), size) for line in lines.feed(data[at : at + size])]


@pytest.mark.parametrize("size", [1, 3, 100])
def test_only_whole_lines_come_out_however_the_stream_is_cut(size):
    assert fed("ab\n\n✓\nend".encode(), size) == [b"ab", b"", "✓".encode()]


@pytest.mark.parametrize("size", [1, 3, 100])
def test_a_line_over_the_limit_becomes_a_note_and_spares_the_next(size):
    assert fed(b"1234\n12345\nnext\n", size) == [b"1234", LEFT_OUT, b"next"]


def test_an_event_is_a_json_object():
    assert parse_json_object(b' {"a": "\xff"}\r') == {"a": "\ufffd"}


@pytest.mark.parametrize(
    "line", [b"", b"banner", b"[1]", b'{"cut', b"{} {}", pytest.param(b'{"a":' * 99_999, id="deep")]
)
def test_anything_else_is_not_an_event(line):
    assert parse_json_object(line) is None
