"""Partitions, drains and dead nodes, with the real Job controller and the real `kubectl drain`."""

import asyncio
from datetime import UTC, datetime, timedelta

from barrier import catch_up
from stagehand import by_index, nodes_of, pod, racks_of, uids

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.controller.reconcilers.pod_actions import disrupt
from closeknit.kube import connect
from closeknit.sandbox import objects
from closeknit.sandbox.client import STRATEGIC_PATCH
from closeknit.sandbox.objects import RACK


def go_silent(sandbox, node, since):
    ready = {"type": "Ready", "status": "Unknown", "lastTransitionTime": since.isoformat()}
    patch = {"status": {"conditions": [ready]}}
    sandbox.patch("Node", node, patch, subresource="status", content_type=STRATEGIC_PATCH)


def test_nothing_is_evicted_when_every_node_goes_silent(stage, sandbox):
    stage.build(nodes=4)
    pods = stage.run("train", 2, spec={"backoffLimit": 0})
    for number in range(1, 5):
        go_silent(sandbox, f"r01-n0{number}", datetime.now(UTC) - timedelta(seconds=60))
    catch_up(sandbox)
    sandbox.apply(objects.policy(health={"unreadyAfter": "1s"}))
    catch_up(sandbox)
    stage.serve.restart()
    catch_up(sandbox)
    assert uids(sandbox.wait_running("train", 2)) == uids(pods)
    assert stage.evictions() == []


def test_a_drained_rack_empties_and_its_job_moves_whole(stage, sandbox):
    stage.build(racks=2, nodes=4)
    (rack,) = racks_of(stage.run("train", 16, gpus=1, required=RACK))
    sandbox.kubectl("drain", f"--selector={RACK}={rack}", "--timeout=60s")
    assert rack not in racks_of(sandbox.wait_running("train", 16))
    last = stage.workload("train")["status"]["closeknit"]["lastEviction"]
    assert (last["cause"], "fail" in last["message"]) == ("NodeDrained", False)
    assert stage.evictions() == ["train"]


def test_a_drained_node_is_swapped_while_the_other_ranks_run_on(stage, sandbox):
    stage.build(nodes=3)
    pods = by_index(stage.run("train", 2, required=RACK))
    sandbox.kubectl("drain", "r01-n01", "--timeout=60s")
    after = sandbox.wait_running("train", 2)
    assert nodes_of(after) == ["r01-n02", "r01-n03"] and uids([pods[1]]) < uids(after)
    assert stage.evictions() == []


def test_a_dead_node_is_not_waited_for_once_the_other_rank_has_failed(stage, sandbox):
    stage.build(nodes=3)
    pods = by_index(stage.run("train", 2, required=RACK))
    with sandbox.kubelet.silence("r01-n01"):
        go_silent(sandbox, "r01-n01", datetime.now(UTC))
        catch_up(sandbox)
        assert uids(sandbox.pods("train")) == uids(pods.values())
        sandbox.kubelet.fail(pods[1])
        sandbox.wait_until(lambda: not uids([pods[0]]) & uids(sandbox.pods("train")))
    assert nodes_of(sandbox.wait_running("train", 2)) == ["r01-n02", "r01-n03"]
    assert stage.evictions() == []


def test_a_pod_that_has_succeeded_since_it_was_last_seen_is_not_removed(sandbox):
    seen = [sandbox.create(pod(name)) for name in ("done", "unfinished")]
    sandbox.kubelet.finish(seen[0])

    async def remove():
        async with connect(sandbox.kubeconfig) as client:
            for each in seen:
                await disrupt(client, decode(kinds.POD, each), None)

    asyncio.run(remove())
    assert uids(sandbox.list("Pod")) == uids(seen[:1])
