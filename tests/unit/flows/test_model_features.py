from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from relay_flows.schemas.value_type import ValueType

Checked = Annotated[int, AfterValidator(abs)]


class Inner(BaseModel):
    depth: int = 2


class Hooked(BaseModel):
    def model_post_init(self, context):
        pass


@dataclass
class Initialised:
    def __post_init__(self):
        pass


def model(kind, default=..., **config):
    return create_model("Sample", type=(kind, default), __config__=ConfigDict(**config))


@pytest.mark.parametrize(
    "kind",
    [list[Checked], model(Checked | None), Annotated[Checked | str, "x"], Hooked, Initialised],
)
def test_a_validator_is_found_wherever_it_stands(kind):
    typed = ValueType.of(kind)
    assert (typed.has_validators, typed.is_plain) == (True, False)


@pytest.mark.parametrize(
    "kind",
    [
        model(date),
        model(set[int]),
        model(Inner),
        model(list[str], Field(default_factory=list)),
        model(str, Field(alias="kind")),
        model(str, str_strip_whitespace=True),
    ],
)
def test_a_type_that_may_change_a_value_that_fits_is_not_plain(kind):
    typed = ValueType.of(kind)
    assert (typed.has_validators, typed.is_plain) == (False, False)


@pytest.mark.parametrize(
    "kind",
    [
        list[str],
        Inner,
        model(Literal["a", "b"] | None, None, extra="forbid"),
        model(dict[str, str], {"type": "function-after"}),
        model(int, Field(3, ge=1, description="Rounds.")),
        {"type": "string", "format": "date"},
    ],
)
def test_a_type_that_its_schema_describes_whole_is_plain(kind):
    assert ValueType.of(kind).is_plain
