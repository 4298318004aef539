import asyncio
import os
import signal
from functools import partial

import pytest

from relay_flows.schemas import json_schema
from relay_host.processes import workers
from relay_proto.decider import Computation


def call(function, *arguments):
    return workers.compute("a run", Computation(function, arguments, 5, "too slow"))


async def test_a_worker_is_used_again_and_replaced_if_it_is_killed():
    first = await call(os.getpid)
    assert await call(os.getpid) == first != os.getpid()
    os.kill(first, signal.SIGKILL)
    assert await call(os.getpid) not in (first, "too slow")


async def test_an_exception_comes_back():
    with pytest.raises(ValueError, match="invalid literal"):
        await call(int, "a")


async def test_a_schema_that_nests_choices_is_given_up(monkeypatch):
    monkeypatch.setattr(json_schema, "CHECK_SECONDS", 0.1)
    levels = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    schema = {"$ref": "#/$defs/0", "$defs": levels | {"40": False}}
    [fault] = await workers.evaluate("a run", partial(json_schema.value_faults, 1, schema, "$"))
    assert "nests too many choices" in fault.message


async def test_one_owners_queue_does_not_hold_up_another(tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    queued = [asyncio.create_task(call(type(gate).read_text, gate))]
    queued += [asyncio.create_task(call(os.getpid)) for _ in range(workers.MAX_BUSY)]

    assert await workers.compute("another run", Computation(int, ("7",), 5, None)) == 7

    assert not any(task.done() for task in queued)
    await asyncio.to_thread(gate.write_text, "open")
    assert (await asyncio.gather(*queued))[0] == "open"
