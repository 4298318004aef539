import pytest

from relay_cli.commands.agents.attach import split_at_detach, with_detach_hint


@pytest.mark.parametrize("key", [b"\x1d", b"\x1b[93;5u", b"\x1b[93;133:1u", b"\x1b[27;5;93~"])
def test_the_detach_key_is_known_in_every_keyboard_protocol(key):
    assert split_at_detach(b"ab" + key + b"cd") == (b"ab", True)


def test_a_plain_bracket_is_for_the_agent():
    assert split_at_detach(b"]\x1b[93u\x1b[93;2u") == (b"]\x1b[93u\x1b[93;2u", False)


def test_the_hint_never_splits_a_sequence_or_a_character():
    assert b"Ctrl-] detaches" in with_detach_hint(b"text", 80)
    for snapshot in (b"text\x1b[3", "é".encode()[:1]):
        assert with_detach_hint(snapshot, 80) == snapshot
