"""Keeps `make test` from using anything that `make install` does not give.

Without this check, a test that lacks the `full` mark would pass on any machine where
`make test-full` has run, and fail on a fresh one.
"""

import pytest

leaves_out_full = False
"""Whether pytest was told to leave out the tests that are marked `full`."""


def require_full(needed):
    if leaves_out_full:
        pytest.fail(f"This test needs {needed}, so mark it `full`.", pytrace=False)
