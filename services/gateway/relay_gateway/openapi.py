"""The OpenAPI document: what FastAPI reads from the routes, plus what it cannot see there.

FastAPI knows nothing of the bearer token, Relay's headers or its error format, because the guard
and `Call` handle those. `DescribedApp` adds them. Routes use the public helpers to describe bodies
and responses that are no models.
"""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from relay_proto import __version__, http
from relay_proto.errors import Problem
from relay_proto.events.cloudevents import StructuredEvent
from relay_proto.json_schemas import Schema, finish_definitions, finish_schema
from relay_proto.model import SLUG_PATTERN, Model

_SCHEMA_REFERENCE = "#/components/schemas/{model}"
_MODELS_IN_NO_SIGNATURE = (Problem, StructuredEvent)

# The pattern and the description of each header.
_REQUEST_HEADERS = {
    http.WORKSPACE: (
        SLUG_PATTERN,
        "By default, `default`. A token that belongs to one workspace needs none.",
    ),
    http.IDEMPOTENCY_KEY: (
        f"^{http.KEY_PATTERN}$",
        "A repeat gets the first answer. The same key with another request is refused.",
    ),
    http.POSITION: (
        f"^({http.POSITION_PATTERN}|{http.LATEST})$",
        "From a write's answer, or `latest`. The list shows that write, or answers 503 `LAGGING`.",
    ),
}
_RESPONSE_HEADERS = {
    http.POSITION: "A place in the log: at or after what was written, or where a stream starts.",
    http.NEXT_OFFSET: "The `offset` of the next piece. Absent after the last.",
}
# The name and the description of each class of error.
_ERROR_RESPONSES = {
    "4XX": ("Refusal", "A refusal (RFC 9457). Its `code` is stable."),
    "5XX": ("Failure", "After a 503 the outcome is unknown: send it again, with the same key."),
}


def _component(section: str, name: str) -> Schema:
    return {"$ref": f"#/components/{section}/{name}"}


READS_OWN_WRITES = {"parameters": [_component("parameters", http.POSITION)]}
"""The `openapi_extra` of a route that answers from the read models."""


def schema_reference(model: type[Model]) -> Schema:
    """Return a `$ref` to a model's schema."""
    return {"$ref": _SCHEMA_REFERENCE.format(model=model.__name__)}


def responds_with(media_type: str, header: str | None = None) -> dict[int | str, Schema]:
    """Build the `responses` of a route whose answer is no model."""
    response: Schema = {"content": {media_type: {}}}
    if header:
        response["headers"] = {header: _component("headers", header)}
    return {200: response}


class DescribedApp(FastAPI):
    """A FastAPI app with Relay's complete OpenAPI document. A route's name is its operation id."""

    def __init__(self) -> None:
        super().__init__(
            title="Relay",
            version=__version__,
            description="Runs teams of coding agents durably. Each `data` of a stream of "
            "server-sent events is a CloudEvent, which Relay's AsyncAPI document describes.",
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            separate_input_output_schemas=False,
            generate_unique_id_function=lambda route: route.name,
            responses={status: {} for status in _ERROR_RESPONSES},  # Or FastAPI adds its own 422.
        )
        self._document: Schema | None = None

    def openapi(self) -> dict[str, Any]:
        """Return the document. It is built on first use, since that takes a third of a start."""
        if not self._document:
            self._document = _complete_document(super().openapi())
        return self._document


def _complete_document(document: Schema) -> Schema:
    models = [(model, "validation") for model in _MODELS_IN_NO_SIGNATURE]
    _, extra = models_json_schema(models, ref_template=_SCHEMA_REFERENCE)  # type: ignore[arg-type]
    schemas = dict(sorted((document["components"]["schemas"] | extra["$defs"]).items()))
    finish_definitions(schemas)
    for operations in document["paths"].values():
        for method, operation in operations.items():
            _complete_operation(operation, schemas, is_write=method != "get")
    return document | {"components": _components(schemas), "security": [{"token": []}]}


def _complete_operation(operation: Schema, schemas: dict[str, Schema], is_write: bool) -> None:
    operation["summary"] = operation["summary"].capitalize()
    parameters = operation.setdefault("parameters", [])
    responses = operation["responses"]
    for parameter in parameters:
        if schema := parameter.get("schema"):
            _complete_parameter(schema, schemas)
    for body in operation.get("requestBody", {}).get("content", {}).values():
        finish_schema(body.get("schema", {}), schemas)
    # A route that takes no token has a credential of its own, which determines the workspace.
    if operation.get("security") != []:
        parameters.append(_component("parameters", http.WORKSPACE))
    if is_write:
        parameters.append(_component("parameters", http.IDEMPOTENCY_KEY))
        for response in responses.values():
            response["headers"] = {http.POSITION: _component("headers", http.POSITION)}
    for status, (name, _) in _ERROR_RESPONSES.items():
        responses[status] = _component("responses", name)


def _complete_parameter(schema: Schema, schemas: dict[str, Schema]) -> None:
    """Drop null from an optional parameter's schema: it can be left out, but it cannot be null."""
    match schema.get("anyOf"):
        case [non_null, {"type": "null"}]:
            del schema["anyOf"]
            schema |= non_null
    schema.pop("description", None)  # The parameter itself has the description too.
    finish_schema(schema, schemas)


def _components(schemas: dict[str, Schema]) -> Schema:
    problem = {"application/problem+json": {"schema": schema_reference(Problem)}}
    return {
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        "parameters": {
            name: {
                "name": name,
                "in": "header",
                "description": description,
                "schema": {"type": "string", "pattern": pattern},
            }
            for name, (pattern, description) in _REQUEST_HEADERS.items()
        },
        "headers": {
            name: {"description": description, "schema": {"type": "integer", "minimum": 0}}
            for name, description in _RESPONSE_HEADERS.items()
        },
        "responses": {
            name: {"description": description, "content": problem}
            for name, description in _ERROR_RESPONSES.values()
        },
        "schemas": schemas,
    }
