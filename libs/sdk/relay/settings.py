"""`settings.json`: the user's, in `RELAY_HOME`, and a flow's own, which is trusted with less."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from relay.home import Home
from relay_harness.userfiles import read_json_object
from relay_proto.agents.terms import Harness
from relay_proto.errors import Fault, InvalidSettings, faults_of
from relay_proto.fields import Definition, Name, VariableName
from relay_proto.flow import Billing
from relay_proto.model import Slug
from relay_proto.runs.terms import RateLimitWait

USERS_ONLY = ("billing", "env_allow", "harnesses")
"""A flow may come from anyone, and must not decide who pays, or what an agent runs and sees."""


class _File(Definition):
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
    options.pop("harnesses", None)
    return Settings(options, warnings)


def read_agent_settings(home: Home) -> dict[str, Any]:
    """Fields of `SpawnRequest`."""
    return {name: value for name, value in _read(home.settings_file).items() if name in USERS_ONLY}


def _read(file: Path) -> dict[str, Any]:
    try:
        return _File.model_validate(read_json_object(file)).model_dump(exclude_none=True)
    except ValidationError as error:
        faults = faults_of(error, fields=_File.model_fields)
        raise InvalidSettings(f"{file} has faults:", faults) from None
