"""Volcano: its scheduler and its queue controller, with PodGroups that the submitter writes.

Its admission webhook and its other controllers are not run, which only saves it work.
"""

from collections import defaultdict
from typing import ClassVar

from closeknit.sandbox.objects import BLOCK, GPU, RACK
from peers.interface import priority_class
from peers.pod_groups import REQUESTS_A_SECOND, PodGroupScheduler, slice_names

_TIERS = {RACK: 1, BLOCK: 2}
_PACK_NODES = {"binpack.weight": 10, "binpack.resources": GPU, f"binpack.resources.{GPU}": 10}
_PACK_DOMAINS = {
    "weight": 10,
    "hypernode.binpack.resources": GPU,
    f"hypernode.binpack.resources.{GPU}": 10,
}
_NO_SPREADING = {"leastrequested.weight": 0, "balancedresource.weight": 0}
_PLUGINS = [
    [
        {"name": "priority"},
        {"name": "gang"},
        {"name": "conformance"},
        {"name": "capacity"},  # Only the first tier that has an opinion chooses the victims.
    ],
    [
        {"name": "predicates"},
        {"name": "nodeorder", "arguments": _NO_SPREADING},
        {"name": "binpack", "arguments": _PACK_NODES},
        {"name": "network-topology-aware", "arguments": _PACK_DOMAINS},
    ],
]


class Volcano(PodGroupScheduler):
    """Volcano with its topology plugin, bin packing by GPU, and its gang-aware evictions."""

    name = "Volcano"
    paths: ClassVar = {
        "--volcano-scheduler": "Volcano's scheduler",
        "--volcano-controller": "Volcano's controller manager",
        "--volcano-checkout": "Volcano's source, for its CRDs",
    }
    scheduler_name = "volcano"
    group_annotation = "scheduling.k8s.io/group-name"
    slice_label = "example.com/slice"

    def start(self):
        self.apply_crds(self.args.volcano_checkout / "config/crd/volcano/bases")
        self.apply_priorities()
        self.describe_topology()
        # Neither program listens on any port unless it is asked to.
        kubeconfig = f"--kubeconfig={self.cluster.kubeconfig}"
        evictions = ", gangreclaim, gangpreempt" if self.setup.preemption else ""
        configuration = {
            "actions": f"allocate, backfill{evictions}",
            "tiers": [{"plugins": tier} for tier in _PLUGINS],
        }
        # The scheduler's own limit is already 2,000 requests a second.
        self.spawn_scheduler(
            self.args.volcano_scheduler, configuration, kubeconfig, "--cache-dumper=false"
        )
        self.spawn(
            self.args.volcano_controller,
            kubeconfig,
            "--leader-elect=false",
            "--controllers=+queue-controller",
            f"--kube-api-qps={REQUESTS_A_SECOND}",
            f"--kube-api-burst={2 * REQUESTS_A_SECOND}",
        )
        self.wait_until(lambda: self.cluster.find("Queue", "root"), "make its root queue")
        self.cluster.apply(map(_queue, self.setup.queues))

        def are_open():
            queues = self.cluster.list("Queue")
            return all(each.get("status", {}).get("state") == "Open" for each in queues)

        self.wait_until(are_open, "open the queues")

    def describe_topology(self):
        members = defaultdict(set)
        for node in self.cluster.list("Node"):
            labels = node["metadata"]["labels"]
            rack = f"{labels[BLOCK]}.{labels[RACK]}"
            members[rack, _TIERS[RACK]].add(node["metadata"]["name"])
            members[labels[BLOCK], _TIERS[BLOCK]].add(rack)
        self.cluster.create_all(_hypernode(*key, names) for key, names in members.items())

    def pod_group(self, job):
        spec = {
            "queue": job.queue,
            "priorityClassName": priority_class(job.priority),
            "minMember": job.pods,
        }
        if job.required:
            spec["networkTopology"] = _within(job.required)
        elif job.preferred:
            spec["networkTopology"] = {"mode": "soft"}  # It tries the lowest tier first.
        if names := slice_names(job):
            spec["subGroupPolicy"] = [
                {
                    "name": "slice",
                    "subGroupSize": job.rack_slice,
                    "minSubGroups": len(names),
                    "matchLabelKeys": [self.slice_label],
                    "networkTopology": _within(RACK),
                }
            ]
        return {
            "apiVersion": "scheduling.volcano.sh/v1beta1",
            "kind": "PodGroup",
            "metadata": {"name": job.name},
            "spec": spec,
        }

    def is_refused(self, pod_group):
        conditions = pod_group.get("status", {}).get("conditions", ())
        return any(each["type"] == "Unschedulable" for each in conditions)


def _within(level):
    return {"mode": "hard", "highestTierAllowed": _TIERS[level]}


def _queue(queue):
    spec = {
        "parent": "root",
        "reclaimable": True,
        "deserved": {GPU: queue.gpus},
        "capability": {GPU: queue.limit or queue.gpus},
    }
    return {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "Queue",
        "metadata": {"name": queue.name},
        "spec": spec,
    }


def _hypernode(name, tier, members):
    kind = "Node" if tier == 1 else "HyperNode"
    listed = [{"type": kind, "selector": {"exactMatch": {"name": n}}} for n in sorted(members)]
    return {
        "apiVersion": "topology.volcano.sh/v1alpha1",
        "kind": "HyperNode",
        "metadata": {"name": name},
        "spec": {"tier": tier, "members": listed},
    }
