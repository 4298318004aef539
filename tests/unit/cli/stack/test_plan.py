"""What `relay up` decides about the stack that it finds."""

import pytest

from relay_cli.stack.plan import (
    MAX_POOLS,
    MAX_REPLICAS,
    ObservedStack,
    StackPlan,
    UpDecision,
    UpRequest,
    decide_up,
    outdated_processes,
    pool_of,
    service_of,
    stop_order,
)
from relay_proto import is_newer
from relay_proto.errors import InvalidRequest, StackError

SERVICES = ("gateway", "spawner")


def plan(version="1.0.0", **changes):
    return StackPlan(version=version, services=SERVICES, **changes)


def request(version="1.0.0", **options):
    return UpRequest(version, SERVICES, **options)


def running(plan, idle=False):
    return ObservedStack(plan, alive=True, supervised=True, idle=idle)


def test_a_first_start_has_both_servers_and_one_of_each_service():
    assert decide_up(ObservedStack(), request()).plan.names == [
        "postgres",
        "nats",
        "gateway",
        "spawner",
    ]


def test_replicas_are_numbered_from_two():
    assert plan(replicas=2).names[2:] == ["gateway", "gateway-2", "spawner", "spawner-2"]


def test_an_existing_server_replaces_the_private_one():
    assert decide_up(ObservedStack(), request(database_url="postgresql://db")).plan.servers == [
        "nats"
    ]


@pytest.mark.parametrize("alive", [True, False], ids=["running", "crashed"])
def test_a_plain_up_keeps_the_replicas_and_the_servers(alive):
    before = plan(replicas=3, nats_url="nats://bus")
    assert decide_up(ObservedStack(before, alive, supervised=alive), request()) == UpDecision(
        before
    )


def test_changing_the_replicas_restarts_nothing():
    assert decide_up(running(plan()), request(replicas=2)) == UpDecision(plan(replicas=2))


def test_replicas_are_limited_on_both_sides():
    assert [request(replicas=n).replicas for n in (1, MAX_REPLICAS)] == [1, MAX_REPLICAS]
    for count in (0, MAX_REPLICAS + 1):
        with pytest.raises(InvalidRequest, match=f"takes 1 to {MAX_REPLICAS}, not {count}"):
            request(replicas=count)


def test_a_pool_is_added_once_and_restarts_nothing():
    asked = request(pools=("b", "default", "a", "b"))
    assert decide_up(running(plan(pools=("a",))), asked) == UpDecision(plan(pools=("a", "b")))


@pytest.mark.parametrize("restart", [True, False])
def test_the_pools_outlast_a_plain_up_and_a_restart(restart):
    assert decide_up(running(plan(pools=("a",))), request(restart=restart)).plan.pools == ("a",)


def test_a_pool_has_one_spawner_which_is_never_taken_for_a_replica():
    names = plan(replicas=2, pools=("2", "gpu-2")).names[4:]
    assert names == ["spawner", "spawner-2", "spawner@2", "spawner@gpu-2"]
    assert [pool_of(name) for name in names] == ["default", "default", "2", "gpu-2"]
    assert {service_of(name) for name in names} == {"spawner"}


@pytest.mark.parametrize("name", ["", "a,b", "a.b", "../a", "-a", "a\n", "a" * 65])
def test_a_pool_that_no_step_could_name_is_refused(name):
    with pytest.raises(InvalidRequest, match="--pool takes one name"):
        request(pools=(name,))


def test_the_number_of_pools_is_limited():
    full = plan(pools=tuple(map(str, range(MAX_POOLS))))
    assert decide_up(ObservedStack(), request(pools=full.pools)).plan == full
    with pytest.raises(InvalidRequest, match=f"up to {MAX_POOLS} pools"):
        decide_up(running(full), request(pools=("more",)))


def test_a_running_stack_changes_servers_only_on_a_restart():
    left = decide_up(running(plan()), request(nats_url="nats://bus"))
    assert (left.plan, left.restart) == (plan(), False)
    assert "relay up --restart" in left.note

    switched = decide_up(running(plan()), request(nats_url="nats://bus", restart=True))
    assert switched == UpDecision(plan(nats_url="nats://bus"), restart=True)


def test_a_newer_relay_restarts_an_idle_stack():
    decision = decide_up(running(plan(), idle=True), request("1.1.0"))
    assert (decision.plan, decision.restart) == (plan("1.1.0"), True)


def test_a_newer_relay_leaves_a_busy_stack_and_suggests_a_restart():
    decision = decide_up(running(plan()), request("1.1.0"))
    assert (decision.plan, decision.restart) == (plan(), False)
    assert "relay up --restart" in decision.note


def test_a_busy_stack_is_upgraded_when_asked():
    decision = decide_up(running(plan()), request("1.1.0", restart=True))
    assert decision == UpDecision(plan("1.1.0"), restart=True)


def test_an_older_relay_leaves_a_newer_stack_even_when_it_is_idle():
    decision = decide_up(running(plan("1.1.0"), idle=True), request())
    assert (decision.plan, decision.restart) == (plan("1.1.0"), False)


@pytest.mark.parametrize(
    ("supervised", "options"),
    [(True, {"restart": True}), (True, {"replicas": 2}), (True, {"pools": ("a",)}), (False, {})],
)
def test_an_older_relay_starts_no_process_in_a_newer_stack(supervised, options):
    with pytest.raises(StackError, match=r"runs 1\.1\.0, which is newer"):
        decide_up(
            ObservedStack(plan("1.1.0"), alive=True, supervised=supervised), request(**options)
        )


def test_an_older_relay_does_not_bring_back_a_newer_stack_that_crashed():
    with pytest.raises(StackError, match=r"runs 1\.1\.0, which is newer"):
        decide_up(ObservedStack(plan("1.1.0")), request())


def test_the_options_of_an_existing_nats_last_as_long_as_its_url():
    options = {"nats_ca_file": "/ca.pem", "nats_replicas": "3"}
    before = plan(nats_url="tls://bus", **options)
    assert decide_up(ObservedStack(), request(**options)).plan == plan()
    assert decide_up(ObservedStack(before), request(nats_url="tls://bus")).plan == before
    assert decide_up(ObservedStack(before), request(nats_url="nats://new")).plan == plan(
        nats_url="nats://new"
    )


def test_processes_with_no_plan_are_restarted():
    assert decide_up(ObservedStack(alive=True), request()) == UpDecision(plan(), restart=True)


@pytest.mark.parametrize(
    ("older", "newer"),
    [("0.9.0", "0.10.0"), ("1.0.0rc1", "1.0.0"), ("1.0.0rc1", "1.0.0rc2"), ("1.0.0", "1.0.1a1")],
)
def test_versions_compare_as_releases(older, newer):
    assert is_newer(newer, than=older)
    assert not is_newer(older, than=newer)
    assert not is_newer(newer, than=newer)


def test_only_surplus_and_moved_processes_are_outdated():
    assert outdated_processes(plan(replicas=2).names, plan(), {"gateway"}) == [
        "gateway",
        "gateway-2",
        "spawner-2",
    ]


def test_a_moved_server_outdates_every_service():
    assert outdated_processes(plan().names, plan(), {"nats"}) == ["nats", "gateway", "spawner"]


def test_spawners_stop_first_and_postgres_last():
    assert stop_order(plan(replicas=2).names) == [
        ["spawner", "spawner-2"],
        ["gateway", "gateway-2"],
        ["nats"],
        ["postgres"],
    ]
