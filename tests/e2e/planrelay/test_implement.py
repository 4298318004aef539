"""A build lasts only as long as the owner's authorization."""

import pytest

from relay_domain.planrelay.build_flow import compile_build
from relay_proto.planrelay.contract import Contract
from relay_proto.planrelay.values import Pilot
from relay_proto.planrelay.views import RelayView
from tests.support.planrelay import A, B, contract
from tests.support.relay_http import Hosted, ok
from tests.support.repositories import new_repository


def start_build(http, hosted, folder):
    """In a pool that no spawner serves, so that it stays under way and needs no agent CLI."""
    pilots = dict.fromkeys((A, B), Pilot(cli="claude", cwd=str(folder)))
    build = compile_build(RelayView(**hosted.view), Contract(**contract()), pilots)
    body = {"flow": build.flow.spec.model_dump(mode="json"), "input": build.input}
    return ok(http.post("/v1/runs", json=body | {"options": {"pool": "unserved"}}))["run_id"]


@pytest.mark.parametrize(
    ("withdrawal", "said"),
    [
        (("authorize", "--no-implement"), "has withdrawn `implement`"),
        (("concern", "No rollback."), "is drafting"),
        (("cancel",), "is cancelled"),
    ],
)
def test_a_build_is_cancelled_with_its_authorization(relay, http, tmp_path, withdrawal, said):
    repo = new_repository(tmp_path / "repo", {"app.py": ""})
    hosted, other = (Hosted(http).join().converge().agree() for _ in range(2))
    for one in (hosted, other):
        relay.json("planrelay", "authorize", one.id, "--implement", "--deploy")
    run, others_run = (start_build(http, one, repo) for one in (hosted, other))
    relay.json("planrelay", "authorize", other.id, "--no-deploy")

    relay.json("planrelay", withdrawal[0], hosted.id, *withdrawal[1:])
    ended = ok(http.get(f"/v1/runs/{run}", params={"wait": 50}))
    assert ended["status"] == "cancelled"
    assert said in ended["error"]["message"]
    for route, body in (("resume", {}), ("fork", {"from": "build-task1_T1"})):
        assert http.post(f"/v1/runs/{run}/{route}", json=body).json()["code"] == "NOT_AUTHORIZED"
    assert ok(http.get(f"/v1/runs/{others_run}"))["status"] == "running"
    ok(http.post(f"/v1/runs/{others_run}/cancel"))

    if withdrawal[0] == "authorize":
        relay.json("planrelay", "authorize", hosted.id, "--implement")
        assert ok(http.post(f"/v1/runs/{run}/resume"))["status"] == "running"
        ok(http.post(f"/v1/runs/{run}/cancel"))
