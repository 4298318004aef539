"""What a projection gives."""

from typing import Any, NamedTuple


class Put(NamedTuple):
    """Sets `columns` in a row, and makes the row if there is none."""

    table: str
    key: tuple[Any, ...]
    columns: dict[str, Any]
