"""What the measures share: the stack, and how a figure is taken and printed."""

import json
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import psutil

from relay_cli.stack.processes import find_all
from relay_cli.stack.state import Stack
from tests.support.stacks import Cli, handles

MB = 10**6
IDLE_SECONDS, SETTLE_SECONDS = 10, 45
"""After a burst, NATS expires its messages and the pools close their spare connections."""


@dataclass
class Bench:
    cli: Cli
    folder: Path
    peers_python: str
    rounds: int
    missed: list = field(default_factory=list)

    def figure(self, name, values, unit, *, at_least=None, at_most=None):
        middle = median(values)
        spread = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
        verdict = ""
        if at_least or at_most is not None:
            met = middle >= at_least if at_least else middle <= at_most
            target = f"at least {at_least}" if at_least else f"at most {at_most}"
            verdict = f"  target: {target}, {'met' if met else 'MISSED'}"
            self.missed += [name] * (not met)
        print(f"{name:<58}{number(middle):>7} {unit}{spread}{verdict}", flush=True)
        return middle

    def peer(self, name, runs, at_once):
        """Steps a second of another engine, in a database of its own."""
        if not self.cli.sql(f"select true from pg_database where datname = '{name}'"):
            self.cli.sql(f"create database {name}")
        dsn = f"{Stack.of(self.cli.home).database_url.rpartition('/')[0]}/{name}"
        script = Path(__file__).with_name("peers.py")
        flags = [f"--dsn={dsn}", f"--runs={runs}", f"--at-once={at_once}"]
        printed = subprocess.check_output([self.peers_python, script, name, *flags])
        return json.loads(printed.splitlines()[-1])["steps_per_s"]

    def processes(self):
        """Every process of the stack, Postgres's backends and the guardian included."""
        roots = handles(self.cli.json("status"))
        return {*roots, *(child for root in roots for child in root.children(recursive=True))}

    def cpu_seconds(self, processes):
        """By process, for those that still live."""
        used = {}
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                used[process] = sum(process.cpu_times()[:2])
        return used

    def cpu_by_name(self):
        """Seconds so far, of each service or server with its children, and of this client."""
        used = Counter(client=time.process_time())
        for name, root in find_all(Stack.of(self.cli.home).layout).items():
            if name == "supervisor":
                continue
            used[name] = sum(self.cpu_seconds([root, *root.children()]).values())
            used[name] += sum(root.cpu_times()[2:4])  # Its children that have ended.
        return used

    def idle_cpu(self):
        """For each round, the stack's share of a core in percent, once it has settled."""

        def share():
            processes = self.processes()
            before = self.cpu_seconds(processes)
            time.sleep(IDLE_SECONDS)
            after = self.cpu_seconds(processes)
            return 100 * sum(after[p] - before[p] for p in after) / IDLE_SECONDS

        time.sleep(SETTLE_SECONDS)
        return [share() for _ in range(self.rounds)]

    def memory_mb(self, processes):
        total = 0
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total / MB


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
