"""Run with `pytest`. It needs no server and no network, and calls no model."""

import asyncio
from pathlib import Path

from relay import ProviderRegistry, create_orchestrator
from relay.testing import InvocationResponse, MockProvider


def test_the_note_is_written_from_the_outline(tmp_path):
    responses = {
        "outline": InvocationResponse(text='{"points": ["Tides follow the moon."]}'),
        # It echoes its prompt, so the artifact shows what the writer was told.
        "write": lambda request, context: InvocationResponse(text=request.prompt),
    }
    providers = ProviderRegistry()
    providers.register(MockProvider(responses))
    relay = create_orchestrator(providers=providers, run_dir=tmp_path)

    run = asyncio.run(relay.run(Path(__file__).parent, {"topic": "Tides"}, flag_provider="mock"))

    assert run.status == "succeeded", run.error
    assert "- Tides follow the moon." in Path(run.artifacts["note.md"]).read_text("utf-8")
