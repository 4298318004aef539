"""The stack keeps its own limits, whatever those of its callers are."""

import json
from hashlib import sha256

import pytest

from relay import FlowDefinitionError, InvalidInput, LimitExceeded, step
from relay_gateway.console.paths import SIGN_IN
from tests.support.relay_http import Hosted
from tests.support.stacks import eventually, flow_of, run_to_end, scratch_cli, sh

pytestmark = pytest.mark.xdist_group("small-limits")

LIMITS = {
    "REQUEST_BYTES": 100_000,
    "HANDOFF_BYTES": 100,
    "ARTIFACT_BYTES": 1000,
    "BUNDLE_BYTES": 5000,
    "OUTPUT_BYTES": 10,
    "STEPS": 3,
    "JSON_DEPTH": 8,
    "EVENT_BYTES": 500,
    "MESSAGE_BYTES": 50,
    "REQUESTS_PER_SECOND": 40,
    "FAILED_SIGN_INS": 3,
}


@pytest.fixture(scope="module")
def small_stack(tmp_path_factory):
    variables = {f"RELAY_MAX_{name}": str(value) for name, value in LIMITS.items()}
    variables["RELAY_PUBLIC_URL"] = "https://relay.example"
    with scratch_cli(tmp_path_factory.mktemp("small"), **variables) as cli:
        cli.json("up")
        yield cli


@pytest.fixture(autouse=True)
def http(small_stack, _private_home, monkeypatch, tmp_path):
    monkeypatch.setenv("RELAY_HOME", str(small_stack.home.path))
    monkeypatch.chdir(tmp_path)
    with small_stack.http() as client:
        client.headers["Content-Type"] = "application/json"
        yield client


@pytest.mark.full
@pytest.mark.parametrize("kind", ["handoff", "artifact"])
def test_an_output_may_be_as_big_as_its_limit_and_no_bigger(kind):
    def write(size):
        return run_to_end(flow_of(a=sh(f"printf '\"%0{size - 2}d\"' 0", output={kind: "out"})))

    name = f"{kind.upper()}_BYTES"
    assert write(LIMITS[name]).status == "succeeded"
    error = write(LIMITS[name] + 1).error
    assert error.code == "LIMIT_EXCEEDED"
    assert f"{LIMITS[name]:,} bytes (RELAY_MAX_{name})" in error.message


def test_an_endless_handoff_is_stopped():
    assert run_to_end(flow_of(a=sh("yes", output={"handoff": "h"}))).error.code == "LIMIT_EXCEEDED"


def test_output_is_cut_only_past_its_limit_at_both_ends(http):
    run = run_to_end(flow_of(a=sh("printf %020d 0"), b=sh("printf %021d 0")))
    kept = [http.get(f"/v1/runs/{run.run_id}/output?step={n}&attempt=1").text for n in "ab"]
    assert kept == ["0" * 20, "0000000000\n[... 1 bytes left out ...]\n0000000000"]


def test_a_flow_may_have_as_many_steps_as_the_limit():
    assert run_to_end(flow_of(**{name: sh("true") for name in "abc"})).status == "succeeded"
    with pytest.raises(FlowDefinitionError, match="RELAY_MAX_STEPS"):
        run_to_end(flow_of(**{name: sh("true") for name in "abcd"}))


def test_input_and_handoffs_may_nest_as_deep_as_the_limit():
    deep, deeper = "[" * 8 + "]" * 8, "[" * 9 + "]" * 9
    fits = flow_of(a=sh(f"echo '{deep}'", output={"handoff": "h"}))
    assert run_to_end(fits, json.loads(deep)).status == "succeeded"
    with pytest.raises(InvalidInput, match="RELAY_MAX_JSON_DEPTH"):
        run_to_end(fits, json.loads(deeper))
    run = run_to_end(flow_of(a=sh(f"echo '{deeper}'", output={"handoff": "h"})))
    assert "RELAY_MAX_JSON_DEPTH" in run.error.message


