"""The OpenAPI document: what FastAPI reads from the routes, and what it cannot see there."""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from relay_proto import __version__, http
from relay_proto.errors import Problem
from relay_proto.events.cloudevents import StructuredEvent
from relay_proto.json_schemas import Schema, finish_definitions, finish_schema
from relay_proto.model import SLUG_PATTERN, Model

_SCHEMAS = "#/components/schemas/{model}"
_ONLY_REFERRED_TO = (Problem, StructuredEvent)


def reference(model: type[Model]) -> Schema:
    return {"$ref": _SCHEMAS.format(model=model.__name__)}


def _shared(section: str, name: str) -> Schema:
    return {"$ref": f"#/components/{section}/{name}"}


def answers_with(media_type: str, header: str | None = None) -> dict[int | str, Schema]:
    """The `responses` of a route whose answer is no model."""
    headers = {"headers": {header: _shared("headers", header)}} if header else {}
    return {200: {"content": {media_type: {}}, **headers}}


READS_OWN_WRITES = {"parameters": [_shared("parameters", http.POSITION)]}
"""The `openapi_extra` of a route that answers from the read models."""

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
_ANSWER_HEADERS = {
    http.POSITION: "A place in the log: at or after what was written, or where a stream starts.",
    http.NEXT_OFFSET: "The `offset` of the next piece. Absent after the last.",
}
_PROBLEMS = {
    "4XX": ("Refusal", "A refusal (RFC 9457). Its `code` is stable."),
    "5XX": ("Failure", "After a 503 the outcome is unknown: send it again, with the same key."),
}


class DescribedApp(FastAPI):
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
            responses={status: {} for status in _PROBLEMS},  # Or FastAPI adds its own 422.
        )
        self._document: Schema | None = None

    def openapi(self) -> dict[str, Any]:
        """Built when it is first asked for, since that takes a third of a start."""
        self._document = self._document or _completed(super().openapi())
        return self._document


def _completed(document: Schema) -> Schema:
    models = [(model, "validation") for model in _ONLY_REFERRED_TO]
    _, referred_to = models_json_schema(models, ref_template=_SCHEMAS)  # type: ignore[arg-type]
    schemas = dict(sorted((document["components"]["schemas"] | referred_to["$defs"]).items()))
    finish_definitions(schemas)
    for operations in document["paths"].values():
        for method, operation in operations.items():
            _complete_operation(operation, schemas, writes=method != "get")
    return document | {"components": _components(schemas), "security": [{"token": []}]}


def _complete_operation(operation: Schema, schemas: dict[str, Schema], writes: bool) -> None:
    operation["summary"] = operation["summary"].capitalize()
    parameters, responses = operation.setdefault("parameters", []), operation["responses"]
    for schema in filter(None, (parameter.get("schema") for parameter in parameters)):
        _finish_parameter(schema, schemas)
    for body in operation.get("requestBody", {}).get("content", {}).values():
        finish_schema(body.get("schema", {}), schemas)
    if operation.get("security") != []:  # Else its own credential tells the workspace.
        parameters.append(_shared("parameters", http.WORKSPACE))
    if writes:
        parameters.append(_shared("parameters", http.IDEMPOTENCY_KEY))
        for response in responses.values():
            response["headers"] = {http.POSITION: _shared("headers", http.POSITION)}
    responses |= {status: _shared("responses", name) for status, (name, _) in _PROBLEMS.items()}


def _finish_parameter(schema: Schema, schemas: dict[str, Schema]) -> None:
    """A parameter can be left out, but it cannot be null."""
    match schema.get("anyOf"):
        case [given, {"type": "null"}]:
            del schema["anyOf"]
            schema |= given
    schema.pop("description", None)  # The parameter has it too.
    finish_schema(schema, schemas)


def _components(schemas: dict[str, Schema]) -> Schema:
    problem = {"application/problem+json": {"schema": reference(Problem)}}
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
            for name, description in _ANSWER_HEADERS.items()
        },
        "responses": {
            name: {"description": description, "content": problem}
            for name, description in _PROBLEMS.values()
        },
        "schemas": schemas,
    }
