"""The guardian's child: when its standard input closes, it ends what one life of a spawner started.

Its argument is the prefix of that life's marks. A line of input with a session and a stamp adds a
launch, and one with only the session takes it away.
"""

import sys

from relay_host.processes.tree import ProcessTree


def main(life: str) -> None:
    stamps: dict[int, int] = {}
    for line in sys.stdin:
        match [int(word) for word in line.split()]:
            case [session, stamp]:
                stamps[session] = stamp
            case [session]:
                stamps.pop(session, None)
    ProcessTree(lambda mark: mark.startswith(life), stamps.keys(), stamps=stamps.values()).end()


if __name__ == "__main__":
    main(sys.argv[1])
