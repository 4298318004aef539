"""A value as TOML 1.0, on one line."""

import json


def toml(value: object) -> str:
    match value:
        case dict():
            return "{" + ",".join(f"{toml(k)}={toml(v)}" for k, v in value.items()) + "}"
        case list():
            return "[" + ",".join(map(toml, value)) + "]"
    # TOML is JSON here, except that it has no surrogate pairs and no raw DEL.
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
