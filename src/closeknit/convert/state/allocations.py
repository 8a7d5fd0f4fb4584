"""Reads what the gangs of StatefulSets, LeaderWorkerSets and Volcano Jobs were admitted with."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from closeknit.apis import keys, kinds
from closeknit.apis.core import PodSpec
from closeknit.apis.scalars import FieldError, thousandths, to_resources
from closeknit.apis.workload import PodSet, Workload
from closeknit.convert.state.check_states import is_reserved
from closeknit.convert.state.workload_status import as_intended
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.workloads import is_admitted, job_identity
from closeknit.jobs.membership import Group
from closeknit.jobs.scaling import Allocation, Allocations

_KINDS = {k.name: k for k in (kinds.STATEFUL_SET, kinds.LEADER_WORKER_SET, kinds.VOLCANO_JOB)}


class AllocationIndex:
    """The Workloads of such gangs, by the group that their pods are in."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._workloads: dict[Group, dict[str, Callable[[], Workload | None]]] = defaultdict(dict)

    def put(
        self, workload: Workload, current: Callable[[], Workload | None] | None = None
    ) -> Group | None:
        """Returns its pods' group, if it is such a gang's. `current` gives its later versions."""
        if gang := _gang_of(workload):
            self._workloads[_pods_group(gang)][gang.part] = current or (lambda: workload)
        return gang and _pods_group(gang)

    def delete(self, workload: Workload) -> None:
        if gang := _gang_of(workload):
            parts = self._workloads[_pods_group(gang)]
            parts.pop(gang.part, None)
            if not parts:
                del self._workloads[_pods_group(gang)]

    def of(self, group: Group) -> Allocations:
        found = {part: current() for part, current in self._workloads.get(group, {}).items()}
        return {part: self._read(as_intended(each)) for part, each in found.items() if each}

    def _read(self, workload: Workload) -> Allocation:
        pod_sets, admission, ranks = workload.spec.pod_sets, workload.status.admission, None
        if admission and is_admitted(workload) and not is_reserved(workload.status):
            ranks = sum(each.count or 0 for each in admission.pod_set_assignments)
        evicted = workload.condition("Evicted") is not None
        size = _slice_size(pod_sets[0]) if pod_sets else 1
        return Allocation(pod_sets, ranks, evicted, size, partial(self._excess, workload))

    def _excess(self, workload: Workload, spec: PodSpec) -> set[str]:
        admission, namespace = workload.status.admission, workload.metadata.namespace
        if not (admission and admission.pod_set_assignments and workload.spec.pod_sets):
            return set()
        given, allocated = admission.pod_set_assignments[0], workload.spec.pod_sets[0].template.spec
        try:
            asks, nodes = self._catalog.shape(namespace, spec, "")
            had, old_nodes = self._catalog.shape(namespace, allocated, "")
            usage = to_resources(thousandths(given.resource_usage, ""))
        except FieldError:
            return {"unreadable"}
        has = {**had, **{name: total // (given.count or 1) for name, total in usage.items()}}
        excess = {name for name, amount in asks.items() if amount > has.get(name, 0)}
        moved = (nodes.selector, nodes.affinity) != (old_nodes.selector, old_nodes.affinity)
        return excess | {"nodes"} if moved else excess


def _gang_of(workload: Workload) -> Group | None:
    """A name alone cannot tell the StatefulSet `db-3` from the fourth replica of `db`."""
    meta, (kind, name) = workload.metadata, job_identity(workload)
    if kind not in _KINDS or keys.GANG not in meta.annotations:
        return None
    owner, _, part = name.rpartition("-")
    groups = (Group(_KINDS[kind], meta.namespace, *each) for each in ((name, ""), (owner, part)))
    uid = meta.labels.get(keys.JOB_UID)
    return next((g for g in groups if g.uid == uid and (g.part or "0").isdecimal()), None)


def _pods_group(gang: Group) -> Group:
    return gang.whole if gang.kind == kinds.STATEFUL_SET else gang


def _slice_size(pod_set: PodSet) -> int:
    request = pod_set.topology_request
    if request is None:
        return 1
    layers = request.podset_slice_required_topology_constraints
    size = layers[0].size if layers else request.pod_set_slice_size
    return max(1, min(size or 1, pod_set.count))
