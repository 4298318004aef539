"""Which listeners are told of a commit, and how soon."""

import asyncio

from relay_platform.bus import commits
from relay_proto.subjects import CommitHint
from tests.integration.platform.toys import A, Added, B, Needed, eventually, record


async def test_a_category_is_heard_at_once_and_the_rest_in_one_digest(
    platform, runtime, other, monkeypatch
):
    pause = asyncio.Event()
    monkeypatch.setattr(commits, "_pause", pause.wait)
    each, rested, others, digests = [], [], [], []
    await commits.listen(other.bus, [A.category], each.append)
    await commits.listen(other.bus, [A.category], rested.append, only_at_rest=True)
    await commits.listen(other.bus, ["another"], others.append)
    await commits.listen_to_digest(other.bus, digests.append)
    await other.bus.nats.flush()

    for stream, event in ((A, Added()), (A, Added()), (B, Added()), (A, Needed(closed=True))):
        await record(runtime, stream, event)
    await eventually(lambda: len(each) == 4 and rested)
    assert rested == [CommitHint(versions={A.key: 3}, resting=[A.key])]
    assert digests == [CommitHint(versions={A.key: 1}, resting=[])]

    pause.set()
    await eventually(lambda: len(digests) == 2)
    assert digests[1] == CommitHint(versions={A.key: 3, B.key: 1}, resting=[A.key])
    assert others == []


def test_a_digest_leaves_out_what_was_heard_already():
    heard = []
    hear = commits.ignoring_categories({"agent"}, heard.append)

    hear(CommitHint(versions={"agent/a/w": 2, "run/b/w": 5}, resting=["agent/a/w", "run/b/w"]))

    assert [hint.versions for hint in heard] == [{"run/b/w": 5}]


def test_a_digest_does_not_end_the_wait_for_a_run_that_has_gone_on_since_its_pause():
    watch, key = commits.StreamWatch(), "run/b/w"
    with watch.signal(key) as grown, watch.signal(key, only_at_rest=True) as rested:
        commits.ignoring_categories({"agent"}, watch.on_commit)(
            CommitHint(versions={key: 6}, resting=[key])
        )

        assert (grown.is_set(), rested.is_set()) == (True, False)
