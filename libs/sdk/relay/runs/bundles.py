"""Packs a flow's folder as a zip file, the bundle, which spawners unpack for the flow's steps.

The same files always give the same bytes, so an unchanged folder is uploaded only once.
`.gitignore` and `.relayignore` say what to leave out.

A script whose `#!` line has a BOM or a CR is copied with no BOM and with LF line ends, so that the
script runs.
"""

import re
import stat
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
NEVER_BUNDLED = (".git", ".env*", "__pycache__")
ALWAYS_BUNDLED = (".claude/agents", ".claude/skills/*/SKILL.md", "replies.json")
"""Relay itself reads these files, so no ignore file hides them."""
# What a zip file adds for each member, and once. They count towards the limit of the stack.
_HEADER_BYTES = 76
_TRAILER_BYTES = 22
_SCRIPT_FROM_WINDOWS = re.compile(rb"\xef\xbb\xbf#!|#![^\n]*\r\n")


class _IgnoreRules(NamedTuple):
    """The lines of one ignore file, and the folder to which they are relative."""

    folder: Path
    spec: GitIgnoreSpec

    def ignores(self, path: Path, is_dir: bool) -> bool | None:
        """Return whether the rules ignore `path`, or None if no line matches the path."""
        name = str(path.relative_to(self.folder)) + ("/" if is_dir else "")
        return self.spec.check_file(_normalize(name)).include


def zip_folder(folder: Path, without: Collection[Path] = ()) -> bytes:
    """Return the bundle of a folder. `without` are Relay's own folders, should one lie inside."""
    packed = BytesIO()
    try:
        files = _name_within_limit(folder, _bundled_paths(folder, without))
        with zipfile.ZipFile(packed, "w") as archive:
            for name, path in sorted(files.items()):
                member = zipfile.ZipInfo(name)
                is_executable = path.stat().st_mode & stat.S_IXUSR
                mode = stat.S_IFREG | (0o755 if is_executable else 0o644)
                member.external_attr = mode << 16
                archive.writestr(member, _fix_windows_script(path.read_bytes()))
    except (OSError, UnicodeEncodeError) as error:
        why = error if isinstance(error, OSError) else f"the name {error.object!r} is not UTF-8"
        raise FlowDefinitionError(
            f"Cannot pack {folder}: {why}. Mend that file, or list it in .relayignore."
        ) from None
    return packed.getvalue()


def _fix_windows_script(data: bytes) -> bytes:
    """Remove the BOM and the CRs of a script whose `#!` line has either, since it could not run."""
    if not _SCRIPT_FROM_WINDOWS.match(data):
        return data
    return data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def _bundled_paths(folder: Path, without: Collection[Path]) -> Iterator[Path]:
    yield from _walk(folder, _inherited_rules(folder), {*without})
    for pattern in ALWAYS_BUNDLED:
        for path in folder.glob(pattern):
            if path.is_dir():
                yield from _walk(path, [], set())
            elif path.is_file():
                yield path


def _name_within_limit(folder: Path, paths: Iterator[Path]) -> dict[str, Path]:
    """Return the files by their names in the bundle. Refuse as soon as they are too large."""
    files: dict[str, Path] = {}
    size = _TRAILER_BYTES
    for path in paths:
        name = path.relative_to(folder).as_posix()
        if name not in files:
            files[name] = path
            size += path.stat().st_size + _HEADER_BYTES + 2 * len(name.encode())
        if size > limits().bundle_bytes:
            raise LimitExceeded(
                f"With {name}, the flow's folder is over {limits().describe('bundle_bytes')}. "
                f"List what its steps do not need in {folder / '.relayignore'}."
            )
    return files


def _walk(folder: Path, rules: list[_IgnoreRules], excluded: set[Path]) -> Iterator[Path]:
    """Yield the files that are not ignored. Follow links, but never into an `excluded` folder."""
    real_folder = folder.resolve()
    if real_folder in excluded:
        return
    rules = [*rules, *_rules_in(folder)]
    for path in sorted(folder.iterdir()):
        is_dir = path.is_dir()
        if _is_ignored(path, is_dir, rules):
            continue
        if is_dir:
            yield from _walk(path, rules, {*excluded, real_folder})
        elif path.is_file():
            yield path


def _is_ignored(path: Path, is_dir: bool, rules: list[_IgnoreRules]) -> bool:
    """Return whether a path is left out. The innermost ignore file that matches decides."""
    if any(fnmatchcase(path.name, pattern) for pattern in NEVER_BUNDLED):
        return True
    for file_rules in reversed(rules):
        ignored = file_rules.ignores(path, is_dir)
        if ignored is not None:
            return ignored
    return False


def _inherited_rules(folder: Path) -> list[_IgnoreRules]:
    """Return the rules of the repository around the folder, but for those that ignore all of it."""
    above: list[Path] = []
    for ancestor in (folder, *folder.parents):
        if (ancestor / ".git").exists():
            inherited = [rules for parent in above for rules in _rules_in(parent)]
            return [rules for rules in inherited if not rules.ignores(folder, is_dir=True)]
        above.insert(0, ancestor.parent)
    return []


def _rules_in(folder: Path) -> Iterator[_IgnoreRules]:
    for file in filter(Path.is_file, (folder / name for name in IGNORE_FILES)):
        try:
            spec = GitIgnoreSpec.from_lines(_normalize(_read_ignore_file(file)).split("\n"))
        except ValueError as error:
            raise FlowDefinitionError(f"{file}: {error}. Mend that line.") from None
        yield _IgnoreRules(folder, spec)


def _normalize(text: str) -> str:
    """Return the NFC form, since a Mac may spell an accent in a file's name in another form."""
    return normalize("NFC", text)


def _read_ignore_file(file: Path) -> str:
    """Read `.gitignore` as leniently as git does, and `.relayignore` strictly.

    A misread `.relayignore` would send the very files that it was meant to hold back.
    """
    if file.name == ".gitignore":
        return file.read_text("utf-8-sig", errors="surrogateescape")
    try:
        return read_text(file)
    except ValueError as error:
        raise FlowDefinitionError(str(error)) from None
