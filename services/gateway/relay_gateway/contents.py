"""Checked conversions from a request's values to `Content`, the form in which the log holds them.

The actions of every feature use these for inputs, answers, results, tasks and messages.
"""

from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.errors import LimitExceeded, RelayError
from relay_proto.faults import Fault
from relay_proto.limits import limits


def json_content(value: object, field: str, error_type: type[RelayError]) -> Content:
    """Encode a value as JSON. If it cannot be stored, raise `error_type` with the field's name."""
    try:
        jsontext.check_depth(value)
        return Content.of(jsontext.dump(value).encode())
    except ValueError as error:
        raise error_type(f"Bad {field}:", [Fault(path=field, message=str(error))]) from None


def text_content(text: str, noun: str) -> Content:
    """Encode a text for an agent to read. If it is too long, the error calls it by `noun`."""
    data = jsontext.clean(text).encode()
    if len(data) > limits().message_bytes:
        raise LimitExceeded(
            f"The {noun} takes {len(data):,} bytes, over {limits().describe('message_bytes')}. "
            "Write it to a file, and send the path."
        )
    return Content.of(data)
