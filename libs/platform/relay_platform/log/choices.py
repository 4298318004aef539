"""Which of a workspace's events a reader wants, and the form in which it gets them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from relay_platform.log.stores import Stores
from relay_proto.content import Content
from relay_proto.events.cloudevents import encode_cloud_event, encode_inbound
from relay_proto.events.inbound import EventReceived
from relay_proto.streams import Recorded, Stream

_SUBJECT = """CASE WHEN starts_with(stream, 'inbound/')
    THEN (convert_from(data, 'UTF8')::json)->'attributes'->>'subject'
    ELSE split_part(stream, '/', 2) END"""


class Choice(NamedTuple):
    """What is left empty rules nothing out."""

    workspace: str
    categories: Sequence[str] = ()
    types: Sequence[str] = ()
    """Each a type, or the start of one and then `*`."""
    subject: str | None = None

    def as_sql(self, first: int) -> tuple[str, list[Any]]:
        """With placeholders from `$first` on."""
        # No type has a line break, so one at the end turns a prefix into a whole.
        starts = [one[:-1] if one.endswith("*") else f"{one}\n" for one in self.types]
        tests = {
            "workspace = ${}": self.workspace,
            "split_part(stream, '/', 1) = ANY(${})": self.categories,
            "(type || chr(10)) ^@ ANY(${})": starts,
            f"{_SUBJECT} = ${{}}": self.subject,
        }
        given = {test: value for test, value in tests.items() if value}
        numbered = (test.format(number) for number, test in enumerate(given, start=first))
        return " AND ".join(numbered), list(given.values())


async def whole_cloud_event(stores: Stores, recorded: Recorded) -> Content:
    """With all the data of an event from outside, however large."""
    if not recorded.is_inbound:
        return Content(text=encode_cloud_event(recorded).decode())
    received = EventReceived.model_validate_json(recorded.data)
    await stores.attach(Stream.of(recorded.stream).workspace, filter(None, received.contents()))
    return Content(text=encode_inbound(recorded, received).decode())
