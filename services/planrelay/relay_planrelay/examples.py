"""Checking a draft's examples against their schemas.

An agent's schema decides how long that takes, so it runs in a process of its own, which is this
module, and no other Relay waits for it.
"""

import asyncio
import sys
import time
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter

from relay_flows.schemas import schema_problem, value_faults
from relay_planning.validator import items
from relay_proto import jsontext
from relay_proto.errors import Fault, Unavailable

AT_ONCE = 2
CPU_SECONDS = 3
"""After so much, no further interface is begun. Each one's check has a bound of its own."""
_FAULTS = TypeAdapter(tuple[Fault, ...])


class Examiner:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(AT_ONCE)

    async def faults(self, draft: str) -> tuple[Fault, ...]:
        if not any(_with_schemas(jsontext.parse(draft))):
            return ()
        async with self._slots:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
            )
            printed, _ = await process.communicate(draft.encode())
        if process.returncode:
            raise Unavailable("The check of the examples was cut off. Send the same again.")
        return _FAULTS.validate_json(printed)


def example_faults(draft: dict[str, Any], cpu_seconds: float = CPU_SECONDS) -> Iterator[Fault]:
    deadline = time.process_time() + cpu_seconds
    for path, interface in _with_schemas(draft):
        if time.process_time() > deadline:
            message = f"It was not checked: those before it took over {cpu_seconds:g} s."
            yield Fault(path=f"{path}.schema", message=f"{message} Simplify their schemas.")
        elif problem := schema_problem(interface["schema"]):
            yield Fault(path=f"{path}.schema", message=problem)
        elif interface.get("example") is not None:
            yield from value_faults(interface["example"], interface["schema"], f"{path}.example")
        elif "example" in interface and value_faults(None, interface["schema"], path):
            message = "null does not fit the schema. Give an example, or leave the field out."
            yield Fault(path=f"{path}.example", message=message)


def _with_schemas(draft: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    return (one for one in items(draft, "interfaces") if isinstance(one[1].get("schema"), dict))


if __name__ == "__main__":
    given = jsontext.parse(sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(_FAULTS.dump_json(tuple(example_faults(given))))
