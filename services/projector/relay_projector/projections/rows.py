"""What a projection gives."""

from typing import Any, NamedTuple


class Put(NamedTuple):
    """Sets `columns` in a row, and makes the row if there is none."""

    table: str
    key: tuple[Any, ...]
    columns: dict[str, Any]
    adds: bool = False
    """Its whole numbers are added to the row's. Each event is handled once, with its position."""
