"""Random clusters and constraints: the real kube-scheduler must bind every pod that is admitted.

For a longer run, set CLOSEKNIT_DIFFERENTIAL_SEEDS to a range such as `0-100`.
"""

import os
import random
from collections import Counter

import confines as c
import pytest
from agreement import assert_plan_agrees
from confines import term, thing

from closeknit.model import HOSTNAME
from closeknit.sandbox import objects
from closeknit.sandbox.cluster import is_running
from closeknit.sandbox.objects import BLOCK, GPU, RACK

FEED, TIER = "example.com/feed", "example.com/tier"
SEEDS = range(*map(int, os.environ.get("CLOSEKNIT_DIFFERENTIAL_SEEDS", "0-3").split("-")))
STATES = {
    ("PodsReady", "True", "Started"): "running",
    ("QuotaReserved", "False", "TopologyPlacementFailed"): "waiting",
}
TOLERANT = {"tolerations": [{"key": "reserved", "operator": "Exists"}]}


def random_term(rng, own):
    made = term(rng.choice([own, own, *"abc"]), rng.choice([HOSTNAME, HOSTNAME, RACK, FEED]))
    if rng.random() < 0.2:
        made["matchLabelKeys"] = ["job-name"]
    elif rng.random() < 0.2:
        others = {"key": "app", "operator": rng.choice(["In", "NotIn"]), "values": [own, "c"]}
        made["labelSelector"] = {"matchExpressions": [others]}
    return made


def random_affinity_term(rng, own):
    scope = [{}, {}, {"namespaceSelector": {}}, {"namespaces": ["default", "other"]}]
    return random_term(rng, own) | rng.choice(scope)


def random_spread(rng, own, key):
    return random_term(rng, own) | {
        "topologyKey": key,
        "maxSkew": rng.choice([1, 1, 2]),
        "nodeAffinityPolicy": rng.choice(["Ignore", "Ignore", "Honor"]),
        "nodeTaintsPolicy": rng.choice(["Ignore", "Honor"]),
        **rng.choice([{}, {}, {"minDomains": 3}, {"whenUnsatisfiable": "ScheduleAnyway"}]),
    }


def random_nodes(rng):
    nodes, slices = [], []
    for rack in range(1, rng.randint(3, 5)):
        for node in objects.racks([rack], rng.randint(1, 3), racks_per_block=2):
            name, labels = node["metadata"]["name"], node["metadata"]["labels"]
            labels |= rng.choice([{}, *({FEED: sync} for sync in "xxyyz")])
            labels[TIER] = str(rng.randint(1, 3))
            room = {"cpu": "8", "memory": "64Gi", "pods": rng.choice(["3", "9", "9"]), GPU: "4"}
            if rng.random() < 0.25:
                del room[GPU]
                slices.append(c.devices(name, rng.choice([2, 4])))
            if rng.random() < 0.7:
                slices.append(c.devices(name, 1, "channel"))
            node["status"] |= {"allocatable": room, "capacity": room}
            taint = {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}
            node["spec"] = rng.choice([*[{}] * 8, taint, {"unschedulable": True}])
            nodes.append(node)
    # With no channel published anywhere, every node is taken to have one.
    slices.append(c.devices("elsewhere", 1, "channel"))
    return nodes, slices


def random_resident(rng, name, nodes):
    app = rng.choice("abc")
    spec = c.apart(random_affinity_term(rng, app)) if rng.random() < 0.3 else {}
    container = {"resources": {"requests": {"cpu": rng.choice(["1", "3"])}}}
    container |= c.port(80) if rng.random() < 0.3 else {}
    made = c.pod(name, rng.choice(nodes), app, spec=spec, container=container)
    made["metadata"]["namespace"] = rng.choice(["default", "default", "other"])
    return made


def random_job(rng, name, **options):
    app, spec, container, affinity = rng.choice("abc"), {}, {}, {}

    def chance(of):
        return rng.random() < of

    if chance(0.3):
        affinity |= c.apart(random_affinity_term(rng, app))["affinity"]
    if chance(0.25):
        terms = (random_affinity_term(rng, app) for _ in range(rng.choice([1, 1, 2])))
        affinity |= c.near(*terms)["affinity"]
    if chance(0.15):
        above = {"matchExpressions": [{"key": TIER, "operator": "Gt", "values": ["1"]}]}
        affinity["nodeAffinity"] = {c.REQUIRED: {"nodeSelectorTerms": [above]}}
    if chance(0.45):
        keys = rng.sample([HOSTNAME, RACK, BLOCK, FEED], rng.choice([1, 1, 2]))
        spec |= c.spread(*(random_spread(rng, app, key) for key in keys))
    if chance(0.2):
        container |= c.port(rng.choice([80, 81]), rng.choice(["TCP", "TCP", "UDP"]))
    extras = [c.mounts("data"), {"runtimeClassName": "vm"}, TOLERANT]
    for extra in extras:
        spec |= extra if chance(0.2) else {}
    claimed = [each for each in ("two-gpus", "channel") if chance(0.15)]
    gpus = 0 if "two-gpus" in claimed else rng.choice([0, 1, 1, 2])
    where = rng.choice([{}, {}, {"preferred": RACK}, {"required": BLOCK}, {"policy": "tight"}])
    spec |= {"affinity": affinity, **c.claims(*claimed)}
    options |= where | {"app": app, "spec": spec, "container": container}
    return c.job(name, rng.randint(1, 4), gpus, **options)


