"""What the orchestrator remembers of the events that a run has not used."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from relay_orchestrator import backlogs
from relay_orchestrator.backlogs import BacklogCache

BY_REF, BY_ID = frozenset({("data.ref",)}), frozenset({("id",)})


def events(*positions):
    return [SimpleNamespace(position=at, key=f"e{at}") for at in positions]


def holding(cache, since, **keyed):
    with cache.borrow(since, "ci", BY_REF) as backlog:
        backlog.extend(keyed, through=50)
    return backlog


def taken(cache, since, event_type="ci", shapes=BY_REF):
    """A fault cuts its use short."""
    with suppress(OSError), cache.borrow(since, event_type, shapes) as backlog:
        raise OSError
    return backlog


@pytest.mark.parametrize(
    ("used", "after", "count", "found"),
    [
        ((), 0, 2, ["a11", "a12", "b12"]),
        (("e11", "e13"), 0, 9, ["a12", "b12", "a15"]),
        ((), 12, 1, ["b13"]),
    ],
)
def test_the_oldest_unused_events_come_first_each_for_all_that_it_fits(used, after, count, found):
    backlog = holding(BacklogCache(), 1, a=events(11, 12, 15), b=events(12, 13), other=events(10))
    entries = backlog.oldest(["a", "b", "none"], used, after, count)
    assert [f"{entry.wait_key}{entry.position}" for entry in entries] == found


def test_the_log_is_read_again_only_for_new_paths_another_run_or_after_a_fault():
    holding(cache := BacklogCache(), 1)
    assert (taken(cache, 2).through, taken(cache, 1, "cd").through) == (2, 1)
    assert [taken(cache, 1).through for _ in range(2)] == [50, 1]
    holding(cache, 1)
    widened = taken(cache, 1, shapes=BY_ID)
    assert (widened.through, widened.shapes) == (1, BY_REF | BY_ID)


@pytest.mark.parametrize(("most", "through"), [(6, [50, 50]), (5, [1, 50])])
def test_past_the_limit_the_longest_unused_goes(monkeypatch, most, through):
    monkeypatch.setattr(backlogs, "MAX_ENTRIES", most)
    cache = BacklogCache()
    for since in (1, 2):
        holding(cache, since, a=events(11, 12))
    assert [taken(cache, since).through for since in (1, 2)] == through


def test_those_in_use_share_a_limit_and_one_that_had_to_forget_is_not_kept(monkeypatch):
    monkeypatch.setattr(backlogs, "MAX_ENTRIES", 5)
    cache = BacklogCache()
    with cache.borrow(1, "ci", BY_REF) as first, cache.borrow(2, "ci", BY_REF) as second:
        for backlog in (first, second):
            backlog.extend({"a": events(11, 12)}, through=50)
        for backlog in (second, first):
            cache.make_room(backlog)
        assert [len(one.oldest("a", (), 0, 9)) for one in (first, second)] == [2, 0]
    assert [taken(cache, since).through for since in (1, 2)] == [50, 2]
