"""The base classes of MCP tools, and the JSON Schemas that describe their arguments to models."""

from collections.abc import Mapping
from inspect import cleandoc
from typing import Any, ClassVar, TypeVar

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import NullableSchema

from relay_gateway.calls import Call
from relay_proto.fields import InputModel
from relay_proto.model import Model

RequestT = TypeVar("RequestT", bound=InputModel)

MAX_WAIT_SECONDS = 50
"""The longest that a tool waits. Some clients give up on a call after a minute."""


class Tool(InputModel):
    """An MCP tool. A subclass's fields are its arguments, and its docstring is its description."""

    tool_name: ClassVar[str]
    is_read_only: ClassVar[bool] = True

    @classmethod
    def description(cls) -> str:
        """Return the text that tells a model what the tool does."""
        return cleandoc(cls.__doc__ or "")

    @classmethod
    async def input_schema(cls, call: Call) -> dict[str, Any]:
        """Return the schema of the arguments. Override this to fit the schema to the caller."""
        return schema_for_models(cls)

    def as_request(self, request_type: type[RequestT]) -> RequestT:
        """Return the arguments that the tool inherits from a request model, as that model."""
        fields = {name: getattr(self, name) for name in request_type.model_fields}
        return request_type.model_validate(fields)

    async def run(self, call: Call) -> Model | Mapping[str, object]:
        """Do the tool's work. Each tool declares its result type, which is a public contract."""
        raise NotImplementedError


class WritingTool(Tool):
    """A tool that changes something, and so takes an idempotency key.

    The class name of a writing tool is part of the digest by which a repeat is recognized.
    """

    is_read_only = False
    request_id: str | None = Field(
        default=None,
        pattern=r"^[!-~]{1,200}$",
        description="Any unique text. A call that is repeated with the same one counts once.",
    )


class _PortableSchemaGenerator(GenerateJsonSchema):
    """Leaves out titles, and `anyOf` with null, which not every vendor accepts."""

    def nullable_schema(self, schema: NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # Leaving a field out says the same as null.

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_for_models(model: type[InputModel]) -> dict[str, Any]:
    """Build a schema that every vendor accepts. References are inlined, since some follow none."""
    root = model.model_json_schema(schema_generator=_PortableSchemaGenerator)

    def simplify_field(node: dict[str, Any]) -> dict[str, Any]:
        if reference := node.get("$ref"):
            return simplify_object(root["$defs"][reference.rpartition("/")[2]])
        # Only the gateway checks patterns, because `\w` matches less in the clients' JavaScript.
        kept = {key: value for key, value in node.items() if value is not None and key != "pattern"}
        if "items" in node:
            kept["items"] = simplify_field(node["items"])
        return kept

    def simplify_object(node: dict[str, Any]) -> dict[str, Any]:
        properties = {name: simplify_field(field) for name, field in node["properties"].items()}
        return {"type": "object", "properties": properties, "required": node.get("required", [])}

    return simplify_object(root)
