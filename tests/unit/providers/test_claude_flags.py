import pytest

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.claude.flags import run_flags


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ({}, "dontAsk"),
        ({"permission_mode": "edit"}, "acceptEdits"),
        ({"permission_mode": "full"}, "bypassPermissions"),
    ],
)
def test_only_full_bypasses_permissions(options, mode):
    flags = run_flags(InvocationRequest(prompt="Go.", **options), session=None)
    assert [flag for flag in flags if "permission" in flag] == [f"--permission-mode={mode}"]
