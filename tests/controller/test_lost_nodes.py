"""Dead nodes, drains and repeated evictions, with no control plane."""

import msgspec
import pytest
from offline import Offline

from closeknit.controller.state.dead_nodes import dead_nodes
from closeknit.controller.state.ranks import Ranks, ranks_of
from closeknit.controller.state.record import Phase
from closeknit.jobs import suspend
from closeknit.model import BackingOff, PodSetPlacement, Swap
from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK

N1, N2, N3, N4 = (f"r01-n0{number}" for number in range(1, 5))
CORDON = {"unschedulable": True}
EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}


def training(*more, nodes=4):
    cluster = Offline(*more, nodes=nodes, quota=99)
    record = cluster.run("a", 3, required=RACK)
    cluster.now += 3600
    return cluster, record


def go_silent(cluster, node, status="Unknown"):
    times = {"lastTransitionTime": cluster.at(0), "lastHeartbeatTime": cluster.at(-50)}
    cluster.put_node(node, status=status, **times)


def restart(cluster, index, seconds_ago=40):
    ended = {"terminated": {"exitCode": 1, "finishedAt": cluster.at(-seconds_ago)}}
    status = {"name": "main", "restartCount": 1, "lastState": ended}
    cluster.put_pod("a", index, f"r01-n0{index + 1}", containerStatuses=[status])


def fail(cluster, index):
    cluster.put_pod("a", index, f"r01-n0{index + 1}", "Failed")


def replace(cluster, index):
    cluster.put_pod("a", index, f"r01-n0{index + 1}", meta={"creationTimestamp": cluster.at(-30)})


def decided(cluster, record):
    cluster.review(record)
    return cluster.decide()


@pytest.mark.parametrize("stop", [restart, fail, replace])
def test_a_dead_node_is_swapped_at_once_when_the_other_ranks_have_stopped(stop):
    cluster, record = training()
    stop(cluster, 1)
    go_silent(cluster, N1)
    assert decided(cluster, record) == []
    stop(cluster, 2)
    assert [type(each) for each in decided(cluster, record)] == [Swap]
    assert record.admission.nodes == [N4, N2, N3]
    cluster.put_pod("a", 0, N1, meta={"deletionTimestamp": cluster.at(30)})
    assert [pod.metadata.name for pod in cluster.checks.stranded(record, cluster.now)] == ["a-0"]


@pytest.mark.parametrize("why", ["long ago", "explicit", "answers", "outage", "just started"])
def test_otherwise_an_unready_node_is_waited_for(why):
    explicit = [objects.policy(health={"unreadyAfter": "5m"})] * (why == "explicit")
    cluster, record = training(*explicit, nodes=5)
    for index in (1, 2):
        if why == "just started":
            cluster.now = record.status.closeknit.released_at.timestamp() + 30
            replace(cluster, index)
        else:
            restart(cluster, index, 60 if why == "long ago" else 40)
    for node in (N1, N4, "r01-n05") if why == "outage" else (N1,):
        go_silent(cluster, node, "False" if why == "answers" else "Unknown")
    assert decided(cluster, record) == []
    assert not record.status.closeknit.bad_nodes


def test_a_pod_that_follows_one_that_succeeded_is_no_sign_of_a_dead_node():
    cluster = Offline(nodes=3)
    record = cluster.run("a", 2)
    change, job = msgspec.structs.replace, record.job
    status = change(job.status, succeeded=1, completed_indexes="1")
    cluster.put_job(change(job, spec=change(job.spec, completions=9), status=status))
    cluster.put_pod("a", 1, N2, "Succeeded")
    cluster.put_pod("a", 2, N2, "Pending")
    go_silent(cluster, N1)
    assert decided(cluster, record) == []
    cluster.put_pod("a", 2, N2, "Failed")
    assert [type(each) for each in decided(cluster, record)] == [Swap]


