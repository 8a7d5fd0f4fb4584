"""The faults. Each is a generator: it names its targets, does its harm, yields, and mends it.

Only one fault has a target at a time. One that finds nothing to harm ends before its second yield.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from stagehand import QUEUE

from chaos import fields as f
from chaos.fields import name_of
from chaos.manifests import SCALABLE, resized, sizes
from chaos.scene import CONFIGURATION, LEASE_SECONDS, NODES, OURS, policy
from closeknit.sandbox import ApiError
from closeknit.sandbox.client import STRATEGIC_PATCH

_FRAIL = NODES[4:]
"""The first rack fails only in a partition, so that little can excuse a move from there."""
_RACKS = [[name_of(node) for node in NODES[first : first + 4]] for first in (4, 8)]
WEIGHTS = {}
"""Faults that start a process are rare, since they take the most time."""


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
        scene.network.waking.add(scene.ports[leader])
        leader.resume()
        time.sleep(0.5)
        scene.network.waking.clear()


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
    resource = chance.choice(["pods", "jobs", "workloads", "nodes", "clusterqueues", "owners"])
    yield resource
    plurals = {resource}
    if resource == "owners":
        plurals = {scene.api.resource(kind).plural for kind in f.JOB_KINDS} - {"pods", "jobs"}
    scene.network.lagging.update(plurals)
    yield chance.uniform(0.5, 4)
    scene.network.lagging.difference_update(plurals)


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


def _set(scene, node, type_, status, since=None):
    since = (since or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")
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


@fault(15)
def nodes_partitioned(scene, chance):
    """Most or all nodes are cut off at once, for longer than `unreadyAfter`, and return singly."""
    nodes = list(map(name_of, NODES))
    yield nodes
    lost = chance.sample(nodes, chance.choice([7, 9, 12, 12]))
    since = datetime.now(UTC) + timedelta(seconds=2)  # Marking them all takes a moment.
    silences = [scene.sandbox.kubelet.silence(node) for node in lost]
    for node in lost:
        _set(scene, node, "Ready", "Unknown", since)
    yield chance.uniform(3.5, 5)
    for node, silence in zip(lost, silences, strict=True):
        _set(scene, node, "Ready", "True")
        silence.close()
        time.sleep(chance.uniform(0, 0.3))


def _draining(scene, chance, nodes):
    """As `kubectl drain --force`."""
    yield nodes
    for node in nodes:
        scene.api.patch("Node", node, {"spec": {"unschedulable": True}})
    time.sleep(chance.uniform(0, 1))  # A cordon alone must move nothing.
    for pod in scene.api.cached("Pod"):
        if pod["spec"].get("nodeName") in nodes and f.is_live(pod):
            scene.controllers.drained.add(f.job_name(pod))
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction"}
            eviction["metadata"] = {"name": name_of(pod)}
            eviction["deleteOptions"] = {"preconditions": {"uid": f.uid_of(pod)}}
            with suppress(ApiError):  # It has just gone.
                path = scene.api.resource("Pod").path("default", name_of(pod), "eviction")
                scene.api.connection.request("POST", path, eviction)
    yield chance.uniform(1, 4)
    for node in nodes:
        scene.api.patch("Node", node, {"spec": {"unschedulable": None}})


@fault(50)
def node_drained(scene, chance):
    return _draining(scene, chance, [name_of(chance.choice(_FRAIL))])


@fault(15)
def rack_drained(scene, chance):
    return _draining(scene, chance, chance.choice(_RACKS))


def _editing(scene, chance, kinds, edit):
    """A user edits a job, whether it runs or waits. An edit that is refused does not count."""
    yield "edits"
    jobs = [each for each in scene.users.unfinished() if each["kind"] in kinds]
    for job in chance.sample(jobs, min(len(jobs), 3)):
        patch = edit(job)
        patch["metadata"]["resourceVersion"] = job["metadata"]["resourceVersion"]
        try:
            scene.api.patch(job["kind"], name_of(job), patch)
        except ApiError:
            continue
        yield 0
        return


def _another(chance, choices, present):
    return chance.choice([each for each in choices if each != present])


_EDITABLE = [kind for kind in f.JOB_KINDS if kind not in ("Deployment", f.POD_GROUP)]
"""In the others, each pod has a queue, a priority and annotations of its own."""


@fault(110)
def job_scaled(scene, chance):
    def edit(job):
        return resized(job, _another(chance, sizes(job["kind"]), f.size_of(job)))

    return _editing(scene, chance, SCALABLE, edit)


@fault(50)
def queue_changed(scene, chance):
    def edit(job):
        return {"metadata": {"labels": {QUEUE: _another(chance, "abc", f.queue_of(job))}}}

    return _editing(scene, chance, _EDITABLE, edit)


@fault(50)
def priority_changed(scene, chance):
    def edit(job):
        chosen = _another(chance, f.PRIORITIES, f.label(job, f.PRIORITY_CLASS))
        return {"metadata": {"labels": {f.PRIORITY_CLASS: chosen}}}

    return _editing(scene, chance, _EDITABLE, edit)


@fault(40)
def annotations_changed(scene, chance):
    def edit(job):
        keys = (f.DO_NOT_EVICT, f.EVICTABLE, "example.com/note")
        chosen = chance.choice([key for key in keys if not f.annotation(job, key)])
        return {"metadata": {"annotations": dict.fromkeys(keys) | {chosen: "true"}}}

    return _editing(scene, chance, _EDITABLE, edit)


CHIEF = (
    job_scaled,
    configuration_recreated,
    too_many_requests,
    node_faulty,
    watches_dropped,
    queue_changed,
    node_drained,
    leader_killed,
    node_deleted,
    history_compacted,
    leader_paused,
    watch_delayed,
    replies_lost,
    nodes_partitioned,
    priority_changed,
    api_server_restarted,
)
