"""Only an orchestrator that has watched for a whole lease may expire one."""

import pytest

from relay_platform.postgres.leases import LeaseGracePeriod


def is_over(*times):
    grace_period = LeaseGracePeriod(lease_seconds=6)
    return [grace_period.note_contact(time) for time in times][-1]


def test_the_grace_period_is_over_after_a_whole_lease_and_no_sooner():
    assert not is_over(100, 102, 104, 105.9)
    assert is_over(100, 102, 104, 106)


def test_the_first_look_never_counts():
    assert not is_over(1_800_000_000)


@pytest.mark.parametrize("next_look", [8.1, 3600, 5], ids=["stall", "sleep", "clock set back"])
def test_a_break_starts_the_grace_period_anew(next_look):
    watched = (0, 2, 4, 6, next_look, next_look + 1.5, next_look + 3, next_look + 4.5)

    assert not is_over(*watched)
    assert is_over(*watched, next_look + 6.1)
