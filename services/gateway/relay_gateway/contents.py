"""What a request carries, as content for the log."""

from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.errors import LimitExceeded, RelayError
from relay_proto.faults import Fault
from relay_proto.limits import limits


def json_content(value: object, field: str, refusal: type[RelayError]) -> Content:
    try:
        jsontext.check_depth(value)
        return Content.of(jsontext.dump(value).encode())
    except ValueError as error:
        raise refusal(f"Bad {field}:", [Fault(path=field, message=str(error))]) from None


def text_content(text: str, what: str) -> Content:
    """For an agent to read."""
    data = jsontext.clean(text).encode()
    if len(data) > limits().message_bytes:
        raise LimitExceeded(
            f"The {what} takes {len(data):,} bytes, over {limits().describe('message_bytes')}. "
            "Write it to a file, and send the path."
        )
    return Content.of(data)
