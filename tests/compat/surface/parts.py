"""Each part of today's surface, as one shape."""

import json
from importlib.metadata import distribution
from pathlib import Path
from typing import get_type_hints

from pydantic.json_schema import models_json_schema

import relay
import relay.testing
from relay import settings
from relay.connection import CallerSettings
from relay_cli import exit_codes
from relay_cli.main import create_app
from relay_gateway.mcp import server
from relay_gateway.mcp.tool import schema_for_models
from relay_gateway.planrelay import tools as planrelay_tools
from relay_gateway.settings import GatewaySettings
from relay_harness.providers.conversing import converse
from relay_harness.providers.vendor_cli import VendorProvider
from relay_planrelay.service import PlanRelaySettings
from relay_platform.service.settings import TraceSettings
from relay_proto.errors import RelayError
from relay_proto.events.cloudevents import CloudEvent
from relay_proto.limits import Limits
from relay_proto.runs.failures import FailureCode
from relay_proto.streams import event_types
from relay_spawner.settings import SpawnerSettings
from tests.compat.surface.annotations import Shapes
from tests.compat.surface.schemas import record, shape_of, shapes_of
from tests.compat.surface.shorthand import shortened

OPENAPI = Path(__file__).parents[3] / "proto" / "openapi.json"
"""`make lint` keeps it current."""


def python():
    shapes = Shapes()
    modules = {module.__name__: shapes.of_offered(module) for module in (relay, relay.testing)}
    for offered in (VendorProvider, converse):
        modules[offered.__module__] = record({offered.__name__: shapes.of_offered(offered)})
    return _part(modules, shapes.definitions)


def commands():
    shapes = Shapes()
    return _part(dict(_commands_of(create_app(), "relay", shapes)), shapes.definitions)


def _commands_of(app, words, shapes):
    if app.default_command:
        yield words, {"takes": _flags_of(app, shapes)}
    for name in app:
        if not name.startswith("-"):
            yield from _commands_of(app[name], f"{words} {name}", shapes)


def _flags_of(app, shapes):
    """An argument that has no flag goes by its place, so that it may be renamed."""
    members, required, defaults, positions = {}, [], {}, []
    for argument in app.assemble_argument_collection():
        if not argument.parse or argument.children:
            continue
        flags = [name for name in argument.names if name.startswith("-")]
        names = flags or [f"argument {len(positions) + 1}"]
        members |= dict.fromkeys(names, shapes.of_hint(argument.hint))
        defaults[names[0]] = argument.field_info.default
        required += names[:1] * bool(argument.required)
        positions += names[:1] * (argument.index is not None or not flags)
    return record(members, required, defaults) | ({"positions": positions} if positions else {})


def routes():
    document = json.loads(OPENAPI.read_text())
    components = document["components"]
    operations = {
        f"{method.upper()} {path}": _operation(operation, components)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    return _part(operations, shapes_of(components["schemas"]))


def _operation(operation, components):
    def whole(part):
        *_, kind, name = part.get("$ref", "/").split("/")
        return components[kind][name] if name else part

    def bodies(part):
        return {media: one.get("schema", {}) for media, one in part.get("content", {}).items()}

    parameters = {f"{p['in']} {p['name']}": p for p in map(whole, operation.get("parameters", ()))}
    body = operation.get("requestBody", {})
    takes = {name: parameter["schema"] for name, parameter in parameters.items()}
    takes |= {"body": {"properties": bodies(body)}} if body else {}
    needed = [name for name, one in (parameters | {"body": body}).items() if one.get("required")]
    gives = {}
    for status, response in operation["responses"].items():
        headers = {name: {} for name in whole(response).get("headers", ())}
        parts = bodies(whole(response)) | headers
        gives |= {f"{status} {name}": schema for name, schema in parts.items()} or {status: {}}
    return {
        "takes": shape_of({"properties": takes, "required": needed}),
        "gives": shape_of({"properties": gives}),
    }


def tools():
    callers = {
        "the owner": server.OWNER_TOOLS,
        "agents": server.AGENT_TOOLS,
        "seats": planrelay_tools.SEAT_TOOLS,
    }
    shapes = Shapes()
    return _part(
        {
            tool.tool_name: {
                "facts": [f"its use by {who}" for who, theirs in callers.items() if tool in theirs],
                "takes": shape_of(schema_for_models(tool)),
                "gives": shapes.of_hint(get_type_hints(getattr(tool, "act", tool.run))["return"]),
            }
            for tool in dict.fromkeys(tool for theirs in callers.values() for tool in theirs)
        },
        shapes.definitions,
    )


def events():
    """Programs read them, and Relay takes them back from its log."""
    kinds = event_types()
    models = [(kind, "validation") for kind in (CloudEvent, *kinds.values())]
    references, schema = models_json_schema(models)
    shapes = {kind: shape_of(reference) for (kind, _), reference in references.items()}
    members = {
        name: {"takes": shapes[kind], "gives": shapes[kind]}
        | ({"upcasters": len(kind.upcasters)} if kind.upcasters else {})
        for name, kind in kinds.items()
    }
    return _part(members | {"envelope": shapes[CloudEvent]}, shapes_of(schema["$defs"]))


def errors():
    refusals = {
        code: [f"the status {kind.status}", f"the exit code {_exit_code_of(kind)}"]
        for code, kind in RelayError._by_code.items()
        if kind.__module__.startswith("relay")
    }
    failures = {
        f"failure {code.value}": [f"the exit code {exit_codes.BY_FAILURE.get(code, 1)}"]
        for code in FailureCode
    }
    constants = {
        f"exit {value}": [f"the exit code {value}"]
        for name, value in vars(exit_codes).items()
        if name.isupper() and isinstance(value, int)
    }
    return _part(
        {name: {"facts": facts} for name, facts in (refusals | failures | constants).items()}
    )


def _exit_code_of(kind):
    return exit_codes.of_refusal(kind.__new__(kind))


def configuration():
    readers = {
        "gateway": GatewaySettings,
        "planrelay": PlanRelaySettings,
        "spawner": SpawnerSettings,
        "tracing": TraceSettings,
        "caller": CallerSettings,
    }
    file = settings.SettingsFile.model_json_schema()
    limits = {
        _variable(Limits, name): {"maximum": field.default}
        for name, field in Limits.model_fields.items()
    }
    taken = {name: _variables_of(kind) for name, kind in readers.items()}
    taken |= {"settings.json": shape_of(file), "limits": record(limits)}
    members = {name: {"takes": shape} for name, shape in taken.items()}
    offered = distribution("relay-agents").entry_points
    members["entry points"] = {"facts": sorted(f"{one.group} {one.name}" for one in offered)}
    return _part(members, shapes_of(file["$defs"]))


def _variables_of(kind):
    schema = kind.model_json_schema()
    fields = {_variable(kind, name): field for name, field in schema["properties"].items()}
    required = [_variable(kind, name) for name in schema.get("required", ())]
    return shape_of({"properties": fields, "required": required})


def _variable(kind, field):
    return f"{kind.model_config['env_prefix']}{field}".upper()


def _part(members, definitions=None):
    by_name = {"properties": members, "$defs": definitions or {}}
    return shortened({word: dict(sorted(named.items())) for word, named in by_name.items()})


PARTS = {
    part.__name__: part for part in (python, commands, routes, tools, events, errors, configuration)
}
