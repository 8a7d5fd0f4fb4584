"""A standby that takes over builds the same state as a controller that reads each object anew."""

import asyncio
import time

import pytest
from barrier import catch_up
from stagehand import QUEUE, pod

from closeknit.controller.lifecycle.restore import restore
from closeknit.controller.server.manager import Controller
from closeknit.controller.server.replica import cancel
from closeknit.kube import Fence, connect
from closeknit.kube import reflector as reflector_module
from closeknit.model import BoundPod

APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}


def others_pod(name, spec=(), requests=(), ports=(), **metadata):
    resources = {"requests": {"cpu": "1", **dict(requests)}}
    container = {"name": "main", "image": "x", "resources": resources, "ports": list(ports)}
    spec = {"nodeName": "r01-n01", "containers": [container], **dict(spec)}
    return pod(name, spec=spec, **metadata)


def state_of(controller):
    records, table = controller.transitions.records.items(), controller._index.pods
    return {
        "nodes": controller.engine.nodes(),
        "queues": controller.engine.cluster_queues(),
        "pods": controller.engine._state.pods_on,
        "table": [table._nodes, table._owners, set(table._leaving), set(table.orphans._pods)],
        "jobs": {uid: job.metadata for uid, job in controller._index.jobs.items()},
        "gangs": {key: (r.gang, r.phase, r.admission, r.status, set(r.pods)) for key, r in records},
        "warnings": controller.sync.warnings(),
    }


async def read_one_by_one(client):
    """A controller that has been handed every object as a watch would hand it."""
    controller = Controller(client)
    await controller.cache.load(None)
    for reflector in controller._reflectors:
        await reflector.sync()
    restore(controller.transitions, controller._index, controller._checks, time.time())
    return controller


@pytest.mark.bookmarks
def test_a_standby_that_has_fallen_behind_takes_over_with_the_present(stage, sandbox, monkeypatch):
    monkeypatch.setattr(reflector_module, "_LISTED_A_SECOND", 3)
    stage.build(nodes=4, quota=12)
    anti = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}
    plain = [
        *map(others_pod, ("kept", "deleted", "relabelled", "ended")),
        others_pod("leaving", finalizers=["example.com/slow"]),
        others_pod("apart", {"affinity": anti}),
        others_pod("listening", ports=[{"containerPort": 80, "hostPort": 80}]),
    ]
    sandbox.create_all(plain)
    sandbox.create(pod("device", spec={"nodeName": "r01-n04"}))
    sandbox.create(others_pod("unreadable", {"nodeName": "r01-n04"}, {"memory": "1e30"}))
    stage.run("first", 2)

    def change():
        sandbox.delete("Job", "first")
        stage.run("second", 2)
        sandbox.create(pod("queued", labels={QUEUE: "team"}))
        stage.submit("waiting", 3)
        stage.waits("waiting")
        sandbox.create(others_pod("new"))
        sandbox.patch("Pod", "relabelled", {"metadata": {"labels": {"c": "d"}}})
        sandbox.patch("Pod", "ended", {"status": {"phase": "Succeeded"}}, subresource="status")
        sandbox.patch("Node", "r01-n04", {"spec": {"unschedulable": True}})
        for name in ("deleted", "leaving"):
            sandbox.delete("Pod", name)
        sandbox.wait_until(lambda: not (sandbox.find("Pod", "deleted") or sandbox.pods("first")))
        sandbox.wait_until(lambda: sandbox.get("Pod", "queued")["status"]["phase"] == "Running")
        catch_up(sandbox)
        stage.serve.kill()

    async def take_over():
        async with connect(sandbox.kubeconfig) as client:
            following, behind = (Controller(client.behind(Fence(lambda: 0))) for _ in range(2))
            await asyncio.gather(following.cache.fill(), behind.cache.fill())
            watches = asyncio.create_task(following.cache.follow())
            await asyncio.to_thread(change)
            await cancel(watches)
            kept = (obj for each in following.cache._collections for obj in each._objects.values())
            converted = {each.key for each in kept if isinstance(each, BoundPod)}
            await asyncio.gather(following.rebuild(), behind.rebuild())
            return converted, following, behind, await read_one_by_one(client)

    try:
        converted, *controllers = asyncio.run(take_over())
    finally:
        sandbox.patch("Pod", "leaving", {"metadata": {"finalizers": None}})
    following, behind, expected = map(state_of, controllers)
    assert converted == {
        f"default/{n}" for n in ("kept", "relabelled", "apart", "listening", "new")
    }
    assert {gang.name for gang, *_ in expected["gangs"].values()} == {"second", "queued", "waiting"}
    for part, value in expected.items():
        assert following[part] == value, part
        assert behind[part] == value, part
