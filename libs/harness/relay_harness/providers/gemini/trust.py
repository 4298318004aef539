"""Whether Gemini may trust the agent's folder. In any other, it starts no hook and no server."""

import json
from pathlib import Path

from relay_harness.providers.gemini.settings import read_json
from relay_harness.providers.gemini.setup import TRUST_LIST, covers, trusts
from relay_harness.sessions.base import Launch


def answers(launch: Launch) -> Path:
    """What a person has told this agent. It holds after a restart, and for no other agent."""
    return launch.folder / TRUST_LIST


def is_trusted(launch: Launch) -> bool:
    return (
        launch.trust_cwd
        or trusts(launch.cwd, launch.env)
        or covers(read_json(answers(launch)), launch.cwd)
    )


def remember_trust(launch: Launch) -> None:
    answers(launch).write_text(json.dumps({str(launch.cwd): "TRUST_FOLDER"}))
