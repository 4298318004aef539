from relay_harness.steps.attempts.secrets import secrets_in
from relay_harness.steps.attempts.transcript import AttemptTranscript


def transcript(*pieces, **env):
    made = AttemptTranscript()
    made.hide(secrets_in(env))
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


def test_no_reader_sees_the_first_part_of_a_secret_while_the_rest_is_to_come():
    said = transcript(b"is 123456", MY_TOKEN="123456789abc")
    assert (said.since(0), said.recent().content.data) == (b"is ", b"is ")
    offset = said.written
    said.write(b"789abc.")
    assert said.since(offset) == b"************."


def test_standard_error_may_come_between_the_parts_of_a_secret():
    said = transcript(b"is 12345", MY_TOKEN="123456789")
    said.write_stderr(b"[noise]")
    said.write(b"6789.")
    assert said.kept().content.data == b"is [noise]*********."


def test_the_cut_leaves_no_part_of_a_secret_at_either_side(set_limits):
    set_limits(output_bytes=6)
    said = transcript(b"a123456789 and 123456789z", MY_TOKEN="123456789")
    assert said.kept().content.data == b"a*****\n[... 13 bytes left out ...]\n*****z"


def test_an_ending_that_only_looked_like_a_secret_is_kept():
    assert transcript(b"count to 123", MY_TOKEN="123456789").kept().content.data == b"count to 123"
