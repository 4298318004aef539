"""Breaking a real stack under runs whose steps stand still, and auditing what then happened."""

import asyncio
import fcntl
import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from relay_cli.stack import processes
from relay_cli.stack.health import wait_until_ready
from relay_cli.stack.plan import SUPERVISOR, service_of
from relay_cli.stack.state import Stack
from tests.support.forks import forked_python, worker_of
from tests.support.stacks import (
    WRITABLE_BY_CLAUDE,
    eventually,
    forked_relay,
    frozen,
    kill,
    scratch_cli,
    write_flow,
)

LEASE_SECONDS = 3
SLOTS, SLOTS_OF_A_RUN = 3, 2
"""For each spawner. So few that a test can take them all, and hold a run between two steps."""

ONE_REPLICA = pytest.param("one_replica", marks=pytest.mark.xdist_group("one_replica"))
TWO_REPLICAS = pytest.param(
    "two_replicas", marks=[pytest.mark.xdist_group("two_replicas"), pytest.mark.full]
)

STEP = [sys.executable, "-I", "-S", str(Path(__file__).with_name("ledger_step.py"))]
SDK_RUN = """
import asyncio, sys
from relay import create_orchestrator
result = asyncio.run(create_orchestrator().run(sys.argv[1], run_id=sys.argv[2]))
print(result.model_dump_json())
"""


class Rig:
    """A stack to break. Processes go by their own names, such as `spawner` and `spawner-2`."""

    def __init__(self, cli, replicas):
        self.cli, self.replicas = cli, replicas
        self.layout = Stack.of(cli.home).layout
        self.names = [SUPERVISOR, *Stack.of(cli.home).plan.names]

    def every(self, *services):
        return [name for name in self.names if service_of(name) in services]

    def find(self, *names):
        found = [processes.find(self.layout, name) for name in names]
        assert all(found), dict(zip(names, found, strict=True))
        return found

    def kill(self, *names):
        kill(self.find(*names))

    @contextmanager
    def without(self, *names):
        """Kills them, and keeps whatever dies in the block from being restarted until its end."""
        with frozen(self.find(SUPERVISOR)):
            self.kill(*names)
            yield

    @contextmanager
    def frozen(self, *names):
        """Postgres is frozen with its backends. A spawner's children run on."""
        with frozen(self.find(*names)):
            parents = self.find("postgres") if "postgres" in names else []
            with frozen([child for parent in parents for child in parent.children()]):
                yield

    def lease_expiry(self):
        """Return when the last lease runs out. Freeze the spawners first, or they renew it."""
        return self.cli.sql("select max(expires_at) from leases")

    def wait_for_renewals(self):
        """Wait until each lease has ended, or has been renewed a whole lease's time from now."""
        renewed_until = datetime.now(UTC) + timedelta(seconds=2 * LEASE_SECONDS)
        behind = f"select count(*) from leases where expires_at < '{renewed_until}'"
        eventually(lambda: self.cli.sql(behind) == 0)

    def heal(self):
        if not self.cli.home.endpoint():
            self.cli.json("up", "--replicas", self.replicas)
        asyncio.run(wait_until_ready(Stack.of(self.cli.home), self.names))

    def spooled(self, run):
        """The steps of `run` whose success has been written to a spool."""
        files = [self.layout.spool(name) / "outcomes.jsonl" for name in self.every("spawner")]
        entries = [entry for file in files for entry in json_lines(file)]
        return {
            entry["step"]
            for entry in entries
            if entry["run_id"] == run.id
            and (entry.get("outcome") or {}).get("status") == "succeeded"
        }

    def check_read_models(self):
        """What `relay replay --check` asks for, once the read models have caught up."""
        with self.cli.http() as http:

            def checked():
                answer = http.post("/v1/replay", json={"check": True}, headers=same)
                assert answer.status_code in (200, 503), answer.text
                return answer.is_success and answer.json()["done"] and answer.json()

            same = {"Idempotency-Key": str(time.time_ns())}
            eventually(lambda: http.get("/v1/status").json().get("lag") == 0)
            assert eventually(checked)["differences"] == []
        assert self.cli.sql("select count(*) from parked_events") == 0


