"""KAI-Scheduler: its scheduler and its binder, with PodGroups that the submitter writes.

Its pod grouper, admission webhook and status controllers are not run, which only saves it work.
"""

from typing import ClassVar

from closeknit.model.values import HOSTNAME
from closeknit.sandbox import free_port
from closeknit.sandbox.objects import BLOCK, RACK
from closeknit.sandbox.processes import LOOPBACK
from peers.interface import CannotExpress, priority_class
from peers.pod_groups import REQUESTS_A_SECOND, PodGroupScheduler, slice_names

_TOPOLOGY = "hall"
_PARENT = "parent-of-all"
_DEFAULT_ACTIONS = "allocate, consolidation, reclaim, preempt, stalegangeviction"
_UNLIMITED = {"quota": -1, "limit": -1, "overQuotaWeight": 1}


class Kai(PodGroupScheduler):
    """KAI with its default plugins and actions, which include topology and bin packing."""

    name = "KAI"
    paths: ClassVar = {
        "--kai-scheduler": "KAI's scheduler",
        "--kai-binder": "KAI's binder",
        "--kai-checkout": "KAI's source, for its CRDs",
    }
    scheduler_name = "kai-scheduler"
    group_annotation = "pod-group-name"
    slice_label = "kai.scheduler/subgroup-name"

    def start(self):
        crds = self.args.kai_checkout / "deployments/kai-scheduler/crds"
        self.apply_crds(crds, "*_[bpqt]*.yaml")  # The other two kinds are its operator's.
        self.apply_priorities()
        self.describe_topology()
        self.cluster.apply(_queue(_PARENT, _UNLIMITED))
        for queue in self.setup.queues:
            gpus = {"quota": queue.gpus, "limit": queue.limit or queue.gpus, "overQuotaWeight": 1}
            self.cluster.apply(_queue(queue.name, gpus, parentQueue=_PARENT))
        # Both programs find the sandbox through KUBECONFIG.
        limits = f"--qps={REQUESTS_A_SECOND}", f"--burst={2 * REQUESTS_A_SECOND}"
        self.spawn_scheduler(
            self.args.kai_scheduler,
            {"actions": _DEFAULT_ACTIONS if self.setup.preemption else "allocate"},
            *limits,
            f"--listen-address={LOOPBACK}:{free_port()}",
            f"--plugin-server-port={free_port()}",  # It listens on loopback.
            "--v=1",
        )
        self.spawn(
            self.args.kai_binder,
            *limits,
            "--metrics-bind-address=0",
            "--health-probe-bind-address=0",
        )

    def describe_topology(self):
        # KAI scores a rack by its place in the whole Topology, so each hall needs its own.
        for hall in self.setup.halls or [None]:
            labels = filter(None, (hall, BLOCK, RACK, HOSTNAME))
            self.cluster.apply(
                {
                    "apiVersion": "kai.scheduler/v1alpha1",
                    "kind": "Topology",
                    "metadata": {"name": hall or _TOPOLOGY},
                    "spec": {"levels": [{"nodeLabel": label} for label in labels]},
                }
            )

    def pod_group(self, job):
        if job.spread:
            raise CannotExpress("KAI has no predicate for topology spread constraints")
        topology = next((key for key in job.node_selector if key in self.setup.halls), _TOPOLOGY)
        spec = {
            "queue": job.queue,
            "priorityClassName": priority_class(job.priority),
            # Otherwise a priority of 100 or more could neither be evicted nor borrow.
            "preemptibility": "preemptible",
        }
        if job.required or job.preferred:
            # KAI packs only down to the preferred level, so its guide advises naming the rack.
            required = {"requiredTopologyLevel": job.required} if job.required else {}
            preferred = {} if job.required == RACK else {"preferredTopologyLevel": RACK}
            spec["topologyConstraint"] = {"topology": topology, **required, **preferred}
        if names := slice_names(job):
            in_a_rack = {"topology": topology, "requiredTopologyLevel": RACK}
            each = {"minMember": job.rack_slice, "topologyConstraint": in_a_rack}
            spec["subGroups"] = [{"name": name, **each} for name in names]
            spec["minSubGroup"] = len(names)
        else:
            spec["minMember"] = job.pods
        return {
            "apiVersion": "scheduling.run.ai/v2alpha2",
            "kind": "PodGroup",
            "metadata": {"name": job.name},
            "spec": spec,
        }

    def is_refused(self, pod_group):
        return bool(pod_group.get("status", {}).get("schedulingConditions"))


def _queue(name, gpus, **spec):
    resources = {"cpu": _UNLIMITED, "memory": _UNLIMITED, "gpu": gpus}
    return {
        "apiVersion": "scheduling.run.ai/v2",
        "kind": "Queue",
        "metadata": {"name": name},
        "spec": {"resources": resources, **spec},
    }
