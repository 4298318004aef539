"""Which wait is offered which event, for runs on the services and in the caller's process alike."""

from relay_platform.runs.waits import (
    OFFERED_AT_ONCE,
    OpenWait,
    fitting_wait_key,
    offer_oldest_first,
    wait_key,
)
from relay_proto.runs.commands import EventOfferResult

OLD, NEW = (1, "old"), (2, "new")


class Run:
    """Gives each event to the first offered step that has not timed out, as the decider does."""

    def __init__(self, timed_out=()):
        self.timed_out = set(timed_out)
        self.taken = {}
        self.offers = []

    async def offer(self, event, steps):
        self.offers.append(steps)
        waiting = [step for step in steps if step not in self.timed_out]
        if waiting:
            self.taken[waiting[0]] = event
        return EventOfferResult(taken=bool(waiting), unheard=tuple(waiting[1:]))


def like_waits(count):
    return [OpenWait(f"s{number}", "key", number) for number in range(count)]


def test_an_event_has_the_key_of_the_waits_that_it_fits():
    event = {"data": {"pr": 42}}
    key = fitting_wait_key("shop", "ci.done", event, ["data.pr"])
    assert key == wait_key("shop", "ci.done", {"data.pr": "42"})
    assert key != wait_key("shop", "ci.done", {"data.pr": "43"})
    assert key != wait_key("blog", "ci.done", {"data.pr": "42"})
    assert fitting_wait_key("shop", "ci.done", event, ["data.branch"]) is None


async def test_the_oldest_event_goes_to_the_wait_that_opened_first():
    run = Run()
    closed = await offer_oldest_first(like_waits(3), {"key": [NEW, OLD]}, run.offer)
    assert run.taken == {"s0": OLD, "s1": NEW}
    assert closed == {"s0", "s1"}


async def test_an_event_that_fits_two_kinds_of_wait_is_taken_once():
    run = Run()
    waits = [OpenWait("by_branch", "a", 0), OpenWait("by_number", "b", 1)]
    await offer_oldest_first(waits, {"a": [OLD], "b": [OLD]}, run.offer)
    assert run.taken == {"by_branch": OLD}


async def test_an_event_passes_the_waits_that_have_timed_out_a_few_at_a_time():
    waits = like_waits(3 * OFFERED_AT_ONCE)
    run = Run(timed_out=[wait.step for wait in waits[:OFFERED_AT_ONCE]])
    closed = await offer_oldest_first(waits, {"key": [OLD]}, run.offer)
    assert run.taken == {f"s{OFFERED_AT_ONCE}": OLD}
    assert [len(steps) for steps in run.offers] == [OFFERED_AT_ONCE] * 2
    assert closed == run.timed_out | run.taken.keys()