def test_a_bundle_has_its_own_limit_even_above_that_of_artifacts(tmp_path):
    flow, zip_overhead = flow_of(a=step.terminal()), 100
    (tmp_path / "f").write_bytes(b"x" * (5000 - zip_overhead))
    assert run_to_end(flow, flow_dir=tmp_path).status == "succeeded"
    (tmp_path / "f").write_bytes(b"x" * (5001 - zip_overhead))
    with pytest.raises(LimitExceeded, match="RELAY_MAX_BUNDLE_BYTES"):
        run_to_end(flow, flow_dir=tmp_path)


@pytest.mark.parametrize("send", [bytes, lambda data: iter([data])], ids=["sized", "chunked"])
def test_a_body_may_be_as_big_as_its_limit_and_no_bigger(http, send):
    def post(size):
        flow = {"name": "x", "version": "1", "steps": {"a": {"kind": "terminal"}}}
        return http.post("/v1/runs", content=send(json.dumps({"flow": flow}).encode().ljust(size)))

    def put(size):
        return http.put(f"/v1/blobs/{sha256(bytes(size)).hexdigest()}", content=send(bytes(size)))

    assert [a.status_code for a in (post(100_000), put(5000), put(5001))] == [201, 204, 413]
    assert "RELAY_MAX_REQUEST_BYTES" in post(100_001).json()["detail"]


def test_an_event_and_a_message_are_refused_past_their_limits(http):
    def sizes_taken(path, limit, body):
        answers = [http.post(path, **body(LIMITS[limit] + over)) for over in (0, 1)]
        assert f"RELAY_MAX_{limit}" in answers[1].text
        return [answer.is_success for answer in answers]

    def event(size):
        headers = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "/ci", "ce-type": "a"}
        return {"content": "1" * size, "headers": headers}

    def message(size):
        return {"json": {"to": "#general", "text": "x" * size}}

    assert sizes_taken("/v1/events", "EVENT_BYTES", event) == [True, False]
    assert sizes_taken("/v1/messages", "MESSAGE_BYTES", message) == [True, False]


def test_a_busy_token_is_slowed_and_no_other(http):
    viewer = http.post("/v1/tokens", json={"role": "viewer"}).json()["token"]
    headers = {"Authorization": f"Bearer {viewer}"}
    answers = (http.get("/v1/nowhere", headers=headers) for _ in range(5000))
    slowed = next(answer for answer in answers if answer.status_code == 429)
    assert (slowed.json()["code"], slowed.headers["Retry-After"]) == ("RATE_LIMITED", "1")
    assert "RELAY_MAX_REQUESTS_PER_SECOND" in slowed.text
    assert http.get("/v1/flows").is_success


def test_wrong_credentials_are_counted_and_never_block_a_right_one(http):
    def wrong_ones():
        yield http.get("/v1/runs", headers={"Authorization": "Bearer wrong"})
        yield http.post("/v1/invitations/redeem", json={"code": "wrong"})
        yield http.post("/v1/hooks/none", json={})
        yield http.get(f"{SIGN_IN}?code=wrong")

    hosted, nobody = Hosted(http), {"Authorization": ""}
    assert {http.get("/v1/runs", headers=nobody).status_code for _ in range(9)} == {401}
    assert next(wrong_ones()).status_code == 401
    eventually(lambda: {answer.status_code for answer in wrong_ones()} == {429})
    assert "RELAY_MAX_FAILED_SIGN_INS" in eventually(
        lambda: next(wrong_ones()).text.partition("over")[2]
    )
    assert http.get("/v1/runs", headers=nobody).status_code == 401
    assert hosted.join().view["status"] == "discussing"


def test_behind_a_proxy_links_have_the_public_address(http):
    headers = {"Host": "relay.example", "Origin": "https://relay.example"}
    assert http.get("/v1/runs", headers=headers).is_success
    assert http.post("/v1/console-links").json()["url"].startswith("https://relay.example/ui/")
