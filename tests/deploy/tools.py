"""Where the deployment files and the tools that check them are."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
PROGRAMS = TOOLS / "cluster" / "bin"
SERVICES = {"gateway", "orchestrator", "planrelay", "projector", "router", "spawner"}


def attempt(*argv, **options):
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)


def output_of(*argv, **options):
    ran = attempt(*argv, **options)
    assert ran.returncode == 0, f"{ran.stdout}\n{ran.stderr}"
    return ran.stdout.strip()
