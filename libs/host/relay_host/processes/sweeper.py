"""The guardian's child process, which ends a spawner's children once the spawner is gone.

`Guardian` runs this module with the prefix of its marks as the argument. A line of input with a
session and a stamp adds a launch, and a line with only the session removes it. The end of the input
means that the spawner has stopped or died.
"""

import sys

from relay_host.processes.tree import ProcessTree


def main(mark_prefix: str) -> None:
    """Follow the launches until stdin closes, and then end all their processes."""
    stamps: dict[int, int] = {}
    for line in sys.stdin:
        match [int(word) for word in line.split()]:
            case [session, stamp]:
                stamps[session] = stamp
            case [session]:
                stamps.pop(session, None)
    ProcessTree(
        lambda mark: mark.startswith(mark_prefix), stamps.keys(), stamps=stamps.values()
    ).end()


if __name__ == "__main__":
    main(sys.argv[1])
