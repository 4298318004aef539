"""`python -m tests.compat [surface] [stored]`: record this version, unless it is released."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.compat.recording.storing import record
from tests.compat.releases import CURRENT
from tests.compat.surface.documented import NARROWED_PARTS, documented_names, narrowed
from tests.compat.surface.parts import PARTS
from tools.contracts.__main__ import format_json


def surface():
    for name, part in PARTS.items():
        file = CURRENT.surface_file(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        shape = narrowed(part(), documented_names()) if name in NARROWED_PARTS else part()
        file.write_text(f"{format_json(shape)}\n")


def stored():
    with TemporaryDirectory() as scratch:
        recorded = record(Path(scratch).resolve())
        shutil.rmtree(CURRENT.stored, ignore_errors=True)
        shutil.copytree(recorded, CURRENT.stored)


def main():
    recorders = {"surface": surface, "stored": stored}
    wanted = sys.argv[1:] or list(recorders)
    if not recorders.keys() >= set(wanted):
        sys.exit(f"The parts are: {', '.join(recorders)}.")
    if subprocess.check_output(["git", "tag", "--list", f"v{CURRENT}"], cwd=Path(__file__).parent):
        sys.exit(f"{CURRENT} is released, so its record is final. Raise `__version__` first.")
    for name in wanted:
        recorders[name]()
        print(f"Recorded {CURRENT.folder / name}")


if __name__ == "__main__":
    main()
