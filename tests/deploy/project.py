"""A team's private repository and its vendor, on loopback, and work that needs them both."""

import threading
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from relay.home import Home
from tests.deploy.tools import output_of
from tests.support.agent_clis import DUMMY_KEY, RunningModel, fake_model
from tests.support.stacks import Cli, write_flow

GIT_TOKEN = "dummy-token-for-the-repository"
COMMIT = "git commit -q --allow-empty -m Work && git rev-list --count HEAD"
STEPS = (
    f"'commit': step.script(run=['sh', '-c', {COMMIT!r}], output={{'handoff': 'commits'}}),"
    "'ask': step.prompt(prompt='PING', output={'handoff': 'reply'})"
)
AGENT = """read -r line; relay result "{\\"in\\": \\"$(basename "$PWD")\\"}"; cat"""


@dataclass
class Project:
    server: str
    model: RunningModel

    @property
    def repository(self):
        return f"{self.server}/app/.git"

    @property
    def credentials(self):
        """What the team gives its spawners."""
        return {
            "GIT_TOKEN": GIT_TOKEN,
            "GIT_TOKEN_URL": self.server,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "ANTHROPIC_BASE_URL": self.model.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }


class _Private(SimpleHTTPRequestHandler):
    def do_GET(self):
        wanted = b64encode(f"x-access-token:{GIT_TOKEN}".encode()).decode()
        if self.headers["Authorization"] == f"Basic {wanted}":
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        return self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def served_project(folder):
    git = ["git", "-C", folder / "app", "-c", "user.name=relay", "-c", "user.email=r@example.com"]
    (folder / "app").mkdir(parents=True)
    output_of(*git, "init")
    output_of(*git, "commit", "--allow-empty", "--message=Begin")
    output_of(*git, "update-server-info")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(_Private, directory=folder)) as server,
        fake_model([{"contains": "PING", "text": "[1, 2]"}]) as model,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield Project(f"http://127.0.0.1:{server.server_port}", model)
        finally:
            server.shutdown()


def remote_cli(folder, url, token):
    variables = {"RELAY_URL": url, "RELAY_TOKEN": token, "RELAY_WORKSPACE": "team"}
    return Cli(Home(folder / "caller"), variables)


def check_a_flow_runs(cli, clone, tmp_path):
    """The caller has no key, so the pinned Claude Code can only have the spawner's."""
    flags = [f"--cwd={clone}", "--worktree", "--provider=claude", "--billing=api"]
    run = cli.json("run", write_flow(tmp_path / "flow", STEPS), *flags)
    assert run["handoffs"] == {"commits": 2, "reply": [1, 2]}
    assert [one["run_id"] for one in cli.json("runs")["runs"]] == [run["run_id"]]


def check_an_agent_reaches_the_gateway(cli, clone):
    spawned = cli.run("spawn", "sh", "--name=Echo", f"--cwd={clone}", "--", "-c", AGENT)
    assert spawned.returncode == 0, spawned.stderr
    cli.json("send", "Echo", "Where are you?")
    assert '"in": "app"' in cli.run("wait", "Echo", "--timeout=60").stdout
    cli.json("release", "Echo")
