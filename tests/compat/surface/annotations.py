"""Shapes from Python's classes, functions and annotations."""

import dataclasses
import dis
import inspect
from collections.abc import Callable
from enum import Enum
from functools import cached_property
from inspect import Parameter
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NotRequired,
    Required,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import BaseModel
from typing_extensions import is_typeddict

import relay
from tests.compat.surface.schemas import record

OFFERED = {name: getattr(relay, name) for name in relay.__all__}
PROTOCOLS = ("__aenter__", "__aiter__", "__await__", "__call__", "__enter__", "__iter__")
BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "min_length": "minLength",
    "max_length": "maxLength",
    "pattern": "pattern",
}
PLUMBING = {
    "Caller",
    "Connection",
    "Home",
    "Launcher",
    "MessageClient",
    "TargetStack",
    "Typed",
    "GatewayClient",
}
"""No program names these. A class that is made from one is handed out, and never constructed."""
IN_ORDER = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Shapes:
    """Each of Relay's classes that a caller can reach is defined once, in `definitions`."""

    def __init__(self):
        self.definitions = {}
        self._names = {}

    def of_offered(self, value):
        """Of something that a caller imports."""
        if inspect.ismodule(value):
            return record({name: self.of_offered(getattr(value, name)) for name in value.__all__})
        if inspect.isclass(value):
            shape = {"type": "class", "gives": self.of_hint(value)}
            if issubclass(value, BaseModel):
                return shape | {"takes": self.of_hint(value)}
            if not _is_ours(value.__init__) or any(
                map(_is_plumbing, _hints(value.__init__).values())
            ):
                return shape
            return shape | self._arguments(value.__init__, is_method=True)
        return self._function(value) if callable(value) else self.of_hint(type(value))

    def of_hint(self, hint):
        origin, arguments = get_origin(hint), get_args(hint)
        if origin in (Annotated, ClassVar, NotRequired, Required):
            return self.of_hint(arguments[0]) | _bounds(arguments[1:])
        if origin in (Union, UnionType):
            return {"anyOf": list(map(self.of_hint, arguments))}
        if origin is Literal:
            return {"type": type(arguments[0]).__name__, "enum": list(arguments)}
        kind = origin or hint
        if kind is Any or kind is object or not inspect.isclass(kind) or _is_plumbing(kind):
            return {}
        if _is_ours(kind):
            return {"$ref": self._define(kind)}
        shape = {"type": "None" if kind is NoneType else kind.__name__}
        if held := kind is not Callable and [one for one in arguments if one not in (..., None)]:
            shape["prefixItems"] = list(map(self.of_hint, held))
        return shape

    def _define(self, kind):
        if kind not in self._names:
            is_taken = kind.__name__ in self._names.values()
            name = f"{kind.__module__}.{kind.__qualname__}" if is_taken else kind.__name__
            self._names[kind] = name
            self.definitions[name] = self._class(kind)
        return self._names[kind]

    def _class(self, kind):
        if issubclass(kind, Enum):
            return {"type": "str", "enum": [f"{one.name}={one.value}" for one in kind]}
        hints, required = _fields(kind)
        members = {name: self.of_hint(hint) for name, hint in hints.items() if name[0] != "_"}
        for base in filter(_is_ours, kind.__mro__):
            for name, value in vars(base).items():
                is_public = name in PROTOCOLS or not name.startswith(("_", "model_"))
                if is_public and name not in members and name not in _validators(kind):
                    members[name] = self._member(value)
        caught_as = kind.__mro__[1:-2] if issubclass(kind, Exception) else ()
        facts = {"facts": [f"the base {base.__name__}" for base in caught_as]} if caught_as else {}
        return {"type": "object"} | record(members, required) | facts

    def _member(self, value):
        if isinstance(value, property | cached_property):
            getter = value.fget if isinstance(value, property) else value.func
            return self.of_hint(_hints(getter).get("return", Any))
        if inspect.isclass(value):
            return self.of_hint(value)
        function = getattr(value, "__func__", value)
        if inspect.isfunction(function):
            return self._function(function, is_method=not isinstance(value, staticmethod))
        return {}

    def _function(self, function, is_method=False):
        kind = "async def" if inspect.iscoroutinefunction(function) else "def"
        gives = self.of_hint(_hints(function).get("return", Any))
        return {"type": kind, **self._arguments(function, is_method), "gives": gives}

    def _arguments(self, function, is_method):
        hints = _hints(function)
        members, required, defaults, positions = {}, [], {}, []
        for parameter in list(inspect.signature(function).parameters.values())[is_method:]:
            name, hint = parameter.name, hints.get(parameter.name, Any)
            if get_origin(hint) is Unpack:
                fields, needed = _fields(get_args(hint)[0])
                members |= {field: self.of_hint(one) for field, one in fields.items()}
                required += needed
            elif parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                stars = "*" if parameter.kind is Parameter.VAR_POSITIONAL else "**"
                members[stars] = self.of_hint(hint)
            else:
                members[name], defaults[name] = self.of_hint(hint), parameter.default
                required += [name] * (parameter.default is Parameter.empty)
                positions += [name] * (parameter.kind in IN_ORDER)
        order = {"positions": positions} if positions else {}
        return {"takes": record(members, required, defaults) | order}


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("relay")


def _is_plumbing(hint):
    return getattr(hint, "__name__", None) in PLUMBING


def _hints(thing):
    """Names that are imported only for the type checker are found among Relay's own."""
    scope = getattr(inspect.getmodule(thing), "__dict__", {})
    return get_type_hints(thing, localns=OFFERED | scope, include_extras=True)


def _fields(kind):
    """The annotation of each attribute, and those that whoever makes one must give."""
    if issubclass(kind, BaseModel):
        kind.model_rebuild()
        fields = kind.model_fields
        hints = {name: Annotated[one.annotation, one] for name, one in fields.items()}
        return hints, [name for name, one in fields.items() if one.is_required()]
    if is_typeddict(kind):
        return _hints(kind), sorted(kind.__required_keys__)
    if dataclasses.is_dataclass(kind):
        parameters = inspect.signature(kind).parameters.values()
        return _hints(kind), [one.name for one in parameters if one.default is Parameter.empty]
    return dict.fromkeys(_assigned(kind), Any) | _hints(kind), []


def _assigned(kind):
    """The attributes that its constructors set."""
    constructors = (vars(base).get("__init__") for base in kind.__mro__ if _is_ours(base))
    for constructor in filter(inspect.isfunction, constructors):
        steps = dis.get_instructions(constructor)
        yield from (step.argval for step in steps if step.opname == "STORE_ATTR")


def _validators(kind):
    decorators = getattr(kind, "__pydantic_decorators__", None)
    return {*decorators.field_validators, *decorators.model_validators} if decorators else ()


def _bounds(metadata):
    rules = [rule for one in metadata for rule in getattr(one, "metadata", [one])]
    return {
        word: value
        for rule in rules
        for name, word in BOUNDS.items()
        if isinstance(value := getattr(rule, name, None), int | float | str)
    }
