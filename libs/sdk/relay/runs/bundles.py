"""A flow's folder as a zip file. The same files always give the same bytes."""

import re
import zipfile
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from io import BytesIO
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from pathspec import GitIgnoreSpec

from relay_host.files import read_text
from relay_proto.errors import FlowDefinitionError, LimitExceeded
from relay_proto.limits import limits

IGNORE_FILES = (".gitignore", ".relayignore")
NEVER = (".git", ".env*", "__pycache__")
ALWAYS = (".claude/agents", ".claude/skills/*/SKILL.md", "replies.json")
"""Relay itself reads these, so no ignore file hides them."""
_HEADER_BYTES, _TRAILER_BYTES = 76, 22
"""What zip adds for each file, and once, so that the limit is the one that the stack applies."""
_SCRIPT_FROM_WINDOWS = re.compile(rb"\xef\xbb\xbf#!|#![^\n]*\r\n")


class _Rules(NamedTuple):
    folder: Path
    spec: GitIgnoreSpec

    def verdict(self, path: Path, is_dir: bool) -> bool | None:
        """Whether they ignore `path`, or None if no line speaks of it."""
        name = f"{path.relative_to(self.folder)}{'/' * is_dir}"
        return self.spec.check_file(_composed(name)).include


def zip_folder(folder: Path, without: Collection[Path] = ()) -> bytes:
    """`without` are Relay's own folders, should one of them lie inside."""
    packed = BytesIO()
    try:
        files = _within_the_limit(folder, _files(folder, without))
        with zipfile.ZipFile(packed, "w") as archive:
            for name, path in sorted(files.items()):
                member = zipfile.ZipInfo(name)
                member.external_attr = (0o100755 if path.stat().st_mode & 0o100 else 0o100644) << 16
                archive.writestr(member, _runnable(path.read_bytes()))
    except (OSError, UnicodeEncodeError) as error:
        why = error if isinstance(error, OSError) else f"the name {error.object!r} is not UTF-8"
        raise FlowDefinitionError(
            f"Cannot pack {folder}: {why}. Mend that file, or list it in .relayignore."
        ) from None
    return packed.getvalue()


def _runnable(data: bytes) -> bytes:
    """No script runs with a BOM or a CR on its #! line. Every other file stays as it is."""
    if not _SCRIPT_FROM_WINDOWS.match(data):
        return data
    return data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def _files(folder: Path, without: Collection[Path]) -> Iterator[Path]:
    yield from _walk(folder, _inherited_rules(folder), {*without})
    for path in (path for pattern in ALWAYS for path in folder.glob(pattern)):
        yield from _walk(path, [], set()) if path.is_dir() else filter(Path.is_file, [path])


def _within_the_limit(folder: Path, paths: Iterator[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    size = _TRAILER_BYTES
    for path in paths:
        if (name := path.relative_to(folder).as_posix()) not in files:
            files[name] = path
            size += path.stat().st_size + _HEADER_BYTES + 2 * len(name.encode())
        if size > limits().bundle_bytes:
            raise LimitExceeded(
                f"With {name}, the flow's folder is over {limits().describe('bundle_bytes')}. "
                f"List what its steps do not need in {folder / '.relayignore'}."
            )
    return files


def _walk(folder: Path, rules: list[_Rules], shunned: set[Path]) -> Iterator[Path]:
    """Links are followed, but never back into a folder that is being walked."""
    if (real := folder.resolve()) in shunned:
        return
    rules = [*rules, *_rules_in(folder)]
    for path in sorted(folder.iterdir()):
        is_dir = path.is_dir()
        verdicts = (each.verdict(path, is_dir) for each in reversed(rules))
        ignored = next((verdict for verdict in verdicts if verdict is not None), False)
        if ignored or any(fnmatchcase(path.name, pattern) for pattern in NEVER):
            continue
        if is_dir:
            yield from _walk(path, rules, {*shunned, real})
        elif path.is_file():
            yield path


def _inherited_rules(folder: Path) -> list[_Rules]:
    """Those of the repository around it, unless they ignore the flow as a whole."""
    above: list[Path] = []
    for ancestor in (folder, *folder.parents):
        if (ancestor / ".git").exists():
            inherited = [rules for parent in above for rules in _rules_in(parent)]
            return [rules for rules in inherited if not rules.verdict(folder, is_dir=True)]
        above.insert(0, ancestor.parent)
    return []


def _rules_in(folder: Path) -> Iterator[_Rules]:
    for file in filter(Path.is_file, (folder / name for name in IGNORE_FILES)):
        try:
            spec = GitIgnoreSpec.from_lines(_composed(_ignore_text(file)).split("\n"))
        except ValueError as error:
            raise FlowDefinitionError(f"{file}: {error}. Mend that line.") from None
        yield _Rules(folder, spec)


def _composed(text: str) -> str:
    """A Mac may spell an accent in a file's name otherwise than an editor does."""
    return normalize("NFC", text)


def _ignore_text(file: Path) -> str:
    """Git takes any bytes. Our own file, misread, would send what it was meant to hold back."""
    if file.name == ".gitignore":
        return file.read_text("utf-8-sig", errors="surrogateescape")
    try:
        return read_text(file)
    except ValueError as error:
        raise FlowDefinitionError(str(error)) from None
