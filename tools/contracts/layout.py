"""JSON for people to read and to diff: what fits on a line stays on one."""

import json
from typing import Any

WIDTH = 100


def laid_out(value: Any, indent: str = "", label: str = "") -> str:
    line = indent + label + json.dumps(value, ensure_ascii=False)
    if len(line) < WIDTH or not (value and isinstance(value, dict | list)):
        return line
    inner = f"{indent}  "
    if isinstance(value, dict):
        opening, closing = "{", "}"
        members = [laid_out(member, inner, f"{json.dumps(k)}: ") for k, member in value.items()]
    else:
        opening, closing = "[", "]"
        members = [laid_out(member, inner) for member in value]
    return "\n".join([indent + label + opening, ",\n".join(members), indent + closing])
