"""Each process's log: keeping it bounded, and quoting its end."""

import os
from pathlib import Path

MAX_BYTES = 5 * 1024 * 1024


def trim(log: Path) -> None:
    """Past the limit, move the end of `log` to `<log>.1`. What is written meanwhile is lost."""
    if log.exists() and log.stat().st_size > MAX_BYTES:
        log.with_suffix(".log.1").write_bytes(_end(log, MAX_BYTES))
        os.truncate(log, 0)  # The writer holds it open to append, so a rename would not do.


def quote(log: Path, lines: int = 12) -> str:
    text = _end(log, 8192).decode(errors="replace") if log.exists() else ""
    if not text.strip():
        return f"Its log, {log}, is empty."
    return "\n".join([f"The end of {log}:", *(f"  {line}" for line in text.splitlines()[-lines:])])


def _end(log: Path, size: int) -> bytes:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read(size)
