"""Claude Code needs no files to talk to the scripted model."""

from pathlib import Path

from tests.support.agent_clis import DUMMY_KEY

MODEL = None


def point_at(model_url: str, home: Path) -> dict[str, str]:
    return {"ANTHROPIC_BASE_URL": model_url, "ANTHROPIC_API_KEY": DUMMY_KEY}
