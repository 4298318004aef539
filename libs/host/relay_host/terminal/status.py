"""What a program tells its terminal that it is doing, with OSC 7501."""

import base64
from typing import NamedTuple

MAX_RECORDS = 256


class Status(NamedTuple):
    state: str
    """`idle`, `working`, `blocked`, `done` or `error`."""
    kind: str = ""
    """What it is blocked on, such as `permission` or `question`."""
    message: str = ""


class Statuses:
    """The program's own record has no id. The others are of its parts, such as subagents."""

    def __init__(self) -> None:
        self._records: dict[str, Status] = {}

    def read(self, report: str) -> str | None:
        """Gives the answer to the question whether this terminal takes reports."""
        if report == "?":
            return "\x1b]7501;?\x1b\\"
        fields = dict(field.partition("=")[::2] for field in report[:4096].split(":"))
        id, state = fields.get("id", ""), fields.get("state")
        if state == "clear":
            self._records = {
                other: record
                for other, record in self._records.items()
                if id and not f"{other}/".startswith(f"{id}/")
            }
        elif state and (not id or id in self._records or len(self._records) < MAX_RECORDS):
            self._records[id] = Status(state, fields.get("kind", ""), _text(fields.get("msg", "")))
        return None

    @property
    def own(self) -> Status:
        """Its state is empty until the program has said."""
        return self._records.get("", Status(""))

    @property
    def blocker(self) -> Status | None:
        return next((each for each in self._records.values() if each.state == "blocked"), None)


def _text(encoded: str) -> str:
    try:
        text = base64.b64decode(encoded + "==").decode(errors="replace")
    except ValueError:
        return ""
    return "".join(character if character.isprintable() else " " for character in text)
