"""Edits to StatefulSets and LeaderWorkerSets stop no pod that their own controllers would not."""

import random

import pytest
from rehearsal import Rehearsal, manifest, template

from closeknit.apis import keys, kinds
from closeknit.apis.codec import decode
from closeknit.files.inventory import Source
from closeknit.jobs.pod_owners import POD_INDEX
from closeknit.sandbox import objects

SET, LWS = kinds.STATEFUL_SET, kinds.LEADER_WORKER_SET
IN_A_RACK = {keys.REQUIRED: objects.RACK}
policies = pytest.mark.parametrize("policy", ["Parallel", "OrderedReady"])


def stateful_set(replicas, policy="Parallel", pod=None, name="db", **spec):
    spec |= {"replicas": replicas, "podManagementPolicy": policy, "template": pod or template()}
    return manifest("apps/v1", "StatefulSet", name, **spec)


def leader_worker_set(size=2, replicas=3, gpus=1, leader=False, **spec):
    shape = {"size": size, "workerTemplate": template(gpus)}
    shape |= {"leaderTemplate": template(gpus)} if leader else {}
    spec |= {"replicas": replicas, "leaderWorkerTemplate": shape}
    return manifest(LWS.api_version, LWS.name, "lws", **spec)


def started(owner, *more, **cluster):
    cluster = Rehearsal(*more, **cluster)
    cluster.apply(owner)
    return cluster, cluster.running()


def undisturbed(cluster, before):
    return not cluster.stopped and before.items() <= cluster.running().items()


def racks(cluster):
    return {node[:3] for node, _ in cluster.running().values()}


@policies
@pytest.mark.parametrize("first", [0, 7])
def test_growth_admits_what_fits_and_the_rest_wait_with_a_reason(policy, first):
    cluster, before = started(stateful_set(3, policy, ordinals={"start": first}), quota=20)
    cluster.edit(SET, "db", replicas=7)
    grown = cluster.running()
    assert set(grown) == {f"db-{first + each}" for each in range(5)}
    assert undisturbed(cluster, before)
    assert cluster.why(f"db-{first + 5}").refusal.reason == "WaitingForQuota"

    cluster.restart()
    cluster.rest(3600)
    assert cluster.running() == grown
    cluster.apply(*objects.queue("q", 32))
    assert len(cluster.running()) == 7
    assert undisturbed(cluster, grown)

    cluster.edit(SET, "db", replicas=2)
    assert (cluster.gpus_charged(), len(cluster.names(kinds.WORKLOAD))) == (8, 1)
    kept = cluster.running()
    assert kept.items() < before.items()
    cluster.edit(SET, "db", replicas=4)
    assert cluster.gpus_charged() == 16
    assert undisturbed(cluster, kept)


@policies
def test_growth_stays_in_the_required_domain(policy):
    cluster, before = started(stateful_set(3, policy, template(**IN_A_RACK)))
    cluster.edit(SET, "db", replicas=6)
    cluster.restart()
    assert (len(cluster.running()), len(racks(cluster))) == (4, 1)
    assert undisturbed(cluster, before)
    assert f"same {objects.RACK} as the StatefulSet's" in cluster.why("db-4").message


