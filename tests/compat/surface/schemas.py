"""Shapes from JSON Schema."""

from tests.compat.surface.breaks import BOUNDS, INNER, RULES

KEPT = ("type", "enum", "required", *BOUNDS, *RULES)


def shape_of(schema):
    """Without its prose, and with one spelling for each rule."""
    if isinstance(schema, bool):
        return {} if schema else False
    shape = {word: schema[word] for word in KEPT if schema.get(word, []) != []}
    if "$ref" in schema:
        shape["$ref"] = schema["$ref"].rpartition("/")[2]
    if "const" in schema:
        shape["enum"] = [schema["const"]]
    if members := schema.get("anyOf") or schema.get("oneOf"):
        shape["anyOf"] = list(map(shape_of, members))
    if "prefixItems" in schema:
        shape["prefixItems"] = list(map(shape_of, schema["prefixItems"]))
    if fields := schema.get("properties"):
        shape["properties"] = shapes_of(fields)
        shape |= defaults({name: field.get("default") for name, field in fields.items()})
    inner = {word: shape_of(schema[word]) for word in INNER if word in schema}
    return shape | {word: one for word, one in inner.items() if one != {}}


def shapes_of(schemas):
    return {name: shape_of(schema) for name, schema in schemas.items()}


def defaults(values):
    """Only plain ones are compared."""
    plain = {name: one for name, one in values.items() if type(one) in (bool, int, float, str)}
    return {"defaults": plain} if plain else {}


def record(members, required=(), default_values=None):
    shape = ({"properties": members} if members else {}) | defaults(default_values or {})
    return shape | ({"required": list(required)} if required else {})
