"""Reads the files that people write, and writes files that survive a crash.

The readers accept a BOM and CRLF line ends, and their errors say what to do. The SDK, the CLI and
the providers read settings with them. The spool, local runs and exports use the writers.
"""

import errno
import fcntl
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from relay_proto import jsontext
from relay_proto.errors import InvalidSettings

_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[}\]])")


def read_text(path: Path) -> str:
    """Read a UTF-8 file, or raise a `ValueError` that says what is wrong and what to do."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8, at byte {error.start}. Save it as UTF-8.") from None
    if "\0" in text:
        raise ValueError(f"{path} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    return text


def read_json(path: Path) -> Any:
    """Read a JSON file, or raise a `ValueError` that says what is wrong and what to do."""
    text = read_text(path)
    try:
        return jsontext.parse(text)
    except ValueError as error:
        advice = "Write plain JSON, with no comments or trailing commas."
        raise ValueError(f"{path} is not JSON: {error}. {advice}") from None


def parse_jsonc(text: str) -> Any:
    """Parse JSON with comments and trailing commas, as some CLIs' settings have.

    Blank text gives an empty object.
    """
    plain = _TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))
    return json.loads(plain.strip() or "{}")


def read_json_object(path: Path) -> dict[str, Any]:
    """Read a file of settings, or raise `InvalidSettings`. A missing file gives no settings."""
    try:
        value = read_json(path) if path.exists() else {}
    except ValueError as error:
        raise InvalidSettings(str(error)) from None
    if not isinstance(value, dict):
        raise InvalidSettings(f'{path} must hold a JSON object, as in {{"name": "value"}}.')
    return value


_NOT_SUPPORTED = (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY)


def sync_file(descriptor: int) -> None:
    """Flush an open file to the disk itself, so that it survives a power cut.

    On macOS, `fsync` stops at the drive's cache, so this uses `F_FULLFSYNC` there.
    """
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            # A network file system may lack it. Any other error means that data may be lost.
            if error.errno not in _NOT_SUPPORTED:
                raise
    os.fsync(descriptor)


def sync_path(path: Path) -> None:
    """Flush a file or a folder to the disk.

    A new or renamed file survives a power cut only once its folder has been flushed too.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes, drafts: Path, sync: bool = False) -> None:
    """Write a file so that other processes see all of it or none of it.

    The data is written in `drafts` and then renamed, so `drafts` must be a folder on the same disk
    where no step looks. With `sync`, the file also survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=drafts, delete=False) as file:
        file.write(data)
        if sync:
            file.flush()
            sync_file(file.fileno())
    Path(file.name).replace(path)
    if sync:
        sync_path(path.parent)
