import pytest

from relay_cli.ids import choose_id
from relay_proto.errors import AmbiguousId, NotFound
from relay_proto.stack import IdMatch


def choose(stored, changing):
    pairs = [one.split("@") for one in stored.split()]
    matches = [IdMatch(id=id, workspace=workspace) for id, workspace in pairs]
    try:
        return choose_id("job-1", matches, "here", changing=changing)
    except (AmbiguousId, NotFound) as refusal:
        return type(refusal)


@pytest.mark.parametrize(
    ("stored", "to_read", "to_change"),
    [
        ("", "job-1", "job-1"),
        ("job-1@here job-1@there job-10@here", "job-1", "job-1"),
        ("job-10@here job-11@there", "job-10", "job-10"),
        ("job-10@here job-11@here", AmbiguousId, AmbiguousId),
        ("job-10@there", "job-10", NotFound),
        ("job-10@there job-11@there", AmbiguousId, NotFound),
        ("job-1@there job-10@there", "job-1", "job-1"),
        ("job-1@there job-10@here", AmbiguousId, AmbiguousId),
    ],
)
def test_what_a_typed_id_means(stored, to_read, to_change):
    assert (choose(stored, changing=False), choose(stored, changing=True)) == (to_read, to_change)
