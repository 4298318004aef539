"""Points the pinned Gemini CLI at the scripted model."""

import json
from pathlib import Path

from tests.support.agent_clis import DUMMY_KEY

MODEL = "gemini-2.5-pro"
"""With none, Gemini first asks a model which one to use, and waits in vain for JSON."""


def point_at(model_url: str, home: Path) -> dict[str, str]:
    folder = Path(home, ".gemini")
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"privacy": {"usageStatisticsEnabled": False}}
    (folder / "settings.json").write_text(json.dumps(settings))
    return {"GEMINI_API_KEY": DUMMY_KEY, "GOOGLE_GEMINI_BASE_URL": model_url}
