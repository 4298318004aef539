import pytest

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.claude.provider import step_flags


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ({}, "dontAsk"),
        ({"permission_mode": "edit"}, "acceptEdits"),
        ({"permission_mode": "full"}, "bypassPermissions"),
    ],
)
def test_only_full_bypasses_permissions(options, mode):
    flags = step_flags(InvocationRequest(prompt="Go.", **options), session=None)
    assert [flag for flag in flags if "permission" in flag] == [f"--permission-mode={mode}"]


@pytest.mark.parametrize(("model", "is_passed"), [("opus", True), ("ours", False)])
def test_claude_keeps_to_the_budget_itself_unless_the_user_has_priced_its_model(model, is_passed):
    prices = {"ours": {"input": 1, "output": 1}}
    request = InvocationRequest(prompt="Go.", model=model, max_budget_usd=2, prices=prices)
    assert ("--max-budget-usd=2.0" in step_flags(request, session=None)) == is_passed
