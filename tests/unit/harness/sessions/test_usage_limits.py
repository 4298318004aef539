"""When an agent goes on after a usage limit."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from relay_harness.sessions.base import UsageLimit, reset_time_shown
from relay_spawner.agents.delivery import plan_limit_wait

NOW = datetime(2027, 12, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Your 5-hour limit resets 3:40pm (Europe/Paris)", "2027-12-31T14:41Z"),
        ("resets 12am", "2027-12-31T23:01Z"),
        ("Access resets at 9:05\u202fAM GMT+1.", "2028-01-01T08:06Z"),
        ("resets Jan 3, 3pm", "2028-01-03T14:01Z"),
        ("resets Jan 3 at 3:30pm", "2028-01-03T14:31Z"),
        ("resets 25pm", None),
        ("Usage limit reached.", None),
    ],
)
def test_a_time_on_a_screen_is_the_next_such_local_time(text, expected):
    found = reset_time_shown(text, NOW, ZoneInfo("Europe/Paris"))
    assert found == (expected and datetime.fromisoformat(expected))


@pytest.mark.parametrize("resets_at", [None, NOW])
def test_a_limit_that_goes_on_holding_is_tried_less_and_less_often(resets_at):
    wait, minutes = plan_limit_wait(UsageLimit("No."), "The task", None, NOW), []
    for _ in range(6):
        wait = plan_limit_wait(UsageLimit("No.", resets_at), "The notice", wait, NOW)
        minutes.append((wait.until - NOW) / timedelta(minutes=1))
    assert (minutes, wait.unanswered) == ([2, 4, 8, 16, 30, 30], "The task")
