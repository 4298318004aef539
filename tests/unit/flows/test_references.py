"""What a step is found to look up."""

from relay_flows.references import ReferenceUse, ValuePath, reference_uses
from relay_proto.fields import TextOrFrom, Texts
from relay_proto.runs.flow import WorkStep


class NewStep(WorkStep):
    context_from: Texts
    url: TextOrFrom
    headers: dict[str, TextOrFrom]


def test_a_new_kind_of_step_has_its_references_found_without_listing_them():
    step = NewStep(
        context_from=["notes?"],
        url={"from": "input.url"},
        headers={"Accept": "text/plain", "ETag": {"from": "handoff.tag", "required": False}},
        worktree={"key": {"from": "item"}},
    )
    assert set(reference_uses(step)) == {
        ReferenceUse("context_from", ValuePath("notes"), required=False),
        ReferenceUse("url", ValuePath("input", ("url",)), required=True),
        ReferenceUse("headers.ETag", ValuePath("tag"), required=False),
        ReferenceUse("worktree.key", ValuePath("item"), required=True),
    }
