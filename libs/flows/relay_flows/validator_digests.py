"""A digest of what a type's validators do, so that a fork can tell if they have been edited."""

import inspect
from collections.abc import Iterator
from hashlib import sha256
from types import CodeType, FunctionType

from relay_flows.model_features import validators_in
from relay_flows.typed import Typed


def validators_digest(typed: Typed) -> str:
    """Hash their code, with the constants and the functions of their own module that they name.

    Comments and line numbers are left out, so an edit elsewhere in the file changes nothing.
    """
    seen: set[int] = set()
    functions = validators_in(typed.adapter.core_schema) if typed.adapter else ()
    parts = [part for function in functions for part in _parts(function, seen)]
    return sha256(repr(parts).encode()).hexdigest()[:16]


def _parts(value: object, seen: set[int]) -> Iterator[object]:
    """Yield what describes a value, leaving out whatever differs between two imports of it."""
    if isinstance(value, list | dict | FunctionType):  # These may refer to themselves.
        if id(value) in seen:
            return
        seen.add(id(value))
    if isinstance(value, str | bytes | int | float | None):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item, seen)
    elif isinstance(value, set | frozenset):
        yield sorted(repr(list(_parts(item, seen))) for item in value)
    elif isinstance(value, dict):
        yield from _parts(tuple(value.items()), seen)
    elif isinstance(value, CodeType):
        yield from _parts((value.co_code, value.co_names, value.co_consts), seen)
    elif inspect.ismethod(value):
        yield from _parts(value.__func__, seen)
    elif isinstance(value, FunctionType):
        yield from _function_parts(value, seen)


def _function_parts(function: FunctionType, seen: set[int]) -> Iterator[object]:
    """Yield what describes a function, and the globals that it names but for imported functions."""
    yield from _parts(function.__code__, seen)
    for name in _names_in(function.__code__):
        named = function.__globals__.get(name)
        if not isinstance(named, FunctionType) or named.__globals__ is function.__globals__:
            yield from _parts(named, seen)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
