from hypothesis import given, settings
from hypothesis import strategies as st

from relay_harness.steps.attempts.secrets import StreamMasker, mask_secrets, secrets_in


def streamed(pieces, secrets):
    masker = StreamMasker(secrets)
    return b"".join(map(masker.feed, pieces)) + masker.finish()


def words(**sizes):
    """Of so few letters that secrets overlap, and often almost match."""
    return st.text("ab", **sizes).map(str.encode)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(words(max_size=6)), st.lists(words(min_size=2, max_size=7), max_size=3))
def test_exactly_the_bytes_of_secrets_are_masked_however_the_stream_is_divided(pieces, secrets):
    whole = b"".join(pieces)
    hidden = {
        start + offset
        for secret in secrets
        for start in range(len(whole))
        if whole.startswith(secret, start)
        for offset in range(len(secret))
    }
    expected = bytes(ord("*") if at in hidden else byte for at, byte in enumerate(whole))
    assert streamed(pieces, secrets) == expected


def test_a_stream_that_is_cut_off_inside_a_secret_does_not_show_its_start():
    assert streamed([b"is 0123456789"], [b"0123456789abcdef"]) == b"is **********"


def test_a_secret_of_several_lines_is_masked_as_a_terminal_prints_it():
    secrets = secrets_in({"SSH_KEY": "first\nsecond"})
    assert streamed([b"<first\r", b"\nsecond>"], secrets) == b"<*************>"


def test_a_secret_that_a_screen_has_wrapped_is_masked():
    assert mask_secrets(b"$ echo 01234\n56789\n$ ", [b"0123456789"]) == b"$ echo *****\n*****\n$ "