@contextmanager
def scratch_rig(folder, replicas, **settings):
    settings |= {"RELAY_LEASE_SECONDS": str(LEASE_SECONDS), "RELAY_SPAWNER_SLOTS": str(SLOTS)}
    settings["RELAY_SILENCE_SECONDS"] = "1"
    with scratch_cli(folder, WRITABLE_BY_CLAUDE, **settings) as cli:
        cli.json("up", "--replicas", replicas)
        yield Rig(cli, replicas)


def has_passed(moment):
    return datetime.now(UTC) > moment


def is_calling(*args):
    """Whether a `relay` command that this process started has connected to the gateway."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if set(args) <= set(child.cmdline()) and worker_of(child).net_connections():
                return True
    return False


def ledger_step(name, after=(), artifact=False, stubborn=False):
    """An entry for `write_flow`. Its result is its name, with the results of those before it."""
    fields = {
        "run": [*STEP, name, *["--stubborn"] * stubborn],
        "depends_on": list(after),
        "env": {f"AFTER_{other}": {"from": f"handoff.{other}"} for other in after},
        "output": {"handoff": name} | ({"artifact": "result.json"} if artifact else {}),
    }
    return f"{name!r}: step.script(**{fields!r}),"


class Run:
    """A run of ledger steps, and the `relay run` or the SDK program that starts and follows it.

    `graph` gives each step's predecessors, and its last step writes the artifact. The steps in
    `gated` stand still until they are released.
    """

    def __init__(self, rig, folder, graph, gated=(), follower="cli", stubborn=()):
        self.rig, self.folder, self.graph, self.id = rig, folder, graph, folder.name
        self._last = list(graph)[-1]
        steps = [ledger_step(s, graph[s], s == self._last, s in stubborn) for s in graph]
        flow = write_flow(folder / "flow", "".join(steps), fields="parallelism=16")
        self._gates = {name: (folder / f"{name}.gate").open("w") for name in gated}
        for gate in self._gates.values():
            fcntl.flock(gate, fcntl.LOCK_EX)
        env = rig.cli.environment(RELAY_WORKSPACE="default")
        argv = {
            "cli": [*forked_relay(env), "run", flow, "--id", self.id, "--json"],
            "sdk": [*forked_python(env), "-c", SDK_RUN, flow, self.id],
        }[follower]
        self._exits_as_run = follower == "cli"
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            self.follower = subprocess.Popen(
                argv,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    def release(self, *steps):
        """By default, all."""
        for name in steps or self._gates:
            self._gates[name].close()

    def close(self):
        self.follower.kill()
        self.follower.wait()
        self.release()

    def ledger(self, what):
        lines = json_lines(self.folder / "ledger")
        return [(line["step"], line["attempt"]) for line in lines if line["what"] == what]

    def starts(self, step):
        """The attempts of `step` that really ran."""
        return [attempt for name, attempt in self.ledger("began") if name == step]

    def wait_until(self, check):
        def while_followed():
            exited = self.follower.poll() is not None
            result = check()
            assert result or not exited, self._said()
            return result

        return eventually(while_followed)

    def wait_inside(self, step, attempt=1):
        self.wait_until(lambda: attempt in self.starts(step))

    def events(self, kind):
        """Straight from the log, so that no service need be up."""
        found = self.rig.cli.sql(
            "select array_agg(data order by version) from events"
            f" where stream = 'run/{self.id}/default' and type = 'relay.{kind}'"
        )
        return [json.loads(data) for data in found or ()]

    def wait_for_event(self, kind, step):
        return self.wait_until(lambda: [e for e in self.events(kind) if e["step"] == step])[-1]

    def spawner_of(self, step):
        """The name of the process that claimed its latest attempt."""
        return self.wait_for_event("attempt.started", step)["node"].split("-", 1)[1]

    def processes(self, *steps):
        """Those of `steps`, or of all, with their descendants."""
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                argv = process.cmdline()
                if argv[: len(STEP)] == STEP and Path(process.cwd()) == self.folder:
                    found += [process] if not steps or argv[len(STEP)] in steps else []
        return found

    def result(self, status="succeeded"):
        """What the follower was given, once it has been checked against the ledger and the log."""
        eventually(lambda: self.follower.poll() is not None, seconds=90)
        exit_code = {"succeeded": 0, "cancelled": 130}[status] if self._exits_as_run else 0
        assert self.follower.returncode == exit_code, self._said()
        result = json.loads((self.folder / "stdout").read_text())
        assert (result["run_id"], result["status"]) == (self.id, status)
        assert self.processes() == []
        assert self.ledger("overlapped") == []

        finished = [e for e in self.events("attempt.ended") if e["status"] == "succeeded"]
        for event in finished:
            starts = self.starts(event["step"])
            assert starts == sorted(set(starts)), "an attempt ran twice, or out of turn"
            assert starts[-1] == event["attempt"], f"{event['step']} ran after it had finished"
        done = sorted(event["step"] for event in finished)
        assert result["handoffs"] == {step: self._handoff(step) for step in done}
        if status == "succeeded":
            assert done == sorted(self.graph)
            artifact = Path(result["artifacts"]["result.json"])
            assert json.loads(artifact.read_text()) == self._handoff(self._last)
        return result

    def repeated(self):
        """The steps that really ran more than once."""
        return {step for step in self.graph if len(self.starts(step)) > 1}

    def _handoff(self, step):
        return " ".join([*map(self._handoff, sorted(self.graph[step])), step])

    def _said(self):
        return "".join((self.folder / name).read_text() for name in ("stderr", "stdout"))


def chain(*names):
    return {name: names[index - 1 : index] if index else () for index, name in enumerate(names)}


class Runs(ExitStack):
    """Starts runs on a rig, and lets go of them all at its end."""

    def __init__(self, rig, folder):
        super().__init__()
        self._rig, self._folder = rig, folder.resolve()

    def start(self, graph, **options):
        run = Run(self._rig, self._folder / f"run-{time.time_ns():x}", graph, **options)
        self.callback(run.close)
        return run

    def inside_a_step(self, **options):
        """`first` has finished, `held` stands still, and `last` is to come."""
        run = self.start(chain("first", "held", "last"), gated=["held"], **options)
        run.wait_inside("held")
        return run

    def inside_and_between(self):
        """Two runs for one fault to hit. `relay run` follows the first, and the SDK the second.

        The first stands still inside the steps `held0`, `held1` and so on, and further runs take
        the slots that it must leave. So the second has finished its step `first`, and its `second`
        is queued but not claimed.
        """
        held = [f"held{number}" for number in range(SLOTS_OF_A_RUN * self._rig.replicas)]
        graph = {"first": (), **dict.fromkeys(held, ("first",)), "last": held}
        inside = self.start(graph, gated=held)
        for step in held:
            inside.wait_inside(step)
        between = self.start(chain("first", "second", "last"), gated=["first"], follower="sdk")
        between.wait_inside("first")
        for _ in range(self._rig.replicas - 1):
            self.start(chain("filler"), gated=["filler"]).wait_inside("filler")
        last_filler = self.start(chain("filler"), gated=["filler"])
        queued = "select count(*) from events where type = 'relay.step.queued'"
        of_it = f"and stream = 'run/{last_filler.id}/default'"
        last_filler.wait_until(lambda: self._rig.cli.sql(f"{queued} {of_it}"))
        between.release("first")
        last_filler.wait_inside("filler")
        between.wait_for_event("step.queued", "second")
        assert [event["step"] for event in between.events("attempt.started")] == ["first"]
        inside.held = held
        return inside, between


def json_lines(path):
    """A line that is still being written is left for the next reading."""
    entries = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            entries.append(json.loads(line))
    return entries
