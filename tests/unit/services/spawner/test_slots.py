import pytest

from relay_spawner.runs.slots import OfferBackoff, Slot, Slots


def taken(slots, depth, run_id, tries=1000):
    return sum(slots.take(Slot(depth, "workspace", run_id)) for _ in range(tries))


@pytest.mark.parametrize(("size", "most"), [(128, 120), (16, 15), (2, 1), (1, 1)])
def test_one_run_leaves_slots_for_the_others(size, most):
    slots = Slots(size)
    assert (taken(slots, 0, "large"), taken(slots, 0, "other")) == (most, size - most)


def test_each_depth_has_slots_of_its_own():
    slots = Slots(4)
    for depth in range(3):
        assert sum(taken(slots, depth, f"run-{n}", tries=1) for n in range(10)) == 4
    slots.release(Slot(1, "workspace", "run-0"))
    assert [slots.free(depth) for depth in range(4)] == [0, 1, 0, 4]


def test_a_flood_of_postponed_offers_comes_back_slowly_and_the_rest_is_dropped():
    postponements = OfferBackoff()
    delays = [postponements.delay(age=0, now=100) for _ in range(10_000)]
    assert delays[0] == 0.5
    assert delays[100] == pytest.approx(1.5)
    assert 2900 < sum(delay is not None for delay in delays) < 3000
    assert postponements.delay(age=0, now=200) == 0.5


def test_an_offer_that_has_been_made_again_is_dropped():
    assert OfferBackoff().delay(age=31, now=100) is None