@pytest.mark.parametrize(("first", "dead"), [(0, []), (None, [N1])])
def test_a_stage_that_has_not_begun_is_no_sign_of_a_dead_node(first, dead):
    cluster = Offline()
    record = cluster.run("a")
    (begun,) = ranks_of(record.job, record.pods.values(), record.admission, ())
    later = Ranks((begun.quota, PodSetPlacement((N2,))), None, [], 1, lambda index: False, first)
    assert dead_nodes(record, [begun, later], {N1: cluster.now}) == dead


def test_a_node_that_answers_again_before_its_swap_keeps_its_rank():
    cluster, record = training(nodes=3)
    restart(cluster, 1), restart(cluster, 2), go_silent(cluster, N1)
    decided(cluster, record)
    assert [each.name for each in record.status.unhealthy_nodes] == [N1]
    cluster.put_node(N1)
    decided(cluster, record)
    assert (record.status.unhealthy_nodes, record.admission.nodes) == ((), [N1, N2, N3])


def evict(cluster, conditions=(EVICTED,)):
    cluster.put_pod("a", 0, N1, meta={"deletionTimestamp": cluster.at(30)}, conditions=conditions)
    cluster.index.delete_pod("default/a-0")


@pytest.mark.parametrize(
    "closed", [CORDON, {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}]
)
def test_a_drained_rank_moves_before_its_replacement_pod_exists(closed):
    cluster, record = training()
    cluster.put_node(N1, closed)
    assert decided(cluster, record) == []
    evict(cluster)
    assert [pod.metadata.name for pod in cluster.review(record).drained] == ["a-0"]
    (swap,) = cluster.decide()
    assert swap.message == f"Node {N1} is being drained. Moved rank 0 of main to {N4}."


def test_a_job_that_a_drain_leaves_no_node_for_is_stopped_whole():
    cluster, record = training(nodes=3)
    cluster.put_node(N1, CORDON)
    evict(cluster)
    decided(cluster, record)
    evicted = record.condition("Evicted")
    assert (record.phase, evicted.reason) == (Phase.PENDING, "NodeDrained")
    assert "fail" not in evicted.message
    assert not cluster.engine.gang(record.key).bad_nodes


def test_a_drain_is_no_failure_of_a_node_that_a_starting_job_already_waits_to_leave():
    cluster = Offline()
    record = cluster.submit("a", 2)
    cluster.decide()
    cluster.resume(record)
    cluster.put_pod("a", 0), cluster.put_pod("a", 1)
    cluster.review(record)
    cluster.put_node(N1, CORDON)
    decided(cluster, record)
    assert [each.name for each in record.status.unhealthy_nodes] == [N1]
    evict(cluster)
    decided(cluster, record)
    assert record.condition("Evicted").reason == "NodeDrained"


@pytest.mark.parametrize(("spec", "conditions"), [(CORDON, ()), ({}, (EVICTED,))])
def test_a_pod_that_no_drain_removed_stops_nothing(spec, conditions):
    cluster, record = training(nodes=3)
    cluster.put_node(N1, spec)
    evict(cluster, conditions)
    assert cluster.review(record).drained == cluster.decide() == []


def test_evictions_that_repeat_back_off_until_the_gang_has_stayed_admitted():
    cluster = Offline()
    record, waits = cluster.submit("a"), []
    for runs_for in (0, 0, 0, 0, 0, 601, 0):
        cluster.decide()
        assert record.phase is Phase.ADMITTED
        cluster.now = int(cluster.now) + 1 + runs_for
        cluster.transitions.evict(record, "Resized", "", cluster.now)
        cluster.transitions.write_order.release_written(record.key)
        cluster.put_job(suspend.queued(record.job))
        waits.append(max(0, (cluster.engine.gang(record.key).not_before or 0) - cluster.now))
        if waits[-1]:
            assert cluster.decide() == []
            assert isinstance(cluster.engine.refusal(record.key, cluster.now), BackingOff)
        cluster.now += waits[-1]
    assert waits == [0, 1, 2, 4, 8, 0, 1]
