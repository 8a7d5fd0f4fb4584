"""Kueue's pod groups that are admitted fast, that serve, or whose pods are not retried."""

import pytest
from rehearsal import Rehearsal, template

from closeknit.apis import keys, kinds


def add(cluster, name, marked, gpus=4):
    cluster.make_pod(name, template(gpus), {keys.POD_GROUP: "g"}, {keys.GROUP_SIZE: "3", **marked})
    cluster.rest()


def started(marked):
    cluster = Rehearsal()
    for name in "abc":
        add(cluster, name, marked)
    return cluster, cluster.running()


def test_a_fast_group_books_all_its_room_for_its_first_pod_and_releases_each_as_it_comes():
    fast, small, cluster = {keys.FAST_ADMISSION: "true"}, Rehearsal(quota=8), Rehearsal()
    add(small, "a", fast)
    assert not small.running()
    add(cluster, "a", fast)
    booked = cluster.controller.record("g").admission.nodes
    cluster.restart()
    cluster.rest(3600)
    assert (list(cluster.running()), cluster.gpus_charged()) == (["a"], 12)
    add(cluster, "other-shape", fast, gpus=2)
    assert cluster.gpus_charged() == 14
    cluster.end("other-shape", "Failed")
    for name in "bc":
        add(cluster, name, fast)
        assert name in cluster.running()
    assert sorted(node for node, _ in cluster.running().values()) == sorted(booked)
    assert not cluster.stopped and cluster.gpus_charged() == 12
    cluster.end("a", "Succeeded")
    cluster.delete(kinds.POD, "a")
    cluster.restart()
    assert not cluster.stopped and cluster.gpus_charged() == 8


def test_a_fast_group_waits_for_its_next_pod_after_the_last_has_succeeded():
    fast, cluster = {keys.FAST_ADMISSION: "true"}, Rehearsal()
    for name, left in zip("abc", (8, 4, 0), strict=True):
        add(cluster, name, fast)
        assert list(cluster.running()) == [name]
        cluster.end(name, "Succeeded")
        assert cluster.gpus_charged() == left
    assert cluster.controller.record("g").condition("Finished").reason == "Succeeded"


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_serving_group_keeps_an_ended_pods_rank_for_as_long_as_it_takes(phase):
    serving = {keys.SERVING: "true"}
    cluster, before = started(serving)
    cluster.end("a", phase)
    cluster.restart()
    cluster.rest(3600)
    assert not cluster.stopped and cluster.gpus_charged() == 12
    add(cluster, "d", serving)
    assert cluster.running()["d"][0] == before["a"][0]
    for name in "bcd":
        cluster.end(name, phase)
    assert not cluster.controller.record("g").condition("Finished")


@pytest.mark.parametrize("retriable", ["true", "false"])
def test_a_group_outlives_a_failed_pod_only_if_that_is_not_to_be_retried(retriable):
    cluster, _ = started({keys.RETRIABLE: retriable})
    cluster.end("a", "Failed")
    cluster.restart()
    cluster.rest(3600)
    if retriable == "true":
        assert cluster.stopped == ["b", "c"]
        return
    assert not cluster.stopped and cluster.gpus_charged() == 8
    for name in "bc":
        cluster.end(name, "Succeeded")
    assert cluster.controller.record("g").condition("Finished").reason == "Failed"
    for name in "def":
        add(cluster, name, {keys.RETRIABLE: retriable})
    assert len(cluster.running()) == 3 and len(cluster.names(kinds.WORKLOAD)) == 1
