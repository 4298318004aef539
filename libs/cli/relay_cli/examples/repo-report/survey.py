"""Surveys the files in the current folder. `survey.py NAME` prints one survey as JSON."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

MAX_FILES = 20_000
MAX_FILE_BYTES = 1_000_000
TOP = 5
GENERATED = re.compile(r"[.-]lock(\.json|\.yaml)?$|\.min\.|\.svg$|go\.sum$")
OPEN_NOTE = re.compile(r"(?:#|//|/\*|<!--|--)\s*((?:TODO|FIXME|XXX|HACK)\b.*)")
BASICS = {
    "a README": r"^readme",
    "a licence": r"^(licen[cs]e|copying)",
    "tests": r"(^|/)(tests?|spec|__tests__)/|[._](test|spec)\.|(^|/)test_",
    "CI": r"^(\.github/workflows/|\.gitlab-ci|\.circleci/|\.ci/|jenkinsfile)",
    "a lock file": r"[.-]lock(\.json|\.yaml)?$|go\.sum$",
}


def git(*arguments: str) -> list[str]:
    printed = subprocess.run(["git", *arguments], capture_output=True, check=True).stdout
    return [os.fsdecode(name) for name in printed.split(b"\0") if name]


def walk() -> Iterator[str]:
    for folder, folders, files in os.walk("."):
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and name != "node_modules"
        )
        yield from (str(Path(folder, file)) for file in sorted(files))


def file_names() -> list[str]:
    """Return the files that git does not ignore or, outside a repository, those on disk."""
    try:
        return git("ls-files", "-z", "--cached", "--others", "--exclude-standard")[:MAX_FILES]
    except (OSError, subprocess.CalledProcessError):
        return list(islice(walk(), MAX_FILES))


def texts() -> Iterator[tuple[str, list[str]]]:
    """Yield the name and the lines of each text file that is not generated."""
    for name in file_names():
        with suppress(OSError, UnicodeDecodeError):
            path = Path(name)
            small = path.is_file() and path.stat().st_size < MAX_FILE_BYTES
            if small and not GENERATED.search(name):
                yield name, path.read_text("utf-8").splitlines()


def sizes() -> dict[str, Any]:
    lines = Counter({name: len(text) for name, text in texts()})
    kinds: Counter[str] = Counter()
    for name, count in lines.items():
        kinds[Path(name).suffix or Path(name).name] += count
    return {
        "folder": Path.cwd().name,
        "files": len(lines),
        "lines": lines.total(),
        "kinds": kinds.most_common(TOP),
        "largest": lines.most_common(TOP),
    }


def todos() -> dict[str, Any]:
    found = [
        (f"{name}:{number}", note[1][:100])
        for name, text in texts()
        for number, line in enumerate(text, start=1)
        if (note := OPEN_NOTE.search(line))
    ]
    return {"count": len(found), "first": found[: 2 * TOP]}


def basics() -> dict[str, bool]:
    files = [name.lower() for name in file_names()]
    return {what: any(re.search(sign, name) for name in files) for what, sign in BASICS.items()}


def hotspots() -> list[tuple[str, int, int]]:
    """Return the files that are both long and often changed, with their changes and lines."""
    log = ("log", "-z", "--name-only", "--relative", "--format=", f"-{os.environ['COMMITS']}")
    changes = Counter(git(*log))
    files = [(name, changes[name], len(text)) for name, text in texts() if changes[name]]
    return sorted(files, key=lambda file: -file[1] * file[2])[:TOP]


if __name__ == "__main__":
    surveys = {"sizes": sizes, "todos": todos, "basics": basics, "hotspots": hotspots}
    print(json.dumps(surveys[sys.argv[1]]()))
