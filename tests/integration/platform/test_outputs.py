"""An agent's output: both its ends are kept, however it comes."""

import pytest

from relay_platform.postgres.outputs import OutputStore
from relay_spawner.agents import output
from relay_spawner.agents.output import OutputBuffer

DATA = bytes(range(256)) * 2


@pytest.mark.parametrize("saved_every", [1, 9, 1000])
@pytest.mark.parametrize("length", [99, 200, 201, 512])
async def test_the_middle_is_cut_and_marked(database, set_limits, monkeypatch, length, saved_every):
    set_limits(output_bytes=100)
    monkeypatch.setattr(output, "WINDOW_BYTES", 10)
    outputs = OutputStore(database)
    for printed in (DATA[:50], DATA[50:length]):
        buffer = OutputBuffer("agent/a/w", outputs, [], await outputs.length("agent/a/w"))
        for number, start in enumerate(range(0, len(printed), 7), start=1):
            buffer.write(printed[start : start + 7])
            if number % saved_every == 0:
                await buffer.save()
        await buffer.save()

    mark = b"\n[... %d bytes left out ...]\n" % (length - 200)
    ends = DATA[:100] + mark + DATA[length - 100 : length]
    assert await outputs.read("agent/a/w") == (DATA[:length] if length <= 200 else ends)
    assert await database.fetchval("SELECT sum(length(data)) FROM outputs") <= 200 + 63
    assert (buffer.since(length - 10), buffer.since(length - 11)) == (
        DATA[length - 10 : length],
        None,
    )
