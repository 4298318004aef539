"""Codex, with a model provider of its own: the built-in one first spends 6 s on WebSockets."""

from pathlib import Path

from tests.support.agent_clis import DUMMY_KEY

MODEL = None

CONFIG = """\
model_provider = "scripted"
analytics.enabled = false
feedback.enabled = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""


def point_at(model_url: str, home: Path) -> dict[str, str]:
    (home / ".codex").mkdir(parents=True, exist_ok=True)
    (home / ".codex" / "config.toml").write_text(CONFIG.format(url=model_url))
    return {"OPENAI_API_KEY": DUMMY_KEY}
