"""What a release stored opens, whole, in every later one, and its work goes on."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from relay import create_orchestrator
from relay_cli.stack.state import Stack
from relay_platform.migrations.schema import REVISION
from relay_proto.events.cloudevents import EventReceived
from relay_proto.streams import INBOUND, decode_event, event_types
from tests.compat.recording.runs import LARGE, reaches
from tests.compat.recording.scene import ENDED, UNDER_WAY, emit, give_identity, in_workspace
from tests.compat.recording.storing import postgres_tool, read
from tests.compat.releases import CURRENT, RELEASES
from tests.support.planrelay import A, B
from tests.support.relay_http import Hosted, code_of, ok
from tests.support.stacks import eventually, scratch_cli

pytestmark = pytest.mark.xdist_group("stored")

ONLY_A_BASE = "relay.agent.life_ended"
PROSE = {"next_action"}
"""Written for models, and free to be worded better."""
ANSWERED = {
    "large": "x" * LARGE,
    "wishes": {"colour": "teal"},
    "painted": "teal",
    "written": "Done.",
}


class StoredRelay(Hosted):
    def __init__(self, http, id, tokens):
        self.http, self.id, self.tokens = http, id, tokens


def type_of(row):
    return EventReceived.type if row["stream"].startswith(f"{INBOUND}/") else row["type"]


def as_then(now, then, free):
    """Today's answer, without the fields that were added since. Those in `free` may differ."""
    if isinstance(now, dict) and isinstance(then, dict):
        kept = {key: as_then(now[key], then[key], free) for key in then.keys() & now.keys()}
        return kept | {key: then[key] for key in kept.keys() & free}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [as_then(*pair, free) for pair in zip(now, then, strict=True)]
    return now


def assert_reads_as_recorded(release, http, free=PROSE):
    for path, then in release.json("answers.json").items():
        assert as_then(read(http, path), then, free) == then, path


