"""The guardian's child: when its standard input closes, it ends what one life of a spawner started.

Its argument is the prefix of that life's marks. Each line of input adds a session, or, if the
number is negative, takes one away.
"""

import sys

from relay_harness.processes.tree import Tree


def main(life: str) -> None:
    sessions: set[int] = set()
    for number in map(int, sys.stdin):
        if number > 0:
            sessions.add(number)
        else:
            sessions.discard(-number)
    Tree(lambda mark: mark.startswith(life), sessions).end()


if __name__ == "__main__":
    main(sys.argv[1])
