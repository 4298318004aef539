"""The limits that users can set, each through `RELAY_MAX_<NAME>`.

The docstrings of the fields become rows of the docs' page of settings.
"""

from functools import cache
from typing import TypeVar

from pydantic import PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from relay_proto.errors import InvalidSettings
from relay_proto.faults import Fault, faults_of

KIB = 1024
MIB = 1024 * KIB

SettingsT = TypeVar("SettingsT", bound=BaseSettings)


class Limits(BaseSettings):
    """The limits of one process. Get them with `limits()`."""

    model_config = SettingsConfigDict(env_prefix="RELAY_MAX_", frozen=True)

    request_bytes: PositiveInt = 8 * MIB
    """A request's body, and so a run's input."""
    event_bytes: PositiveInt = MIB
    """An event from outside."""
    handoff_bytes: PositiveInt = 8 * MIB
    """A handoff, or an agent's result."""
    map_output_bytes: PositiveInt = 100 * MIB
    """The results of all the items of a map."""
    artifact_bytes: PositiveInt = 100 * MIB
    """An artifact."""
    bundle_bytes: PositiveInt = 50 * MIB
    """The copy of a flow's folder."""
    import_bytes: PositiveInt = 20 * 1024 * MIB
    """An export, which the gateway keeps in a temporary file while it imports it."""
    steps: PositiveInt = 5000
    """Steps in a flow."""
    map_items: PositiveInt = 10_000
    """Items of a map."""
    json_depth: PositiveInt = 100
    """Nesting of JSON."""
    output_bytes: PositiveInt = 5 * MIB
    """Kept from each end of an attempt's output, or an agent's."""
    message_bytes: PositiveInt = 256 * KIB
    """A message, or an agent's task."""
    turn_bytes: PositiveInt = 64 * KIB
    """How many bytes of queued messages go in as one turn. A longer message goes in alone."""
    mailbox_messages: PositiveInt = 10_000
    """Messages that wait for one recipient."""
    agents: PositiveInt = 200
    """Agents that are live at once in a workspace."""
    agent_depth: PositiveInt = 3
    """How deep agents may spawn agents. One that a person or a program spawned is at 1."""
    exchanges: PositiveInt = 40
    """Messages in a row with which two agents answer each other. From half on they are slowed."""
    contract_bytes: PositiveInt = 256 * KIB
    """A Relay's contract."""
    requests_per_second: PositiveInt = 5000
    """Requests in a second for each token, at each gateway."""
    failed_sign_ins: PositiveInt = 30
    """Wrong tokens, codes and signatures in a minute from one address, at each gateway."""

    def describe(self, name: str) -> str:
        """Word a limit for an error message: its value, and the variable that sets it."""
        value: int = getattr(self, name)
        amount = f"{value:,}"
        if name.endswith("_bytes"):
            amount = f"{amount} bytes" if value % MIB else f"{value // MIB} MiB"
        return f"the limit of {amount} (RELAY_MAX_{name.upper()})"


@cache
def limits() -> Limits:
    """Return the limits, which are read from the environment once."""
    return read_settings(Limits)


def read_settings(settings: type[SettingsT]) -> SettingsT:
    """Read settings from the environment.

    Raise `InvalidSettings` with the name of each variable that is missing or wrong.
    """
    try:
        return settings()
    except ValidationError as error:
        prefix = settings.model_config["env_prefix"]
        faults = [
            Fault(path=prefix + fault.path.upper(), message=fault.message)
            for fault in faults_of(error)
        ]
        raise InvalidSettings("Set or correct these environment variables:", faults) from None
