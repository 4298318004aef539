"""The filters and cursors that the features' queries on the read models have in common."""

from collections.abc import Sequence
from typing import Any

from relay_platform.workspaces.backup import BEING_IMPORTED


def where_clause(filters: dict[str, Any]) -> tuple[str, list[Any]]:
    """Build a condition and its arguments from filters such as `{"status =": "failed"}`.

    A filter whose value is None is left out. With no filter on the workspace, the condition leaves
    out the workspaces whose import has not finished.
    """
    active = {test: value for test, value in filters.items() if value is not None}
    conditions = [f"{test} ${number}" for number, test in enumerate(active, start=1)]
    if "workspace =" not in active:
        conditions.append(f"workspace NOT IN ({BEING_IMPORTED})")
    return " AND ".join(conditions), list(active.values())


def next_cursor(rows: Sequence[Any], limit: int, column: str) -> str | None:
    """Return the next page's cursor, if there is one. The query must fetch `limit + 1` rows."""
    return str(rows[limit - 1][column]) if len(rows) > limit else None
