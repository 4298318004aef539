"""The guard itself: each kind of break is planted, and so is each kind of addition."""

from typing import Annotated, Literal, Required, TypedDict, Unpack

import pytest
from cyclopts import App
from pydantic import BaseModel, Field, create_model

from tests.compat.surface import parts
from tests.compat.surface.annotations import Shapes
from tests.compat.surface.breaks import breaks
from tests.compat.surface.schemas import shape_of, shapes_of
from tests.compat.surface.shorthand import shortened


def model(**fields):
    return create_model("Body", __module__="relay.planted", **fields)


def over_http(role, **fields):
    """A route that takes, or gives, a model with these fields."""
    inner = model(**fields)
    schema = create_model("Outer", many=list[inner] | None).model_json_schema()
    return shortened({role: shape_of(schema), "$defs": shapes_of(schema["$defs"])})


def in_python(value):
    shapes = Shapes()
    offered = {"it": shapes.of_offered(value)}
    return shortened({"properties": offered, "$defs": shapes.definitions})


def bounded(kind, **bounds):
    return Annotated[kind, Field(**bounds)]


@pytest.mark.parametrize(
    ("role", "old", "new", "said"),
    [
        ("takes", {"a": int, "b": (int, 0)}, {"a": int}, "Body.b is gone"),
        ("takes", {"a": int}, {"a": int, "b": int}, "Body.b is now required"),
        ("takes", {"a": (int, 0)}, {"a": int}, "Body.a is now required"),
        ("takes", {"a": (int, 0)}, {"a": (int, 1)}, "Body.a has another default: 1"),
        ("takes", {"a": int | str}, {"a": int}, "Body.a no longer takes string"),
        ("takes", {"a": float}, {"a": int}, "Body.a no longer takes number"),
        ("takes", {"a": object}, {"a": str}, "Body.a no longer takes anything"),
        ("takes", {"a": list[int | None]}, {"a": list[int]}, "Body.a[] no longer takes null"),
        ("takes", {"a": Literal["x", "y"]}, {"a": Literal["x"]}, "Body.a lost 'y'"),
        ("takes", {"a": str}, {"a": Literal["x"]}, "Body.a now takes only ['x']"),
        ("takes", {"a": int}, {"a": bounded(int, ge=1)}, "Body.a has a tighter minimum: 1"),
        (
            "takes",
            {"a": bounded(str, max_length=9)},
            {"a": bounded(str, max_length=8)},
            "Body.a has a tighter maxLength: 8",
        ),
        ("takes", {"a": str}, {"a": bounded(str, pattern="x")}, "Body.a has a new pattern: x"),
        (
            "takes",
            {"a": int},
            {"a": int, "__config__": {"extra": "forbid"}},
            "Body now refuses unknown fields",
        ),
        ("gives", {"a": int, "b": (int, 0)}, {"a": int}, "Body.b is gone"),
        ("gives", {"a": int}, {"a": int | None}, "Body.a may now be null"),
        ("gives", {"a": int}, {"a": str}, "Body.a may now be string"),
        ("gives", {"a": Literal["x", "y"]}, {"a": Literal["x"]}, "Body.a lost 'y'"),
    ],
)
def test_a_narrower_schema_is_a_break(role, old, new, said):
    assert breaks(over_http(role, **old), over_http(role, **new)) == [said]


@pytest.mark.parametrize(
    ("role", "old", "new"),
    [
        ("takes", {"a": int}, {"a": int, "b": (int, 0)}),
        ("takes", {"a": int}, {"a": (float | None, None)}),
        ("takes", {"a": Literal["x"]}, {"a": Literal["x", "y"]}),
        ("takes", {"a": Literal["x"]}, {"a": str}),
        ("takes", {"a": bounded(int, le=8)}, {"a": bounded(int, le=9)}),
        ("gives", {"a": int}, {"a": int, "b": int}),
        ("gives", {"a": int | None}, {"a": int}),
        ("gives", {"a": Literal["x"]}, {"a": Literal["x", "y"]}),
    ],
)
def test_an_addition_to_a_schema_is_none(role, old, new):
    assert breaks(over_http(role, **old), over_http(role, **new)) == []


Result, LesserResult = model(status=str, cost=float), model(status=str)


class Options(TypedDict, total=False):
    pool: str


class NeededOptions(TypedDict):
    pool: Required[str]


def released(flow: str, input: int = 0, **options: Unpack[Options]) -> Result: ...
def extended(flow: str, input: int = 0, cwd: str = "", *, pool: str | None = None) -> Result: ...
def without_an_option(flow: str, input: int = 0) -> Result: ...
def needing_an_option(flow: str, input: int = 0, **options: Unpack[NeededOptions]) -> Result: ...
def keyword_only(flow: str, *, input: int = 0, **options: Unpack[Options]) -> Result: ...
def giving_less(flow: str, input: int = 0, **options: Unpack[Options]) -> LesserResult: ...
async def awaited(flow: str, input: int = 0, **options: Unpack[Options]) -> Result: ...


@pytest.mark.parametrize(
    ("today", "said"),
    [
        (extended, []),
        (without_an_option, ["it.pool is gone"]),
        (needing_an_option, ["it.pool is now required"]),
        (keyword_only, ["it no longer takes flow, input in that order"]),
        (giving_less, ["Body.cost is gone"]),
        (awaited, ["it may now be async def"]),
    ],
)
def test_a_function_keeps_its_arguments_and_its_result(today, said):
    assert breaks(in_python(released), in_python(today)) == said


def test_a_class_keeps_its_methods_and_an_error_its_bases():
    def error(base, **members):
        return in_python(type("Refused", (base,), {"__module__": "relay.planted", **members}))

    old = error(ValueError, explain=lambda self: None)
    assert breaks(old, error(Exception)) == [
        "Refused lost the base ValueError",
        "Refused.explain is gone",
    ]


def test_a_command_keeps_its_flags(monkeypatch):
    def surface(**commands):
        app = App()
        for name, command in commands.items():
            app.command(command, name=name)
        monkeypatch.setattr(parts, "create_app", lambda: app)
        return parts.commands()

    def show(run: str, /, *, at: int = 0, by: Literal["flow", "step"] = "flow"): ...
    def narrowed(renamed: str, step: str, /, *, by: Literal["flow"] = "flow"): ...

    assert breaks(surface(show=show, runs=show), surface(show=narrowed, added=show)) == [
        "relay runs is gone",
        "relay show.--at is gone",
        "relay show.--by lost 'step'",
        "relay show.argument 2 is now required",
    ]


def test_an_event_may_need_a_new_field_only_if_an_upcaster_supplies_it():
    def event(upcasters, **fields):
        return over_http("takes", **fields) | {"upcasters": upcasters}

    assert breaks(event(0, a=int), event(0, a=int, b=int)) == ["Body.b is now required"]
    assert breaks(event(0, a=int), event(1, a=int, b=int)) == []


def test_a_definition_may_contain_itself_and_be_renamed():
    class Tree(BaseModel):
        size: int
        children: list["Tree"]

    class Node(BaseModel):
        children: list["Node"]

    def given(kind):
        schema = kind.model_json_schema()
        return {"gives": shape_of(schema), "$defs": shapes_of(schema["$defs"])}

    assert breaks(given(Tree), given(Node)) == ["Tree.size is gone"]
    assert breaks(given(Node), given(Tree)) == []
