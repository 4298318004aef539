"""Builds the docs' page of settings, from the classes that read them."""

from collections.abc import Iterator

from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings

from relay.connection import CallerSettings
from relay_gateway.settings import GatewaySettings
from relay_planrelay.service import PlanRelaySettings
from relay_platform.service.settings import SecretSettings, ServiceSettings
from relay_proto.json_schemas import attribute_docstrings
from relay_proto.limits import KIB, MIB, Limits
from relay_spawner.settings import SpawnerSettings

_CALLERS = """\
| `RELAY_URL`, `RELAY_TOKEN` | | Use that stack, instead of the local stack. |
| `RELAY_WORKSPACE` | | The [workspace](../guides/running.md#workspaces). |
| `RELAY_HOME` | ~/.relay | The local stack, artifacts, and `settings.json`. |"""
_SECTIONS: dict[type[BaseSettings], str] = {
    ServiceSettings: "Every service",
    SecretSettings: "Every service but the router",
    GatewaySettings: "The gateway",
    SpawnerSettings: "A spawner",
    PlanRelaySettings: "The planrelay service",
    Limits: "Limits\n\nPast a limit, Relay refuses and names it. Set limits for callers too.",
    CallerSettings: "The CLI and the SDK",
}


def page() -> str:
    """Build the page, as Markdown."""
    lines: list[str] = []
    for settings, title in _SECTIONS.items():
        lines += [f"### {title}\n", "| Variable | Default | Meaning |", "|---|---|---|"]
        if settings is CallerSettings:
            lines.append(_CALLERS)
        lines += [*_rows(settings), ""]
    return "\n".join(lines)


def _rows(settings: type[BaseSettings]) -> Iterator[str]:
    """Yield a row for each of the class's own fields. A field with no docstring is an error."""
    docstrings = attribute_docstrings(settings.__module__)[settings.__name__]
    for name in settings.__annotations__:
        variable = f"{settings.model_config['env_prefix']}{name.upper()}"
        meaning = " ".join(docstrings[name].split())
        yield f"| `{variable}` | {_default(name, settings.model_fields[name])} | {meaning} |"


def _default(name: str, field: FieldInfo) -> str:
    value = field.default
    if field.is_required():
        return "Required"
    if name.endswith("_bytes"):
        return f"{value // KIB} KiB" if value % MIB else f"{value // MIB} MiB"
    return f"{value:,g}" if isinstance(value, int | float) else str(value or "")
