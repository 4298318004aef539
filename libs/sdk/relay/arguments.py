"""Python does not check the keywords that a `TypedDict` describes."""

from collections.abc import Mapping

from relay_proto.errors import did_you_mean


def check_keywords(given: Mapping[str, object], options: type) -> None:
    names = options.__annotations__
    if unknown := min(given.keys() - names.keys(), default=None):
        raise TypeError(f"There is no option {unknown!r}.{did_you_mean(unknown, names)}")
