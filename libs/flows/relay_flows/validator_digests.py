"""A digest of what a type's validators do, so that a fork can tell if they have been edited."""

import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from hashlib import sha256
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from relay_flows.model_features import validators_in
from relay_flows.schemas.value_type import Typed


def validators_digest(typed: Typed) -> str:
    """Hash their code, with the values and the functions of their own folder that they use.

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
    else:
        yield from _object_parts(value, seen)


def _object_parts(value: object, seen: set[int]) -> Iterator[object]:
    if isinstance(value, re.Pattern):
        yield value.pattern, value.flags
    elif isinstance(value, date | time | timedelta | Decimal | range):
        yield repr(value)
    elif isinstance(value, partial):
        yield from _parts((value.func, value.args, value.keywords), seen)
    elif inspect.ismethod(value):
        yield from _parts(value.__func__, seen)
    elif isinstance(value, FunctionType):
        yield from _function_parts(value, seen)


def _function_parts(function: FunctionType, seen: set[int]) -> Iterator[object]:
    """Yield what describes a function, and what it uses but for the functions of libraries."""
    yield from _parts((function.__code__, function.__defaults__, function.__kwdefaults__), seen)
    names = list(_names_in(function.__code__))
    used = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            used.append(cell.cell_contents)
    for value in used:
        if isinstance(value, ModuleType) and _is_beside(function, vars(value)):
            yield from _parts(tuple(map(vars(value).get, names)), seen)
        elif not isinstance(value, FunctionType) or _is_beside(function, value.__globals__):
            yield from _parts(value, seen)


def _is_beside(function: FunctionType, module: dict[str, Any]) -> bool:
    """Tell whether a module, given by its globals, is the function's own or lies in its folder."""
    own, other = function.__globals__.get("__file__"), module.get("__file__")
    if module is function.__globals__:
        return True
    if not (own and other) or module["__name__"].partition(".")[0] in sys.stdlib_module_names:
        return False
    path = PurePath(other)
    return path.is_relative_to(PurePath(own).parent) and "site-packages" not in path.parts


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
