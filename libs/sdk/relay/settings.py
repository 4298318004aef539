"""Reads `settings.json`: the user's, in `RELAY_HOME`, and a flow's own, which may set less.

The SDK takes the defaults of runs and agents from these files. A spawner also reads the user's
file, for the prices of models and the defaults of agent steps.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from relay.home import Home
from relay_harness.providers.pricing import CostSettings
from relay_host.files import read_json_object
from relay_proto.agents.values import Harness
from relay_proto.errors import InvalidSettings
from relay_proto.faults import Fault, faults_of
from relay_proto.fields import Billing, Name, VariableName
from relay_proto.model import Slug
from relay_proto.runs.values import RateLimitWait

_AGENT_SETTINGS = ("billing", "env_allow", "harnesses")
USERS_ONLY = (*_AGENT_SETTINGS, *CostSettings.model_fields)
"""The settings that a flow may not set.

A flow may come from anyone, and so must not decide who pays, or what an agent runs and sees.
"""


class SettingsFile(CostSettings):
    """The keys that a `settings.json` may hold."""

    provider: Slug | None = None
    billing: Billing | None = None
    env_allow: tuple[VariableName, ...] | None = None
    max_rate_limit_wait: RateLimitWait | None = None
    harnesses: dict[Name, Harness] | None = None


@dataclass(frozen=True)
class Settings:
    """What the settings files say about a run."""

    options: dict[str, Any]
    """Values for the fields of `RunOptions`."""
    warnings: list[Fault]


def read_settings(flow_dir: Path | None) -> Settings:
    """Read the user's settings, and lay over them those in the flow's folder."""
    users_file = Home.current().settings_file
    options = _read_file(users_file)
    warnings = []
    flows_file = flow_dir / "settings.json" if flow_dir else None
    if flows_file and flows_file != users_file:
        for name, value in _read_file(flows_file).items():
            if name in USERS_ONLY:
                message = f"A flow cannot set {name!r}, so it is ignored. Set it in {users_file}."
                warnings.append(Fault(path=str(flows_file), message=message))
            else:
                options[name] = value
    for name in ("harnesses", *CostSettings.model_fields):
        options.pop(name, None)
    return Settings(options, warnings)


def read_agent_settings(home: Home) -> dict[str, Any]:
    """Return the user's defaults for the fields of `SpawnRequest`."""
    settings = _read_file(home.settings_file)
    return {name: value for name, value in settings.items() if name in _AGENT_SETTINGS}


def read_cost_settings() -> CostSettings:
    """Read this host's prices. Each attempt reads them, so a resume sees a new price."""
    given = _read_file(Home.current().settings_file)
    return CostSettings(
        **{name: given[name] for name in CostSettings.model_fields if name in given}
    )


def _read_file(file: Path) -> dict[str, Any]:
    try:
        settings = SettingsFile.model_validate(read_json_object(file))
    except ValidationError as error:
        faults = faults_of(error, fields=SettingsFile.model_fields)
        raise InvalidSettings(f"{file} has faults:", faults) from None
    return settings.model_dump(include=settings.model_fields_set, exclude_none=True)
