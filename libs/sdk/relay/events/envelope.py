"""Builds the CloudEvent that `Orchestrator.emit` and `relay emit` publish."""

from typing import Any

from pydantic import ValidationError

from relay_proto import jsontext
from relay_proto.errors import InvalidEvent, LimitExceeded
from relay_proto.events.cloudevents import CloudEventAttributes
from relay_proto.faults import faults_of
from relay_proto.limits import limits
from relay_proto.streams import new_id

DEFAULT_SOURCE = "/emit"
_DATA_FIELD_BYTES = 16
"""Room for the key `"data"` and its punctuation."""


def build_cloud_event(
    event_type: str, data: object, id: str | None, source: str, subject: str | None
) -> dict[str, Any]:
    """Check an event's attributes and data, and return the event as JSON data.

    The id is fixed here, so that an event that is sent again after an outage counts once.
    """
    fields = {"id": new_id() if id is None else id, "source": source, "subject": subject}
    try:
        attributes = CloudEventAttributes.model_validate(
            {"specversion": "1.0", "type": event_type, **fields}
        )
        jsontext.check_depth(data)
        data_json = jsontext.dump(data)
    except ValidationError as error:
        raise InvalidEvent("The event has faults:", faults_of(error)) from None
    except (TypeError, ValueError) as error:
        raise InvalidEvent(f"The event's data is not JSON: {error}.") from None
    # The gateway would hang up on an event that is too large, which looks like an outage.
    size = len(data_json.encode()) + len(attributes.encode()) + _DATA_FIELD_BYTES
    if size > limits().event_bytes:
        limit = limits().describe("event_bytes")
        raise LimitExceeded(f"The event is over {limit}. Send a link to the data instead.")
    event = attributes.model_dump(exclude_none=True)
    return event if data is None else event | {"data": jsontext.parse(data_json)}
