from relay_harness.steps.transcript import Transcript, secrets_in


def transcript(*pieces, **env):
    made = Transcript()
    made.secrets = secrets_in(env)
    for piece in pieces:
        made.write(piece)
    return made


def test_both_ends_are_kept_however_the_output_arrives(set_limits):
    set_limits(output_bytes=3)
    for pieces in ([b"abcdefgh"], [b"ab", b"cdefg", b"h"]):
        assert transcript(*pieces).kept().content.data == b"abc\n[... 2 bytes left out ...]\nfgh"
    assert transcript(b"abcdef").kept().content.data == b"abcdef"


def test_a_follower_gets_only_what_is_new_and_hears_of_what_it_missed(set_limits):
    set_limits(output_bytes=3)
    flood = transcript(b"abcdefghij")
    assert [flood.since(n) for n in (5, 8, 10)] == [
        b"\n[... 2 bytes left out ...]\nhij",
        b"ij",
        b"",
    ]


def test_a_secret_is_masked_even_if_it_arrives_in_pieces():
    said = transcript(b"is 12345", b"678, a word", MY_TOKEN="12345678", KEY="a", NAME="a word")
    assert said.kept().content.data == b"is ********, a word"
    assert said.last_lines() == "is ********, a word"


def test_the_last_lines_are_short_text():
    lines = transcript(b"old\n" * 10_000, b"\xff" + b"x" * 1000 + b"\n\n").last_lines(2)
    assert lines == "old\n\ufffd" + "x" * 299
