"""Whether Gemini may trust the agent's folder. In any other, it starts no hook and no server."""

import json
from collections.abc import Mapping
from pathlib import Path

from relay_harness.agents.base import Launch
from relay_harness.providers.gemini.home import TRUST_VARIABLE, read_json, setting, user_folder

LIST_VARIABLE = "GEMINI_CLI_TRUSTED_FOLDERS_PATH"
LIST = "trustedFolders.json"


def answers(launch: Launch) -> Path:
    """What a person has told this agent. It holds after a restart, and for no other agent."""
    return launch.folder / LIST


def is_trusted(launch: Launch) -> bool:
    user = user_folder(launch.cwd, launch.env)
    return (
        launch.trust_cwd
        or launch.env.get(TRUST_VARIABLE) == "true"
        or setting(read_json(user / "settings.json"), "security.folderTrust.enabled") is False
        or covers(read_json(Path(launch.env.get(LIST_VARIABLE) or user / LIST)), launch.cwd)
        or covers(read_json(answers(launch)), launch.cwd)
    )


def remember_trust(launch: Launch) -> None:
    answers(launch).write_text(json.dumps({str(launch.cwd): "TRUST_FOLDER"}))


def covers(rules: object, cwd: Path) -> bool:
    """As in Gemini, the longest rule that applies decides."""
    levels = rules if isinstance(rules, Mapping) else {}
    for path in sorted(levels, key=len, reverse=True):
        folder = Path(path).parent if levels[path] == "TRUST_PARENT" else Path(path)
        if cwd.resolve().is_relative_to(folder.resolve()):
            return levels[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False
