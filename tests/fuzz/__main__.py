"""Fuzzes the HTTP routes of a scratch stack: `python -m tests.fuzz --seed 7 --examples 100`."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from relay.home import Home
from tests.fuzz import aftermath
from tests.fuzz.campaign import Campaign
from tests.fuzz.world import WORKSPACE, World
from tests.support.events import receiver
from tests.support.stacks import CleanCli


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--examples", type=int, default=6, help="valid, and as many invalid")
    parser.add_argument("only", nargs="*", help="the ids of operations; by default, all")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch, receiver() as target:
        empty = Path(scratch, "empty")
        empty.mkdir()
        # With this PATH and HOME, the stack can find no coding CLI, and no login.
        cli = CleanCli(Home(Path(scratch, "home")), {"PATH": str(empty), "HOME": str(empty)})
        try:
            cli.json("up")
            with cli.http() as http:
                http.headers["X-Relay-Workspace"] = WORKSPACE
                findings = fuzz(cli, World(http, target.url, str(empty)), arguments)
        finally:
            cli.json("down", "--purge", "--yes")
    sys.exit("\n\n".join(findings) or None)


def fuzz(cli, world, arguments):
    campaign = Campaign(world, arguments.seed, arguments.examples)
    campaign.run(arguments.only)
    events = aftermath.events_of(world.http)
    types = {event["type"] for event in events if "relayversion" in event}
    print(f"{campaign.sent} requests, which led to {len(events)} events of {len(types)} types")
    return [
        *campaign.findings.values(),
        *aftermath.events_unlike_their_schema(events),
        *([] if arguments.only else aftermath.kinds_of_event_missing(events)),
        *aftermath.parked_events(cli, world.http),
        *aftermath.logged_errors(cli),
    ]


if __name__ == "__main__":
    main()