def lasting():
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1500m"}}]}
    quota = objects.queue("q", 1000, preemption={"withinClusterQueue": "LowerPriority"})
    (group,) = quota[0]["spec"]["resourceGroups"]
    group["coveredResources"].append("cpu")
    group["flavors"][0]["resources"].append({"name": "cpu", "nominalQuota": 1000})
    return [
        thing("v1", "Namespace", "other"),
        thing("v1", "LimitRange", "usual", spec=limits),
        thing(
            "node.k8s.io/v1", "RuntimeClass", "vm", handler="vm", overhead={"podFixed": {"cpu": 2}}
        ),
        *c.volume("data", FEED, ["x", "z"]),
        *c.device_classes(),
        c.claim_template("two-gpus", 2),
        c.claim_template("channel", of=c.CHANNELS),
        c.topology_policy("tight", {RACK: 100, BLOCK: 10}),
        objects.kueue("WorkloadPriorityClass", "high", value=1),
        *objects.fabric(),
        *quota,
    ]


def states(sandbox):
    """By job: running, waiting or neither. None may have had to move."""
    found = {}
    for workload in sandbox.list("Workload"):
        status = workload.get("status", {})
        notes, conditions = status.get("closeknit", {}), status.get("conditions", [])
        eviction = notes.get("lastEviction", {}).get("reason", "InClusterQueue")
        if {"badNodes", "swaps"} & set(notes) or eviction not in ("InClusterQueue", "JobSuspended"):
            events = sandbox.list("Event", fields="reason=FailedScheduling")
            refusals = [(each["metadata"]["name"], each["message"]) for each in events]
            pytest.fail(f"{workload['spec']}\n{notes}\n{refusals}")
        known = {(each["type"], each["status"], each.get("reason")) for each in conditions}
        name = workload["metadata"]["ownerReferences"][0]["name"]
        found[name] = next((STATES[each] for each in known if each in STATES), None)
    return found


def settle(sandbox, names):
    """Those that run, once each of the others has been told why it cannot."""

    def settled():
        found = states(sandbox)
        return all(map(found.get, names)) and found

    found = sandbox.wait_until(settled, "every admitted job to run", 120)
    return sorted(name for name in names if found[name] == "running")


def clear(sandbox):
    sandbox.delete_all("Job")
    for namespace in ("default", "other"):
        sandbox.delete_all("Pod", namespace)
    left = ("Pod", "Workload", "ResourceClaim")
    sandbox.wait_until(lambda: not any(map(sandbox.list, left)), "all to go")
    for kind in ("Node", "ResourceSlice", "Event"):
        sandbox.delete_all(kind)


@pytest.mark.timeout(300 + 60 * len(SEEDS))
def test_kube_scheduler_binds_every_admitted_pod(sandbox, serve):
    seen = Counter()
    sandbox.apply(lasting())
    for seed in SEEDS:
        print("seed", seed)
        rng = random.Random(seed)
        nodes, slices = random_nodes(rng)
        names = [node["metadata"]["name"] for node in nodes]
        residents = [random_resident(rng, f"resident-{n}", names) for n in range(rng.randint(1, 4))]
        sandbox.apply(slices, nodes, residents)
        sandbox.wait_until(lambda: all(map(is_running, sandbox.list("Pod"))))
        jobs = [f"s{seed}-{number:02}" for number in range(12)]
        sandbox.apply(random_job(rng, name) for name in jobs[:6])
        ran = settle(sandbox, jobs[:6])
        # One thing is taken away at a time: no placement could outlast the loss of a pod that it
        # must be near. The next jobs are placed among pods that are on their way out.
        for name in ran[:1]:
            sandbox.patch("Job", name, {"spec": {"suspend": True}})
            jobs.remove(name)
        sandbox.apply(random_job(rng, name) for name in jobs[-6:-1])
        for name in ran[:1]:
            sandbox.wait_until(lambda name=name: not sandbox.pods(name))
        ran += settle(sandbox, jobs[:-1])
        sandbox.apply(random_job(rng, jobs[-1], priority_class="high"))
        ran += settle(sandbox, jobs)
        seen.update(jobs=12, ran=len(set(ran)))
        seen.update(preempted=len(sandbox.list("Event", fields="reason=Preempted")) // 2)
        assert_plan_agrees(sandbox)
        clear(sandbox)
    print(dict(seen))
    assert seen["jobs"] / 4 < seen["ran"] < seen["jobs"]
