"""The shape of a tool: its arguments are its fields, and its description is its docstring."""

from inspect import cleandoc
from typing import Any, ClassVar

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import NullableSchema

from relay_gateway.calls import Call
from relay_proto.fields import Definition

LONGEST_WAIT_SECONDS = 50
"""Some clients give a call a minute."""


class _ForModels(GenerateJsonSchema):
    """Not every vendor takes `anyOf` with null. Leaving a field out says the same."""

    def nullable_schema(self, schema: NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Tool(Definition):
    tool_name: ClassVar[str]
    only_reads: ClassVar[bool] = True

    @classmethod
    def description(cls) -> str:
        return cleandoc(cls.__doc__ or "")

    @classmethod
    async def input_schema(cls, call: Call) -> dict[str, Any]:
        schema = cls.model_json_schema(schema_generator=_ForModels)
        properties = {
            # Patterns are checked here: `\w` means less in the clients' JavaScript.
            name: {k: v for k, v in field.items() if v is not None and k != "pattern"}
            for name, field in schema["properties"].items()
        }
        return {"type": "object", "properties": properties, "required": schema.get("required", [])}

    async def run(self, call: Call) -> dict[str, Any]:
        raise NotImplementedError


class WritingTool(Tool):
    only_reads = False
    request_id: str | None = Field(
        default=None,
        pattern=r"^[!-~]{1,200}$",
        description="Any unique text. A call that is repeated with the same one counts once.",
    )
