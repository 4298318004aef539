"""`settings.json`: the user's, in `RELAY_HOME`, and a flow's own, which is trusted with less."""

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

_OF_AGENTS = ("billing", "env_allow", "harnesses")
USERS_ONLY = (*_OF_AGENTS, *CostSettings.model_fields)
"""A flow may come from anyone, and must not decide who pays, or what an agent runs and sees."""


class SettingsFile(CostSettings):
    provider: Slug | None = None
    billing: Billing | None = None
    env_allow: tuple[VariableName, ...] | None = None
    max_rate_limit_wait: RateLimitWait | None = None
    harnesses: dict[Name, Harness] | None = None


@dataclass(frozen=True)
class Settings:
    options: dict[str, Any]
    """Fields of `RunOptions`."""
    warnings: list[Fault]


def read_settings(flow_dir: Path | None) -> Settings:
    users_file = Home.current().settings_file
    options, warnings = _read(users_file), []
    if flow_dir and (file := flow_dir / "settings.json") != users_file:
        for name, value in _read(file).items():
            if name in USERS_ONLY:
                message = f"A flow cannot set {name!r}, so it is ignored. Set it in {users_file}."
                warnings.append(Fault(path=str(file), message=message))
            else:
                options[name] = value
    for name in ("harnesses", *CostSettings.model_fields):
        options.pop(name, None)
    return Settings(options, warnings)


def read_agent_settings(home: Home) -> dict[str, Any]:
    """Fields of `SpawnRequest`."""
    return {name: value for name, value in _read(home.settings_file).items() if name in _OF_AGENTS}


def read_cost_settings() -> CostSettings:
    """Read this host's prices. They are read for each attempt, so a resume sees a new one."""
    given = _read(Home.current().settings_file)
    return CostSettings(
        **{name: given[name] for name in CostSettings.model_fields if name in given}
    )


def _read(file: Path) -> dict[str, Any]:
    try:
        settings = SettingsFile.model_validate(read_json_object(file))
    except ValidationError as error:
        faults = faults_of(error, fields=SettingsFile.model_fields)
        raise InvalidSettings(f"{file} has faults:", faults) from None
    return settings.model_dump(include=settings.model_fields_set, exclude_none=True)
