"""A shape that is only a type, a definition or a union of those is one text: "#Usage | None"."""

from functools import cache

ONE_SHAPE = ("takes", "gives", "items", "additionalProperties", "propertyNames")
LISTED_SHAPES = ("anyOf", "prefixItems")
NAMED_SHAPES = ("properties", "$defs")


def shortened(shape):
    if not isinstance(shape, dict):
        return shape
    short = shape | {word: shortened(shape[word]) for word in ONE_SHAPE if word in shape}
    for word in shape.keys() & LISTED_SHAPES:
        short[word] = list(map(shortened, shape[word]))
    for word in shape.keys() & NAMED_SHAPES:
        short[word] = {name: shortened(member) for name, member in shape[word].items()}
    match list(short.items()):
        case []:
            return "anything"
        case [("type", name)]:
            return name
        case [("$ref", name)]:
            return f"#{name}"
        case [("anyOf", members)] if all(isinstance(member, str) for member in members):
            return " | ".join(members)
    return short


@cache
def spelled_out(text):
    if " | " in text:
        return {"anyOf": text.split(" | ")}
    return {"$ref": text[1:]} if text.startswith("#") else {"type": text}
