"""How today's shape would break a program that was written against an earlier one."""

from operator import gt, lt

from tests.compat.surface.shorthand import spelled_out

BOUNDS = {
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"), lt),
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"), gt),
}
"""With the test for a tighter one."""
RULES = ("pattern", "format", "multipleOf", "uniqueItems", "not")
"""Nobody can tell whether a changed one still admits all that it did."""
INNER = ("items", "additionalProperties", "propertyNames")
WIDER_TYPE = {"integer": "number", "int": "float"}
ANYTHING = {}


def breaks(old, new):
    """A line for each. Both are shapes of what Relay offers, with their `$defs`."""
    comparison = _Comparison(old.get("$defs", {}), new.get("$defs", {}))
    return sorted(set(comparison.of(old, new, "", is_taken=False)))


class _Comparison:
    """What is taken may only widen. What is given may gain members, but no other type."""

    def __init__(self, old_definitions, new_definitions):
        self._old, self._new = old_definitions, new_definitions
        self._known = {}

    def of(self, old, new, path, is_taken):
        olds, news = _options(old, self._old), _options(new, self._new)
        found = []
        for name, option in olds:
            tried = [
                self._once(option, other, name or path, is_taken)
                for _, other in news
                if _admits(other, option) or (not is_taken and _admits(option, other))
            ]
            if tried:
                found += min(tried, key=len)
            elif is_taken:
                found.append(f"{path} no longer takes {_type(option)}")
        if not is_taken:
            strangers = [one for _, one in news if not any(_admits(was, one) for _, was in olds)]
            found += [f"{path} may now be {_type(one)}" for one in strangers]
        return found

    def _once(self, old, new, path, is_taken):
        key = (id(old), id(new), is_taken)
        if key not in self._known:
            self._known[key] = []  # A shape may contain itself.
            self._known[key] = [
                *_lost(old, new, path),
                *(_narrowed(old, new, path) if is_taken else ()),
                *self._within(old, new, path, is_taken),
            ]
        return self._known[key]

    def _within(self, old, new, path, is_taken):
        for name, member in old.get("properties", {}).items():
            place = f"{path}.{name}" if path else name
            if name in new.get("properties", {}):
                yield from self.of(member, new["properties"][name], place, is_taken)
            else:
                yield f"{place} is gone"
        for word in INNER:
            before, after = old.get(word, ANYTHING), new.get(word, ANYTHING)
            if (before or after) and False not in (before, after):
                yield from self.of(before, after, f"{path}[]", is_taken)
        for before, after in zip(
            old.get("prefixItems", ()), new.get("prefixItems", ()), strict=False
        ):
            yield from self.of(before, after, f"{path}[]", is_taken)
        # An upcaster brings a stored event into the new shape.
        is_upcast = new.get("upcasters", 0) > old.get("upcasters", 0)
        for word in ("gives",) if is_upcast else ("takes", "gives"):
            if word in old and word in new:
                yield from self.of(old[word], new[word], path, is_taken=word == "takes")
            elif word in old:
                yield f"{path} no longer {word} anything"


def _options(shape, definitions, name=None):
    """The members of a union, each with the name of its definition."""
    if isinstance(shape, str):
        shape = spelled_out(shape)
    if reference := shape.get("$ref"):
        return _options(definitions[reference], definitions, reference)
    if members := shape.get("anyOf"):
        return [option for member in members for option in _options(member, definitions)]
    return [(name, shape)]


def _type(shape):
    return shape.get("type", "anything")


def _admits(wide, narrow):
    return _type(wide) in ("anything", _type(narrow), WIDER_TYPE.get(_type(narrow)))


def _lost(old, new, path):
    yield from (
        f"{path} lost {fact}" for fact in old.get("facts", ()) if fact not in new.get("facts", ())
    )
    if "enum" in new:
        yield from (f"{path} lost {one!r}" for one in old.get("enum", ()) if one not in new["enum"])
    order = old.get("positions", [])
    if new.get("positions", [])[: len(order)] != order:
        yield f"{path} no longer takes {', '.join(order)} in that order"


def _narrowed(old, new, path):
    for name in new.get("required", ()):
        if name not in old.get("required", ()):
            yield f"{path}.{name} is now required"
    for word, is_tighter in BOUNDS.items():
        if word in new and (word not in old or is_tighter(new[word], old[word])):
            yield f"{path} has a tighter {word}: {new[word]}"
    for word in RULES:
        if word in new and new[word] != old.get(word):
            yield f"{path} has a new {word}: {new[word]}"
    if "enum" in new and "enum" not in old:
        yield f"{path} now takes only {new['enum']}"
    if new.get("additionalProperties") is False and old.get("additionalProperties") is not False:
        yield f"{path} now refuses unknown fields"
    for name, value in old.get("defaults", {}).items():
        if (now := new.get("defaults", {}).get(name, value)) != value:
            yield f"{path}.{name} has another default: {now!r}"
