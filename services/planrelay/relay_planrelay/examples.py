"""Checks a draft's examples against their schemas, without holding up any other Relay."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from relay_domain.planrelay.contract_checks import items
from relay_flows.schemas.json_schema import schema_faults, value_faults
from relay_host.processes import workers
from relay_proto.errors import Fault

ALL_CHECKS_SECONDS = 10
"""After so long, no further interface is begun. Each one's check has a limit of its own."""


async def example_faults(
    relay_id: str, draft: dict[str, Any], seconds: float = ALL_CHECKS_SECONDS
) -> tuple[Fault, ...]:
    deadline, faults = time.monotonic() + seconds, []
    for path, interface in with_schemas(draft):
        if time.monotonic() > deadline:
            message = f"It was not checked: those before it took over {seconds:g} s."
            faults.append(
                Fault(path=f"{path}.schema", message=f"{message} Simplify their schemas.")
            )
        else:
            faults += await workers.evaluate(relay_id, partial(interface_faults, path, interface))
            await asyncio.sleep(0)  # Quick checks run in place, and a draft may have thousands.
    return tuple(faults)


def with_schemas(draft: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    return (one for one in items(draft, "interfaces") if isinstance(one[1].get("schema"), dict))


def interface_faults(path: str, interface: dict[str, Any]) -> list[Fault]:
    schema = interface["schema"]
    if (faults := schema_faults({f"{path}.schema": schema})) or "example" not in interface:
        return faults
    faults = value_faults(interface["example"], schema, f"{path}.example")
    if faults and interface["example"] is None:
        message = "null does not fit the schema. Give an example, or leave the field out."
        return [Fault(path=f"{path}.example", message=message)]
    return faults