@contextmanager
def restored(release, server, name):
    """The URL of a database that is as the release left it."""
    url = f"{Stack.of(server.home).database_url.rpartition('/')[0]}/{name}"
    server.sql(f"create database {name}")
    try:
        psql = [postgres_tool("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", "-1", "-f-", url]
        subprocess.run(psql, input=release.read("database.sql.gz"), check=True)
        yield url
    finally:
        server.sql(f"drop database {name} with (force)")


@pytest.fixture(
    scope="module",
    params=[pytest.param(r, marks=[pytest.mark.full] if r == CURRENT else []) for r in RELEASES],
    ids=str,
)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def upgraded(release, _shared_stack, tmp_path_factory):
    with (
        restored(release, _shared_stack, "stored") as url,
        scratch_cli(tmp_path_factory.mktemp("upgraded"), RELAY_DATABASE_URL=url) as cli,
    ):
        give_identity(cli.home, release.read("identity.json"))
        cli.json("up")
        yield cli


@pytest.fixture
def http(upgraded):
    with in_workspace(upgraded, UNDER_WAY) as http:
        yield http


def attempts(run):
    return {name: len(step["history"]) for name, step in run["steps"].items()}


def test_every_type_of_event_is_in_a_stored_log():
    stored = {type_of(row) for release in RELEASES for row in release.log()}
    missing = event_types().keys() - stored - {ONLY_A_BASE}
    assert not missing, "Have a story in tests/compat/recording cause them, and run `make compat`."


def test_every_event_is_read_with_each_value_that_was_stored(release):
    for row in release.log():
        data = bytes.fromhex(row["data"].removeprefix(r"\\x"))
        event = decode_event(type_of(row), int(row["schema_version"]), data)
        assert event.type == type_of(row)
        if int(row["schema_version"]) == event.schema_version():  # Or an upcaster has changed it.
            stored = json.loads(data)
            assert as_then(event.model_dump(mode="json", by_alias=True), stored, set()) == stored


def test_the_migrations_keep_every_event(release, upgraded):
    assert upgraded.sql("select version_num from alembic_version") == REVISION
    kept = upgraded.sql("select array_agg(concat_ws(' ', position, stream, version)) from events")
    assert {"{position} {stream} {version}".format(**row) for row in release.log()} <= set(kept)


def test_what_had_ended_reads_as_it_did_before_and_after_a_replay(release, upgraded):
    with in_workspace(upgraded, ENDED) as http:
        assert_reads_as_recorded(release, http)
        assert upgraded.json("replay")["differences"] == []
        assert_reads_as_recorded(release, http)
        assert code_of(http.get("/v1/runs/pruned")) == (410, "PRUNED")
    assert upgraded.sql("select array_agg(error) from parked_events") is None


def test_an_export_reads_as_its_workspace_did(release, upgraded):
    upgraded.json("import", release.stored / f"{ENDED}.relay.gz", "--workspace", "copy")
    with in_workspace(upgraded, "copy") as http:
        assert_reads_as_recorded(release, http, PROSE | {"workspace", "position", "cursor"})


def test_a_paused_run_in_an_export_goes_on(release, upgraded):
    upgraded.json("import", release.stored / f"{UNDER_WAY}.relay.gz", "--workspace", "moved")
    with in_workspace(upgraded, "moved") as http:
        ok(http.post("/v1/runs/asking/answers", json={"answers": {"colour": "teal"}}))
        if ok(http.get("/v1/runs/asking"))["env_names"]:  # An export holds no secret.
            assert reaches(http, "asking", "failed")["error"]["reason"] == "missing-env"
            ok(http.post("/v1/runs/asking/resume", json={"env": {"GREETING": "Given again."}}))
        assert ANSWERED.items() <= reaches(http, "asking", "succeeded")["handoffs"].items()


def test_a_run_at_a_question_goes_on_with_its_bundle_and_its_sealed_environment(http):
    ok(http.post("/v1/runs/asking/answers", json={"answers": {"colour": "teal"}}))
    run = reaches(http, "asking", "succeeded")
    assert run["handoffs"] == ANSWERED | {"said": "Sealed."}
    assert attempts(run)["large"] == 1


def test_a_run_that_waits_for_an_event_hears_it(http):
    emit(http, "ci.built", "other-branch", branch="next", image="shop:6")
    emit(http, "ci.built", "this-branch", branch="main", image="shop:7")
    assert reaches(http, "listening", "succeeded")["handoffs"]["shipped"] == "shop:7"


def test_a_failed_run_resumes_from_its_checkpoint(http):
    ok(http.post("/v1/runs/failed/resume", json={}))
    assert attempts(reaches(http, "failed", "succeeded")) == {"first": 1, "check": 2}


def test_a_step_that_was_cut_off_runs_again(http):
    assert attempts(reaches(http, "working", "succeeded")) == {"first": 1, "toil": 2}


def test_a_relay_is_agreed_with_the_tokens_that_its_seats_had(release, http):
    relay = StoredRelay(http, **release.json("notes.json")["relay"])
    answers = [{"question_id": "Q1", "text": "No, it only scrolls."}]
    ok(relay.say(B, 2, answers=answers, converged=True))
    ok(relay.say(A, 3, converged=True))
    assert relay.agree().view["status"] == "agreed"


def test_a_guest_gets_the_mail_that_was_waiting(release, upgraded):
    url, token = upgraded.home.endpoint().url, release.json("notes.json")["guest_token"]
    inbox = upgraded.json("messages", "--inbox", RELAY_URL=url, RELAY_TOKEN=token)
    assert [message["text"] for message in inbox["messages"]] == ["Read this after the upgrade."]


def test_a_hook_s_secret_still_fires_a_trigger(release, http):
    hook, now = release.json("notes.json")["hook"], datetime.now(UTC)
    body = json.dumps({"type": "ci.released", "data": {"image": "shop:8"}})
    headers = {
        "webhook-id": "release-8",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(hook["secret"]).sign("release-8", now, body),
    }
    ok(http.post(hook["path"], content=body, headers=headers))
    [run] = eventually(lambda: ok(http.get("/v1/runs?flow=deploy"))["runs"])
    assert reaches(http, run["run_id"], "succeeded")["handoffs"] == {"deployed": "shop:8"}


def test_a_token_keeps_its_role_and_a_revoked_one_stays_out(release, http):
    def status(token, method, path):
        bearer = {"Authorization": f"Bearer {release.json('notes.json')[token]}"}
        return http.request(method, path, headers=bearer).status_code

    assert status("viewer_token", "GET", "/v1/runs") == 200
    assert status("viewer_token", "POST", "/v1/runs/failed/cancel") == 403
    assert status("revoked_token", "GET", "/v1/runs") == 401


def test_an_event_that_was_stored_is_still_a_duplicate(http):
    assert emit(http, "ci.noted", "seen-before") == {"stored": 0, "duplicates": 1}


async def test_the_runs_in_a_run_dir_go_on(release, tmp_path):
    run_dir = shutil.copytree(release.stored / "run_dir", tmp_path / "runs")
    orchestrator = create_orchestrator(run_dir=run_dir)
    assert (await orchestrator.get("asking")).status == "paused"
    answered = await orchestrator.answer("asking", {"colour": "teal"})
    assert answered.status == "succeeded"
    assert ANSWERED.items() <= answered.handoffs.items()

    assert (await orchestrator.get("listening")).status == "paused"
    assert (await orchestrator.resume("listening")).handoffs["shipped"] == "shop:7"
