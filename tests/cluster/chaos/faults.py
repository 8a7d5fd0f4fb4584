"""The faults. Each is a generator: it names its target, does its harm, yields, and mends it.

Only one fault has a target at a time. One that finds nothing to harm ends before its second yield.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime

from chaos.checker import name_of
from chaos.scene import CONFIGURATION, LEASE_SECONDS, NODES, OURS, policy
from closeknit.sandbox import ApiError
from closeknit.sandbox.client import STRATEGIC_PATCH

_FRAIL = NODES[4:]
"""The first rack never fails, so that nothing can excuse a move from there."""
WEIGHTS = {}
"""In a thousand. Faults that start a process are rare, since they take the most time."""


def fault(weight):
    def register(function):
        WEIGHTS[function] = weight
        return function

    return register


@fault(30)
def leader_killed(scene, chance):
    yield "replicas"
    if leader := scene.leader():
        leader.kill()
        yield chance.uniform(0, 2)
        leader.process.start()


@fault(5)
def both_killed(scene, chance):
    yield "replicas"
    for replica in scene.ports:
        replica.kill()
    yield 0
    for replica in scene.ports:
        replica.process.start()


@fault(7)
def leader_terminated(scene, chance):
    yield "replicas"
    if (leader := scene.leader()) and leader.is_ready():
        assert leader.process.terminate(60) == 0
        yield 0
        leader.process.start()


@fault(28)
def leader_paused(scene, chance):
    yield "replicas"
    if leader := scene.leader():
        leader.pause()
        yield chance.uniform(0.7, 1.6) * LEASE_SECONDS
        leader.resume()


@fault(5)
def leader_cut_off(scene, chance):
    yield "replicas"
    if leader := scene.leader():
        scene.network.cut_off.add(scene.ports[leader])
        yield chance.uniform(0.5, 1.8) * LEASE_SECONDS
        scene.network.cut_off.clear()


@fault(7)
def api_server_restarted(scene, chance):
    yield "api server"
    scene.sandbox.api_server.kill()
    yield 0
    scene.sandbox.api_server.start()


@fault(110)
def watches_dropped(scene, chance):
    yield "watches"
    scene.network.drop_watches(chance.choice([0.3, 1]))
    yield 0


@fault(130)
def watch_delayed(scene, chance):
    resource = chance.choice(["pods", "jobs", "workloads", "nodes", "clusterqueues"])
    yield resource
    scene.network.lagging.add(resource)
    yield chance.uniform(0.5, 4)
    scene.network.lagging.remove(resource)


@fault(45)
def history_compacted(scene, chance):
    """The watches come back to the server that has no cache, so that etcd itself refuses them."""
    yield "watches"
    network = scene.network
    network.barred = True
    network.drop_watches()
    revision = scene.api.revision()
    yield chance.uniform(1, 2)
    scene.sandbox.plane.compact(revision)
    network.upstream, network.barred = scene.api.url, False
    time.sleep(2.5)
    network.upstream = scene.sandbox.url


def _refusing(scene, chance, status):
    yield "answers"
    scene.network.refusal = status
    yield chance.uniform(0.5, 2.5)
    scene.network.refusal = None


@fault(90)
def too_many_requests(scene, chance):
    return _refusing(scene, chance, 429)


@fault(30)
def server_errors(scene, chance):
    return _refusing(scene, chance, 503)


@fault(70)
def replies_lost(scene, chance):
    yield "replies"
    scene.network.losing_replies = True
    yield chance.uniform(0.5, 3)
    scene.network.losing_replies = False


@fault(150)
def configuration_recreated(scene, chance):
    obj = chance.choice(CONFIGURATION)
    yield obj["kind"], name_of(obj)
    scene.api.delete(obj["kind"], name_of(obj))
    yield chance.uniform(0, 2)
    if obj["kind"] == "SchedulerPolicy":
        obj = policy(chance.random() < 0.5, chance.random() < 0.5)
    scene.api.create(obj)


@fault(25)
def policy_changed(scene, chance):
    yield "SchedulerPolicy", "default"
    scene.api.apply(policy(chance.random() < 0.5, chance.random() < 0.5))
    yield 0


@fault(8)
def certificate_deleted(scene, chance):
    yield "certificate"
    if scene.api.find("Secret", "closeknit-webhook", OURS):
        scene.api.delete("Secret", "closeknit-webhook", OURS)
        yield 0


@fault(20)
def workload_deleted(scene, chance):
    yield "workload"
    if workloads := scene.api.list("Workload"):
        with suppress(ApiError):  # Its Job may just have gone.
            scene.api.delete("Workload", name_of(chance.choice(workloads)))
            yield 0


def _set(scene, node, type_, status):
    since = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    patch = {
        "status": {"conditions": [{"type": type_, "status": status, "lastTransitionTime": since}]}
    }
    scene.api.patch("Node", node, patch, subresource="status", content_type=STRATEGIC_PATCH)


@fault(70)
def node_silent(scene, chance):
    yield (node := name_of(chance.choice(_FRAIL)))
    with scene.sandbox.kubelet.silence(node):
        _set(scene, node, "Ready", "Unknown")
        yield chance.uniform(0.5, 5)
        _set(scene, node, "Ready", "True")


@fault(80)
def node_faulty(scene, chance):
    yield (node := name_of(chance.choice(_FRAIL)))
    _set(scene, node, "CloseknitFaulty", "True")
    yield chance.uniform(0.5, 4)
    _set(scene, node, "CloseknitFaulty", "False")


@fault(50)
def node_deleted(scene, chance):
    yield name_of(node := chance.choice(_FRAIL))
    with scene.sandbox.kubelet.silence(name_of(node)):
        scene.api.delete("Node", name_of(node))
        yield chance.uniform(0.5, 4)
        scene.api.create(node)


@fault(40)
def pods_slow_to_exit(scene, chance):
    yield (node := name_of(chance.choice(_FRAIL)))
    with scene.sandbox.kubelet.hold_exit(node=node):
        yield chance.uniform(2, 6)


CHIEF = (
    configuration_recreated,
    too_many_requests,
    node_faulty,
    watches_dropped,
    leader_killed,
    node_deleted,
    history_compacted,
    leader_paused,
    watch_delayed,
    replies_lost,
    node_silent,
    api_server_restarted,
)