def test_the_lowest_new_ordinals_start_first_in_whatever_order_their_pods_come():
    owner = stateful_set(1)
    owner["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    cluster, _ = started(owner, quota=12)
    cluster.operates = False
    cluster.edit(SET, "db", replicas=5)
    for ordinal in (4, 3, 2, 1):
        labels = {POD_INDEX: str(ordinal)}
        cluster.make_pod(f"db-{ordinal}", template(), labels, owner=cluster.get(SET, "db"))
        cluster.rest()
    assert set(cluster.running()) == {"db-0", "db-1", "db-2"}


def test_a_sliced_set_grows_by_whole_slices():
    sliced = template(**{keys.SLICE_LEVEL: objects.RACK, keys.SLICE_SIZE: "3"})
    cluster, before = started(stateful_set(3, pod=sliced))
    cluster.edit(SET, "db", replicas=9)
    nodes = [node for node, _ in cluster.running().values()]
    assert [node[:3] for node in nodes] == ["r01"] * 3 + ["r02"] * 3
    assert undisturbed(cluster, before)


def test_a_set_that_has_never_started_is_still_one_gang():
    cluster, _ = started(stateful_set(3), quota=8)
    cluster.edit(SET, "db", replicas=4)
    assert (cluster.running(), len(cluster.names(kinds.WORKLOAD))) == ({}, 1)


def test_a_set_that_is_scaled_to_nothing_starts_again_as_one_gang():
    cluster, _ = started(stateful_set(2), quota=12)
    for replicas in (3, 0, 4):
        cluster.edit(SET, "db", replicas=replicas)
    assert (cluster.running(), len(cluster.names(kinds.WORKLOAD))) == ({}, 1)


@policies
def test_any_number_of_replicas_can_be_asked_for(policy):
    cluster, before = started(stateful_set(2, policy))
    cluster.put(stateful_set(2**31 - 1, policy))
    cluster.controller.index.settle()
    assert cluster.controller.record("db").admission.nodes == [node for node, _ in before.values()]


@policies
def test_an_evicted_set_returns_at_its_old_size_beside_its_later_replicas(policy):
    cluster, _ = started(stateful_set(1, policy, template(**IN_A_RACK)))
    cluster.edit(SET, "db", replicas=9)
    later = {name: pod for name, pod in cluster.running().items() if name != "db-0"}
    controller = cluster.controller
    controller.transitions.evict(controller.record("db"), "Test", "", controller.now)
    cluster.rest()
    cluster.restart()
    cluster.rest(3600)
    assert cluster.stopped == ["db-0"]
    assert later.items() < cluster.running().items()
    assert "db-0" in cluster.running()
    assert len(racks(cluster)) == 1


def test_an_added_replica_keeps_its_room_for_its_replacement():
    cluster, _ = started(stateful_set(1), quota=8)
    cluster.edit(SET, "db", replicas=2)
    cluster.apply(stateful_set(1, name="another"))
    node, uid = cluster.running()["db-1"]
    cluster.delete(kinds.POD, "db-1")
    cluster.rest()
    assert cluster.running()["db-1"][0] == node
    assert cluster.running()["db-1"][1] != uid


@policies
def test_a_rollout_to_larger_pods_goes_one_by_one_and_halts_where_quota_ends(policy):
    cluster, before = started(stateful_set(3, policy, template(2)), quota=9)
    cluster.edit(SET, "db", template=template(4))
    cluster.restart()
    cluster.rest(3600)
    assert set(cluster.running()) == {"db-0", "db-2"}
    assert undisturbed(cluster, {"db-0": before["db-0"]})
    assert (cluster.gpus_charged(), cluster.why("db-1").refusal.reason) == (6, "WaitingForQuota")
    cluster.apply(*objects.queue("q", 12))
    assert (len(cluster.running()), cluster.gpus_charged(), cluster.stopped) == (3, 12, [])


def test_any_replica_may_outgrow_its_rank_first():
    on_delete = stateful_set(3, pod=template(2), updateStrategy={"type": "OnDelete"})
    cluster, before = started(on_delete)
    cluster.edit(SET, "db", template=template(4))
    cluster.delete(kinds.POD, "db-0")
    cluster.rest()
    cluster.restart()
    del before["db-0"]
    assert undisturbed(cluster, before)
    assert (len(cluster.running()), cluster.gpus_charged()) == (3, 8)


@pytest.mark.parametrize("kind", [SET, LWS])
def test_pods_that_wait_are_charged_as_they_were_made_and_not_as_the_template_now_says(kind):
    def owner(gpus):
        if kind == SET:
            return stateful_set(2, pod=template(gpus))
        return leader_worker_set(replicas=1, gpus=gpus, leader=True)

    cluster, _ = started(owner(4), quota=4)
    cluster.operates = False
    cluster.apply(owner(1))
    assert cluster.running() == {}
    cluster.apply(*objects.queue("q", 8))
    assert (len(cluster.running()), cluster.gpus_charged()) == (2, 8)


def test_a_larger_pod_evicts_nobody_for_room_that_its_old_self_frees():
    high = objects.kueue("WorkloadPriorityClass", "high", value=10)
    owner = stateful_set(2, pod=template(2), updateStrategy={"type": "OnDelete"})
    owner["metadata"]["labels"][keys.PRIORITY_CLASS] = "high"
    cluster, _ = started(owner, high, quota=10, preemption={"withinClusterQueue": "LowerPriority"})
    cluster.apply(stateful_set(1, name="low"))
    cluster.edit(SET, "db", template=template(4))
    cluster.delete(kinds.POD, "db-1")
    cluster.rest()
    assert (len(cluster.running()), cluster.stopped) == (3, [])


def test_a_rollout_to_other_nodes_goes_one_by_one():
    cluster, _ = started(stateful_set(3))
    (other,) = {"r01", "r02"} - racks(cluster)
    moved = template()
    moved["spec"]["nodeSelector"] = {objects.RACK: other}
    cluster.edit(SET, "db", template=moved)
    assert (racks(cluster), len(cluster.running()), cluster.stopped) == ({other}, 3, [])


def test_a_rollout_to_a_bad_image_leaves_the_old_replicas_running():
    cluster, before = started(stateful_set(3))
    cluster.stuck.add("db-2")
    cluster.edit(SET, "db", template=template(version="2"))
    cluster.rest(86_400)
    del before["db-2"]
    assert cluster.running() == before


@policies
@pytest.mark.parametrize("restarts", [False, True])
def test_a_set_that_is_deleted_without_its_pods_takes_them_back(policy, restarts):
    cluster, _ = started(stateful_set(2, policy, ordinals={"start": 1}))
    cluster.edit(SET, "db", replicas=3)
    before, workloads = cluster.running(), cluster.names(kinds.WORKLOAD)
    cluster.delete(SET, "db")
    for name in before:
        pod = cluster.get(kinds.POD, name)
        del pod["metadata"]["ownerReferences"]
        cluster.apply(pod)
    if restarts:
        cluster.restart()
    assert cluster.gpus_charged() == 12
    cluster.apply(stateful_set(4, policy, ordinals={"start": 1}))
    cluster.rest(3600)
    assert undisturbed(cluster, before)
    assert set(workloads) < set(cluster.names(kinds.WORKLOAD))
    assert cluster.gpus_charged() == 16


@policies
@pytest.mark.parametrize(
    ("start", "grown", "restarts"),
    [(0, False, False), (1, True, True), (3, False, True), (4, True, False), (9, False, False)],
)
def test_moving_the_first_ordinal_stops_no_pod_that_the_set_keeps(policy, restarts, grown, start):
    cluster, _ = started(stateful_set(3, policy, ordinals={"start": 2}))
    replicas = 3 + grown
    cluster.edit(SET, "db", replicas=replicas)
    wanted = {f"db-{ordinal}" for ordinal in range(start, start + replicas)}
    kept = {name: pod for name, pod in cluster.running().items() if name in wanted}
    cluster.operates = not restarts
    cluster.edit(SET, "db", ordinals={"start": start})
    cluster.operates = True
    if restarts:
        cluster.restart()
    cluster.rest(3600)
    assert undisturbed(cluster, kept)
    assert cluster.running().keys() == wanted
    assert cluster.gpus_charged() == 4 * replicas


def test_a_set_that_is_deleted_without_its_pods_keeps_its_priority():
    owner, rival = stateful_set(1), stateful_set(1, name="rival")
    for each in (owner, rival):
        each["metadata"]["labels"] = each["metadata"]["labels"] | {keys.PRIORITY_CLASS: "high"}
    high = objects.kueue("WorkloadPriorityClass", "high", value=100)
    preemption = {"withinClusterQueue": "LowerPriority"}
    cluster, before = started(owner, high, quota=4, preemption=preemption)
    cluster.apply(rival)
    cluster.delete(SET, "db")
    cluster.rest()
    cluster.restart()
    assert cluster.running() == before


def test_a_replica_that_waits_does_not_start_while_its_set_is_being_deleted():
    cluster, _ = started(stateful_set(4, pod=template(**IN_A_RACK)))
    cluster.edit(SET, "db", replicas=5)
    cluster.delete(SET, "db")
    cluster.rest()
    assert cluster.why("db-4").message == "StatefulSet db does not exist."


def test_a_grown_set_whose_workloads_are_lost_is_adopted_as_it_runs():
    cluster, _ = started(stateful_set(2), quota=12)
    cluster.edit(SET, "db", replicas=5)
    before = cluster.running()
    for name in cluster.names(kinds.WORKLOAD):
        cluster.delete(kinds.WORKLOAD, name)
    cluster.restart()
    assert (cluster.running(), cluster.gpus_charged()) == (before, 12)


@policies
def test_a_plan_shows_what_a_larger_manifest_would_start(policy):
    cluster, _ = started(stateful_set(3, policy), quota=16)
    inventory = cluster.inventory()
    inventory.add(decode(SET, stateful_set(5, policy)), Source("db.yaml"))
    states = {each.name: (each.state, each.gpus) for each in cluster.plan(inventory).workloads}
    assert states == {"db": ("running", 12), "db-3": ("admitted", 4), "db-4": ("pending", 4)}


@pytest.mark.parametrize("seed", range(8))
def test_no_series_of_edits_makes_closeknit_stop_a_replica(seed):
    chance = random.Random(seed)
    policy, levels = chance.choice(["Parallel", "OrderedReady"]), chance.choice([{}, IN_A_RACK])
    cluster, _ = started(stateful_set(3, policy, template(1, **levels)), quota=14)
    for _ in range(10):
        step, pods = chance.randrange(4), cluster.names(kinds.POD)
        if step == 0:
            cluster.edit(SET, "db", replicas=chance.randint(1, 7))
        elif step == 1:
            cluster.edit(SET, "db", template=template(chance.randint(1, 4), **levels))
        elif step == 2:
            cluster.delete(kinds.POD, chance.choice(pods))
        else:
            cluster.restart()
        cluster.rest(chance.choice([0, 3600]))
        up = (cluster.get(kinds.POD, name)["spec"]["containers"][0] for name in cluster.running())
        used = sum(int(each["resources"]["limits"][objects.GPU]) for each in up)
        assert used <= cluster.gpus_charged() <= 14
        assert not cluster.stopped
        assert not levels or len(racks(cluster)) <= 1


@pytest.mark.parametrize("leader", [False, True])
@pytest.mark.parametrize("startup", ["LeaderCreated", "LeaderReady"])
def test_a_change_of_size_follows_the_rollout(leader, startup):
    options = {"leader": leader, "startupPolicy": startup}
    cluster, before = started(leader_worker_set(2, **options), quota=7)
    cluster.apply(leader_worker_set(3, **options))
    cluster.restart()
    cluster.rest(3600)
    assert set(cluster.running()) == {"lws-0", "lws-0-1", "lws-2", "lws-2-1", "lws-2-2"}
    assert all(cluster.running()[name] == before[name] for name in ("lws-0", "lws-0-1"))
    assert cluster.why("lws-1").refusal.reason == "WaitingForQuota"
    cluster.apply(*objects.queue("q", 9))
    assert (len(cluster.running()), cluster.gpus_charged()) == (9, 9)
    cluster.apply(leader_worker_set(1, **options))
    cluster.rest(3600)
    assert (len(cluster.running()), cluster.gpus_charged(), cluster.stopped) == (3, 3, [])


@pytest.mark.parametrize("edit", [{"gpus": 4}, {"leader": True, "gpus": 4}, {"size": 5}])
def test_groups_that_the_rollout_has_not_reached_keep_their_shape(edit):
    cluster, before = started(leader_worker_set(), quota=6)
    cluster.apply(leader_worker_set(**edit))
    cluster.restart()
    cluster.rest(3600)
    assert cluster.running() == {name: pod for name, pod in before.items() if "lws-2" not in name}
    assert cluster.gpus_charged() == 4


def test_a_change_of_replicas_leaves_the_other_groups_alone():
    cluster, before = started(leader_worker_set(replicas=2), quota=7)
    cluster.edit(LWS, "lws", replicas=4)
    assert len(cluster.running()) == 6
    assert undisturbed(cluster, before)
    cluster.edit(LWS, "lws", replicas=2)
    assert (cluster.running(), len(cluster.names(kinds.WORKLOAD))) == (before, 2)


def test_groups_outlive_their_leader_worker_set_and_return_to_the_next():
    cluster, before = started(leader_worker_set(3, gpus=4, replicas=2, leader=True))
    cluster.delete(LWS, "lws")
    cluster.restart()
    cluster.apply(leader_worker_set(3, gpus=4, replicas=2, leader=True))
    assert undisturbed(cluster, before)
