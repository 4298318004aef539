"""The shape of a tool: its arguments are its fields, and its description is its docstring."""

from collections.abc import Mapping
from inspect import cleandoc
from typing import Any, ClassVar, TypeVar

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import NullableSchema

from relay_gateway.calls import Call
from relay_proto.fields import InputModel
from relay_proto.model import Model

PartT = TypeVar("PartT", bound=InputModel)

LONGEST_WAIT_SECONDS = 50
"""Some clients give a call a minute."""


class _ForModels(GenerateJsonSchema):
    """Not every vendor takes `anyOf` with null. Leaving a field out says the same."""

    def nullable_schema(self, schema: NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_for_models(kind: type[InputModel]) -> dict[str, Any]:
    """With its parts in place, since not every vendor follows a `$ref`."""
    whole = kind.model_json_schema(schema_generator=_ForModels)

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        if reference := node.get("$ref"):
            return fields_of(whole["$defs"][reference.rpartition("/")[2]])
        # Patterns are checked here: `\w` means less in the clients' JavaScript.
        kept = {key: value for key, value in node.items() if value is not None and key != "pattern"}
        return kept | ({"items": plain(node["items"])} if "items" in node else {})

    def fields_of(node: dict[str, Any]) -> dict[str, Any]:
        properties = {name: plain(field) for name, field in node["properties"].items()}
        return {"type": "object", "properties": properties, "required": node.get("required", [])}

    return fields_of(whole)


class Tool(InputModel):
    tool_name: ClassVar[str]
    only_reads: ClassVar[bool] = True

    @classmethod
    def description(cls) -> str:
        return cleandoc(cls.__doc__ or "")

    @classmethod
    async def input_schema(cls, call: Call) -> dict[str, Any]:
        return schema_for_models(cls)

    def only(self, part: type[PartT]) -> PartT:
        """The arguments that it has from one of its bases."""
        return part.model_validate({name: getattr(self, name) for name in part.model_fields})

    async def run(self, call: Call) -> Model | Mapping[str, object]:
        """Each tool names its own type of result, which is part of the public surface."""
        raise NotImplementedError


class WritingTool(Tool):
    only_reads = False
    request_id: str | None = Field(
        default=None,
        pattern=r"^[!-~]{1,200}$",
        description="Any unique text. A call that is repeated with the same one counts once.",
    )
