"""Finds which files of a flow's folder each step uses, and whether an edit has changed them.

A command uses the files that it names, and the files that those scripts name or import. That goes
by the text alone, so in doubt a file counts as used. The result goes into the request to plan a
fork (see `fork_plan`).
"""

import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from relay_flows.compiled import read_flow
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest, LimitExceeded
from relay_proto.limits import limits
from relay_proto.runs.flow import CommandStep, PromptStep
from relay_proto.runs.values import StepFileUsage

_REPLIES_FILE = "replies.json"
_SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".zsh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_WORD = re.compile(r"[\w.+-]+")
_PATH = re.compile(r"[\w./+-]+")
_IMPORT_LINE = re.compile(r"^[ \t]*(?:from|import|use)\b.*|\brequire.*", re.MULTILINE)


class FlowSource(NamedTuple):
    """A flow and its folder, as they are stored."""

    flow: bytes
    """The compiled flow, as JSON."""
    bundle: bytes | None
    """The flow's folder, as a zip file."""


def compare_files(
    before: FlowSource, after: FlowSource, provider: str | None
) -> dict[str, StepFileUsage]:
    """Return, by step path, each step that uses a changed file or reads the input's file.

    `provider` is the provider that the parent ran with. This reads whole bundles, so call it in a
    thread.
    """
    old = _Bundle(before.bundle)
    new = old if after.bundle == before.bundle else _Bundle(after.bundle)
    found = {}
    for graph, name, step in read_flow(after.flow).graph.walk():
        use = StepFileUsage()
        if isinstance(step, CommandStep):
            use = _use_by_command(step, old, new)
        elif isinstance(step, PromptStep):
            scripted = (step.provider or provider) == "scripted"
            use = StepFileUsage(changed_file=_change_for_prompt(name, step, scripted, old, new))
        if use != StepFileUsage():
            found[graph.path + name] = use
    return found


def _use_by_command(step: CommandStep, old: "_Bundle", new: "_Bundle") -> StepFileUsage:
    command = "\n".join([*step.run, *(text for text in step.env.values() if isinstance(text, str))])
    used = new.used_by(command)
    scripts = (new.files[path] for path in used if new.is_script(path))
    return StepFileUsage(
        changed_file=_first_changed(used | old.used_by(command), old, new),
        reads_input=any(b"RELAY_INPUT_JSON" in text for text in (command.encode(), *scripts)),
    )


def _change_for_prompt(
    name: str, step: PromptStep, scripted: bool, old: "_Bundle", new: "_Bundle"
) -> str | None:
    """Return a changed file that a prompt step uses: its replies, or its subagents' files."""
    if scripted and old.replies.get(name) != new.replies.get(name):
        return _REPLIES_FILE
    if not step.agents:
        return None
    paths = old.files.keys() | new.files.keys()
    return _first_changed((path for path in paths if path.startswith(".claude/")), old, new)


def _first_changed(paths: Iterable[str], old: "_Bundle", new: "_Bundle") -> str | None:
    return min((path for path in paths if old.files.get(path) != new.files.get(path)), default=None)


class _Bundle:
    """The unpacked files of a flow's folder."""

    def __init__(self, data: bytes | None) -> None:
        self.files = _unzip(data) if data else {}
        self._named_by_script: dict[str, set[str]] = {}

    @cached_property
    def replies(self) -> Mapping[str, Any]:
        with suppress(KeyError, ValueError):
            replies = jsontext.parse(self.files[_REPLIES_FILE].decode("utf-8-sig"))
            if isinstance(replies, dict):
                return replies
        return {}

    def is_script(self, path: str) -> bool:
        return path.endswith(_SCRIPT_SUFFIXES) or self.files[path].startswith(b"#!")

    def used_by(self, command: str) -> set[str]:
        """Find the files that a command uses, through any number of scripts."""
        used = self._named_in(command)
        if "RELAY_FLOW_DIR" not in command:
            # The command reaches these files only if it runs in the flow's own folder.
            # Data files there may be the run's own output, so only scripts count.
            used = set(filter(self.is_script, used))
        elif not used:
            return set(self.files)  # As for `make -C "$RELAY_FLOW_DIR"`.
        pending = list(used)
        while pending:
            more = self._named_by(pending.pop()) - used
            used |= more
            pending += more
        return used

    def _named_by(self, path: str) -> set[str]:
        if path not in self._named_by_script:
            text = self.files[path].decode(errors="replace") if self.is_script(path) else ""
            self._named_by_script[path] = self._named_in(text)
        return self._named_by_script[path]

    def _named_in(self, text: str) -> set[str]:
        """Find the files that a text names, imports, or reaches by a path to their folder."""
        words = set(_WORD.findall(text))
        folders = {
            path.rstrip("/").rpartition("/")[2] for path in _PATH.findall(text) if "/" in path
        }
        modules = set(re.findall(r"\w+", "\n".join(_IMPORT_LINE.findall(text))))
        named = set()
        for path, (name_words, parents, stem) in self._names.items():
            is_imported = self.is_script(path) and not modules.isdisjoint([*parents, stem])
            if name_words <= words or is_imported or not folders.isdisjoint(parents):
                named.add(path)
        return named

    @cached_property
    def _names(self) -> dict[str, tuple[set[str], tuple[str, ...], str]]:
        """For each file: the words of its name, its folders, and its name without the suffix."""
        paths = {name: PurePosixPath(name) for name in self.files}
        return {
            name: (set(_WORD.findall(path.name)), path.parent.parts, path.stem)
            for name, path in paths.items()
        }


def _unzip(data: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if sum(member.file_size for member in members) > limits().bundle_bytes:
                limit = limits().describe("bundle_bytes")
                raise LimitExceeded(f"The flow's bundle unpacks to more than {limit}.")
            return {member.filename: archive.read(member) for member in members}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InvalidRequest(
            f"The flow's bundle cannot be read: {error}. Send a zip file with no password."
        ) from None
