"""Put a busy stack through faults, and check that nothing was lost."""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import uvloop

from tests.chaos.checker import check
from tests.chaos.trial import trial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--faults", type=int, default=100, help="For each seed.")
    args = parser.parse_args()
    kinds = Counter()

    def say(line):
        kinds[line.split()[2]] += 1
        print(line, flush=True)

    for seed in args.seeds:
        folder = Path(tempfile.mkdtemp(prefix=f"relay-chaos-{seed}-"))
        print(f"Seed {seed}, in {folder}", flush=True)
        evidence = uvloop.run(trial(folder, seed, args.faults, fillable=True, say=say))
        counts = ", ".join(f"{len(told):,} {kind}" for kind, told in sorted(evidence.told.items()))
        print(f"Seed {seed}: {len(evidence.log):,} events in the log. Clients saw {counts}.")
        if broken := check(evidence):
            (folder / "evidence.json").write_text(json.dumps(vars(evidence)))
            for rule, faults in broken.items():
                print(f"{rule}: {len(faults)}", *faults[:5], sep="\n  ")
            sys.exit(f"The evidence and the services' logs are in {folder}.")
        shutil.rmtree(folder)
    print(f"Every rule held through {kinds.total()} faults: {dict(kinds)}")


main()
